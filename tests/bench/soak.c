/*
 * Mixed sizes, keys and interfaces through the module on a real GPU, for $TEST_SOAK_SECONDS, by default five
 * minutes. OpenSSL checks samples, and memory must stay level. `make check` builds it but does not run it.
 */
#include "common/clock.h"
#include "tests/gpu/device/host_cuda.h"
#include "tests/support/requests.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { KEYS = 12, BATCH = 32768, LANES = 256, CALLERS = 64, SAMPLED = 257, MESSAGE = 32, BLOCK = 512 };
enum { READINGS = 10, MIB = 1 << 20, HOST_SLACK = 16 * MIB, DEVICE_SLACK = 4 * MIB };

static struct key {
    const struct ref_key *reference;
    struct attrs attrs;
    struct key_pair pair;
} keys[KEYS];

struct item {
    const struct key *key;
    uint8_t message[MESSAGE], block[BLOCK];
    CK_ULONG size;
};

static CK_MECHANISM mechanism = { CKM_RSA_PKCS, NULL, 0 };
static atomic_bool stopping;
static _Atomic uint64_t samples;
static pthread_t threads[CALLERS + 5];
static size_t thread_count;

static void draw(struct item *item)
{
    const uint64_t number = test_random();
    item->key = &keys[number % KEYS];
    item->size = BLOCK;
    for (size_t at = 0; at < MESSAGE; at += sizeof number)
        memcpy(item->message + at, &number, sizeof number);
}

static void check_signature(const struct item *item)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(item->key->reference->pkey, NULL);
    CHECK(context && EVP_PKEY_verify_init(context) == 1);
    CHECK_EQ(EVP_PKEY_verify(context, item->block, item->size, item->message, MESSAGE), 1);
    EVP_PKEY_CTX_free(context);
    samples++;
}

static void sign(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE key, struct item *item)
{
    CHECK_OK(p11->C_SignInit(session, &mechanism, key));
    CHECK_OK(p11->C_Sign(session, item->message, MESSAGE, item->block, &item->size));
}

static void *call(void *unused)
{
    const CK_SESSION_HANDLE session = client_open(READ_ONLY);
    for (struct item item; !stopping;) {
        draw(&item);
        sign(session, item.key->pair.private_key, &item);
        if (test_random_below(16) == 0)
            check_signature(&item);
    }
    return unused;
}

/* Keys come and go, and so do sessions. */
static void *churn(void *unused)
{
    for (struct item item; !stopping;) {
        const CK_SESSION_HANDLE session = client_open(READ_WRITE);
        draw(&item);
        sign(session, client_create(session, item.key->attrs), &item);
        check_signature(&item);
        CHECK_OK(p11->C_CloseSession(session));
    }
    return unused;
}

static void *poll_sessions(void *unused)
{
    static struct item items[LANES];
    CK_SESSION_HANDLE sessions[LANES];
    for (size_t i = 0; i < LANES; i++)
        sessions[i] = client_open(READ_ONLY | CKF_ASYNC_SESSION);
    while (!stopping) {
        CK_RV codes[LANES];
        for (size_t i = 0; i < LANES; i++) {
            draw(&items[i]);
            CHECK_OK(p11->C_SignInit(sessions[i], &mechanism, items[i].key->pair.private_key));
            codes[i] = p11->C_Sign(sessions[i], items[i].message, MESSAGE, items[i].block, &items[i].size);
        }
        for (size_t i = 0; i < LANES; i++) {
            CK_ASYNC_DATA result = { .ulValueLen = items[i].size };
            CHECK_OK(codes[i] == CKR_PENDING ? request_await(sessions[i], "C_Sign", &result) : codes[i]);
            items[i].size = result.ulValueLen;
            if (i % 16 == 0)
                check_signature(&items[i]);
        }
    }
    return unused;
}

static struct gpuhsm_request request_for(struct item *item, enum purpose purpose)
{
    const struct key_pair *pair = &item->key->pair;
    const CK_ULONG size = item->key->reference->size;
    return (struct gpuhsm_request){
        .mechanism = &mechanism,
        .key = purpose == TO_SIGN || purpose == TO_DECRYPT ? pair->private_key : pair->public_key,
        .input = purpose == TO_DECRYPT ? item->block : item->message,
        .input_size = purpose == TO_DECRYPT ? size : MESSAGE,
        .output = purpose == TO_VERIFY ? NULL : item->block,
        .output_size = purpose == TO_VERIFY ? 0 : BLOCK,
        .signature = purpose == TO_VERIFY ? item->block : NULL,
        .signature_size = purpose == TO_VERIFY ? size : 0,
    };
}

struct batch {
    struct item items[BATCH];
    struct gpuhsm_request requests[BATCH];
};

static void run_batch(CK_SESSION_HANDLE session, struct batch *batch, size_t count, enum purpose purpose)
{
    gpuhsm_batch_function *const functions[] = { vendor->sign_batch, vendor->verify_batch,
                                                 vendor->encrypt_batch, vendor->decrypt_batch };
    for (size_t i = 0; i < count; i++)
        batch->requests[i] = request_for(&batch->items[i], purpose);
    CHECK_OK(functions[purpose](session, batch->requests, count, sizeof *batch->requests, 0));
}

/* Signs and verifies, or encrypts and decrypts. The first batch is the largest. */
static void *run_batches(void *argument)
{
    struct batch *batch = argument;
    const CK_SESSION_HANDLE session = client_open(READ_ONLY);
    for (size_t count = BATCH; !stopping; count = 1 + test_random_below(BATCH)) {
        const bool signs = test_random_below(4);
        for (size_t i = 0; i < count; i++)
            draw(&batch->items[i]);
        run_batch(session, batch, count, signs ? TO_SIGN : TO_ENCRYPT);
        for (size_t i = 0; signs && i < count; i += SAMPLED) {
            batch->items[i].size = batch->requests[i].output_size;
            check_signature(&batch->items[i]);
        }
        run_batch(session, batch, count, signs ? TO_VERIFY : TO_DECRYPT);
        for (size_t i = 0; !signs && i < count; i++)
            CHECK_BYTES(batch->items[i].block, batch->requests[i].output_size, batch->items[i].message,
                        MESSAGE);
    }
    return NULL;
}

static void start_thread(void *(*body)(void *), void *argument)
{
    CHECK_EQ(pthread_create(&threads[thread_count], NULL, body, argument), 0);
    thread_count++;
}

static void stop_threads(void)
{
    stopping = true;
    while (thread_count)
        pthread_join(threads[--thread_count], NULL);
}

struct memory {
    size_t resident, device;
};

/* The device's figure is of all that uses it, so nothing else should. */
static struct memory memory_in_use(void)
{
    size_t unused, total;
    CHECK_EQ(host_cuda.cuMemGetInfo_v2(&unused, &total), 0);
    return (struct memory){ test_memory_of(getpid()).resident, total - unused };
}

static struct gpuhsm_status read_status(void)
{
    struct gpuhsm_status status = { .size = sizeof status };
    CHECK_OK(vendor->get_status(GPUHSM_START_GPU, &status));
    return status;
}

TEST(gpu_soak)
{
    const char *setting = getenv("TEST_SOAK_SECONDS");
    const uint64_t seconds = setting ? strtoul(setting, NULL, 10) : 300;
    host_cuda_start();
    test_setenv("GPUHSM_ENGINE", "cuda");
    const CK_SESSION_HANDLE session = requests_start();
    if (!*read_status().engine)
        SKIP("%s", read_status().problem);
    for (unsigned i = 0; i < KEYS; i++) {
        const int prime_bits = i == 0 ? 2048 : i < 3 ? 1536 : i == 3 ? 512 : 1024;
        keys[i].reference = ref_key_new(prime_bits, prime_bits, i == 4 ? "3" : "10001", i);
        keys[i].attrs = ref_private_attrs(keys[i].reference, ATTRS(A_TRUE(CKA_SIGN)));
        keys[i].pair = ref_import(session, keys[i].reference);
    }
    test_before_cleanup(stop_threads);
    for (size_t i = 0; i < 3; i++)
        start_thread(run_batches, test_alloc(sizeof(struct batch)));
    for (size_t i = 0; i < CALLERS + 2; i++)
        start_thread(i == 0 ? churn : i == 1 ? poll_sessions : call, NULL);

    /* Flights are made on first use, so the level is set after a third of the time. */
    struct memory level = { 0 };
    for (unsigned reading = 1; reading <= READINGS; reading++) {
        clock_sleep(seconds * SECONDS / READINGS);
        const struct memory now = memory_in_use();
        test_note("%3ju s: %ju private operations; %zu MiB resident, %zu MiB on the device",
                  (uintmax_t)(seconds * reading / READINGS), (uintmax_t)read_status().gpu_operations,
                  now.resident / MIB, now.device / MIB);
        if (reading <= READINGS / 3)
            level = now;
        CHECK(now.resident <= level.resident + HOST_SLACK && now.device <= level.device + DEVICE_SLACK);
    }
    stop_threads();

    const struct gpuhsm_status status = read_status();
    test_note("%s: %ju private operations, %ju of them wide, and %ju public; OpenSSL checked %ju",
              status.device, (uintmax_t)status.gpu_operations, (uintmax_t)status.wide_operations,
              (uintmax_t)status.gpu_public_operations, (uintmax_t)samples);
    CHECK(status.gpu_operations > 0 && samples > 0);
    CHECK_EQ(status.gpu_faults + status.cpu_operations + status.cpu_public_operations, 0);
}
