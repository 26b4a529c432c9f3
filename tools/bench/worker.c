#include "tools/bench/worker.h"

#include "common/clock.h"

#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>

atomic_bool worker_interrupted;

struct call {
    CK_SESSION_HANDLE session;
    uint64_t began; /* 0 while nothing is pending */
};

static uint32_t random_below(struct worker *worker, uint64_t bound)
{
    return (uint32_t)((uint64_t)nrand48(worker->random) * bound >> 31);
}

/* Gives a request its key, at random, and an input that it has not just had. */
static void prepare(struct worker *worker, size_t index)
{
    const struct workload *workload = worker->workload;
    struct gpuhsm_request *request = &worker->requests[index];

    request->output_size = workload->block_size;
    if (workload->examples == NULL) {
        const struct key *key =
            &workload->keys[worker->choices[index] = random_below(worker, workload->key_count)];

        request->key = workload->operation == OPERATION_SIGN ? key->private_key : key->public_key;
        message_stamp(worker->messages + index * MESSAGE_SIZE, worker->serial++);
        return;
    }
    uint32_t choice = worker->choices[index] = random_below(worker, workload->example_count);
    const struct example *example = &workload->examples[choice];
    /* The same as the example's key, but with no wait for memory, which would be timed with the module. */
    const struct key *key = &workload->keys[choice % (uint32_t)workload->key_count];

    if (workload->operation == OPERATION_VERIFY) {
        request->key = key->public_key;
        request->input = example->message;
        request->signature = example->block;
    } else {
        request->key = key->private_key;
        request->input = example->block;
    }
}

/*
 * When the array is full, every other sample is dropped and the gap doubles. Gaps vary, since a fixed one
 * would meet the same few places of every batch and tile.
 */
static void take_sample(struct worker *worker, size_t index)
{
    if (worker->sample_count == worker->max_samples) {
        worker->sample_count /= 2;
        worker->sample_gap *= 2;
        for (size_t i = 1; i < worker->sample_count; i++)
            worker->samples[i] = worker->samples[2 * i];
    }
    struct example *sample = &worker->samples[worker->sample_count++];

    sample->key = worker->choices[index];
    memcpy(sample->message, worker->requests[index].input, MESSAGE_SIZE);
    memcpy(sample->block, worker->requests[index].output, worker->workload->block_size);
    worker->wrong_result |= worker->requests[index].output_size != worker->workload->block_size;
    worker->next_sample += 1 + random_below(worker, 2 * worker->sample_gap - 1);
}

static void check(struct worker *worker, size_t index)
{
    const struct workload *workload = worker->workload;
    const struct gpuhsm_request *request = &worker->requests[index];
    uint32_t choice = worker->choices[index];

    if (request->status == CKR_SIGNATURE_INVALID)
        worker->wrong_result |= !workload_is_corrupted(workload, choice);
    else if (request->status != CKR_OK)
        worker->error = request->status;
    else if (workload->operation == OPERATION_DECRYPT)
        worker->wrong_result |=
            request->output_size != MESSAGE_SIZE ||
            memcmp(request->output, workload->examples[choice].message, MESSAGE_SIZE) != 0;
    else
        worker->wrong_result |= workload_is_corrupted(workload, choice);
}

/* Accounts for a run of requests that began together and have just ended. */
static void record(struct worker *worker, size_t first, size_t count, uint64_t began, CK_RV rv)
{
    bool sampled = worker->workload->examples == NULL;

    worker->ended = clock_now();
    histogram_add(&worker->latency, worker->ended - began);
    for (size_t i = 0; (!sampled || rv != CKR_OK) && i < count; i++)
        check(worker, first + i);
    while (sampled && rv == CKR_OK && worker->next_sample < worker->operations + count)
        take_sample(worker, first + (worker->next_sample - worker->operations));
    worker->operations += count;
}

static bool should_continue(const struct worker *worker, uint64_t deadline)
{
    return worker->ended < deadline && worker->error == CKR_OK && !worker->wrong_result &&
           !worker_interrupted;
}

static CK_RV call_module(const struct worker *worker, size_t index)
{
    const CK_FUNCTION_LIST *p11 = worker->subject->module.p11;
    struct gpuhsm_request *request = &worker->requests[index];
    CK_SESSION_HANDLE session = worker->calls[index].session;
    CK_MECHANISM *mechanism = (CK_MECHANISM *)request->mechanism;
    CK_BYTE *input = (CK_BYTE *)request->input;
    const CK_C_SignInit begin[] = { p11->C_SignInit, p11->C_VerifyInit, p11->C_DecryptInit,
                                    p11->C_EncryptInit };
    const CK_C_Sign end[] = { p11->C_Sign, NULL, p11->C_Decrypt, p11->C_Encrypt };
    enum operation operation = worker->workload->operation;
    CK_RV rv = begin[operation](session, mechanism, request->key);

    if (rv != CKR_OK)
        return rv;
    if (operation == OPERATION_VERIFY)
        return p11->C_Verify(session, input, request->input_size, (CK_BYTE *)request->signature,
                             request->signature_size);
    return end[operation](session, input, request->input_size, request->output, &request->output_size);
}

static CK_RV call_libcrypto(const struct worker *worker, size_t index)
{
    const struct workload *workload = worker->workload;
    struct gpuhsm_request *request = &worker->requests[index];
    int (*const functions[])(EVP_PKEY_CTX *, uint8_t *, size_t *, const uint8_t *,
                             size_t) = { EVP_PKEY_sign, NULL, EVP_PKEY_decrypt, EVP_PKEY_encrypt };
    size_t key =
        workload->examples == NULL ? worker->choices[index] : workload->examples[worker->choices[index]].key;
    EVP_PKEY_CTX **context = &worker->contexts[key];
    size_t size = request->output_size;

    if (*context == NULL && (*context = key_begin(&workload->keys[key], workload->operation)) == NULL)
        return CKR_HOST_MEMORY;
    if (workload->operation == OPERATION_VERIFY) {
        int verdict = EVP_PKEY_verify(*context, request->signature, request->signature_size, request->input,
                                      request->input_size);
        return verdict == 1 ? CKR_OK : CKR_SIGNATURE_INVALID;
    }
    if (functions[workload->operation](*context, request->output, &size, request->input,
                                       request->input_size) <= 0)
        return CKR_FUNCTION_FAILED;
    request->output_size = size;
    return CKR_OK;
}

static void run_blocking(struct worker *worker, uint64_t deadline)
{
    do {
        if (worker->pause > 0)
            clock_sleep(worker->pause);
        prepare(worker, 0);
        uint64_t began = clock_now();
        CK_RV rv =
            worker->interface == INTERFACE_LIBCRYPTO ? call_libcrypto(worker, 0) : call_module(worker, 0);
        record(worker, 0, 1, began, worker->requests[0].status = rv);
    } while (should_continue(worker, deadline));
}

static void run_batches(struct worker *worker, uint64_t deadline)
{
    const struct gpuhsm_functions *vendor = worker->subject->module.vendor;
    gpuhsm_batch_function *const functions[] = { vendor->sign_batch, vendor->verify_batch,
                                                 vendor->decrypt_batch, vendor->encrypt_batch };
    enum operation operation = worker->workload->operation;

    do {
        /* Without examples, keys keep their first random order, so a new input costs one store. */
        for (size_t i = 0; i < worker->width; i++) {
            if (worker->workload->examples == NULL)
                message_stamp(worker->messages + i * MESSAGE_SIZE, worker->serial++);
            else
                prepare(worker, i);
        }
        uint64_t began = clock_now();
        CK_RV rv = functions[operation](worker->calls[0].session, worker->requests, worker->width,
                                        sizeof(*worker->requests), 0);
        if (rv == CKR_OK || rv == GPUHSM_REQUEST_FAILED)
            record(worker, 0, worker->width, began, rv);
        else
            worker->error = rv;
    } while (should_continue(worker, deadline));
}

static CK_RV poll_session(const struct worker *worker, size_t index)
{
    static const char *const functions[] = { "C_Sign", "C_Verify", "C_Decrypt", "C_Encrypt" };
    CK_ASYNC_DATA result = { 0 };
    CK_RV rv = worker->subject->p11_3_2->C_AsyncComplete(
        worker->calls[index].session, (CK_UTF8CHAR *)functions[worker->workload->operation], &result);

    if (rv == CKR_OK)
        worker->requests[index].output_size = result.ulValueLen;
    return rv;
}

/* Polls the sessions in turn, which is the order in which their work was submitted. */
static void run_async(struct worker *worker, uint64_t deadline)
{
    size_t pending = 0;

    for (size_t i = 0; pending > 0 || worker->operations == 0 || should_continue(worker, deadline);
         i = i + 1 < worker->width ? i + 1 : 0) {
        struct call *call = &worker->calls[i];
        CK_RV rv;

        if (call->began != 0) {
            if ((rv = poll_session(worker, i)) == CKR_PENDING)
                continue;
            record(worker, i, 1, call->began, worker->requests[i].status = rv);
            call->began = 0;
            pending--;
        }
        if (worker->operations > 0 && !should_continue(worker, deadline))
            continue;
        prepare(worker, i);
        uint64_t began = clock_now();
        if ((rv = call_module(worker, i)) == CKR_PENDING) {
            call->began = began;
            pending++;
        } else {
            record(worker, i, 1, began, worker->requests[i].status = rv);
        }
    }
}

void worker_run(struct worker *worker, uint64_t deadline)
{
    memset(&worker->latency, 0, sizeof(worker->latency));
    worker->operations = worker->sample_count = worker->next_sample = 0;
    worker->sample_gap = 1;
    if (worker->interface == INTERFACE_BATCH)
        run_batches(worker, deadline);
    else if (worker->interface == INTERFACE_ASYNC)
        run_async(worker, deadline);
    else
        run_blocking(worker, deadline);
}

static CK_RV open_sessions(struct worker *worker, size_t count)
{
    CK_FLAGS flags = CKF_SERIAL_SESSION | (worker->interface == INTERFACE_ASYNC ? CKF_ASYNC_SESSION : 0);

    for (; worker->session_count < count; worker->session_count++) {
        CK_RV rv = worker->subject->module.p11->C_OpenSession(worker->subject->target.slot, flags, NULL, NULL,
                                                              &worker->calls[worker->session_count].session);
        if (rv != CKR_OK)
            return rv;
    }
    return CKR_OK;
}

CK_RV worker_open(struct worker *worker)
{
    const struct workload *workload = worker->workload;
    size_t sessions = worker->interface == INTERFACE_ASYNC ? worker->width : 1;
    uint8_t message[MESSAGE_SIZE];

    worker->requests = calloc(worker->width, sizeof(*worker->requests));
    worker->choices = calloc(worker->width, sizeof(*worker->choices));
    worker->messages = calloc(worker->width, MESSAGE_SIZE);
    worker->outputs = calloc(worker->width, workload->block_size);
    worker->calls = calloc(sessions, sizeof(*worker->calls));
    worker->samples = calloc(worker->max_samples, sizeof(*worker->samples));
    worker->contexts = calloc(workload->key_count, sizeof(EVP_PKEY_CTX *));
    if (!worker->requests || !worker->choices || !worker->messages || !worker->outputs || !worker->calls ||
        !worker->samples || !worker->contexts)
        return CKR_HOST_MEMORY;
    if (!message_make(message) || RAND_bytes((uint8_t *)worker->random, sizeof(worker->random)) != 1)
        return CKR_FUNCTION_FAILED;

    for (size_t i = 0; i < worker->width; i++) {
        worker->requests[i] = (struct gpuhsm_request){
            .mechanism = &workload->mechanism,
            .input = memcpy(worker->messages + i * MESSAGE_SIZE, message, MESSAGE_SIZE),
            .input_size = workload->operation == OPERATION_DECRYPT ? workload->block_size : MESSAGE_SIZE,
            .output = worker->outputs + i * workload->block_size,
            .signature_size = workload->operation == OPERATION_VERIFY ? workload->block_size : 0,
        };
        prepare(worker, i);
    }
    return worker->interface == INTERFACE_LIBCRYPTO ? CKR_OK : open_sessions(worker, sessions);
}

void worker_close(struct worker *worker)
{
    for (size_t i = 0; i < worker->session_count; i++)
        worker->subject->module.p11->C_CloseSession(worker->calls[i].session);
    for (size_t i = 0; worker->contexts != NULL && i < worker->workload->key_count; i++)
        EVP_PKEY_CTX_free(worker->contexts[i]);
    free(worker->contexts);
    free(worker->samples);
    free(worker->calls);
    free(worker->outputs);
    free(worker->messages);
    free(worker->choices);
    free(worker->requests);
}
