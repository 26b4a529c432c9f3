/* crypto/ as a guest: in a host with a default ENGINE, pending errors, exit handlers or forking threads. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "common/secret.h"
#include "crypto/openssl/context.h"
#include "crypto/random.h"
#include "crypto/rsa/oaep.h"
#include "crypto/rsa/pkcs1.h"
#include "crypto/rsa/pss.h"
#include "tests/support/harness.h"
#include "tests/unit/crypto/rsa_fixture.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/rsa.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#if !defined(OPENSSL_NO_ENGINE) && __has_include(<openssl/engine.h>)
#include <openssl/engine.h>
#define HAVE_ENGINES
#endif

/* Generation, import, both operations and every padding. */
static void use_everything(void)
{
    const struct rsa_key *key = fixture_generate(1024, NULL);
    struct fixture fixture = { 0 };
    struct oaep_params oaep;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    uint8_t block[128];
    uint8_t message[sizeof(block)];

    for (enum rsa_part part = RSA_N; part <= RSA_D; part++)
        CHECK(BN_copy(fixture.parts[part] = fixture_number("0"), rsa_key_part(key, part)));
    fixture_check_operations(fixture_import(&fixture, PUBLIC_PARTS | PART(RSA_D)), 1);

    digest_once(&digest_sha256, "message", 7, digest);
    oaep_params_init(&oaep, &digest_sha1, &digest_sha512, NULL, 0);
    CHECK_EQ(oaep_pad(&oaep, digest, sizeof(digest), block, sizeof(block)), CKR_OK);
    CHECK_EQ(pss_pad(&(struct pss_params){ &digest_sha256, &digest_sha256, 32 }, digest, sizeof(digest),
                     block, 1024),
             CKR_OK);
    CHECK_EQ(pkcs1_encryption_pad(digest, sizeof(digest), block, sizeof(block)), CKR_OK);
    CHECK_BYTES(message, pkcs1_encryption_unpad(key, block, block, message), digest, sizeof(digest));
}

#ifdef HAVE_ENGINES

static int engine_calls;

static int mock_random(unsigned char *out, int size)
{
    engine_calls++;
    memset(out, 0, (size_t)size);
    return 0;
}

static int mock_rsa_init(RSA *rsa)
{
    (void)rsa;
    engine_calls++;
    return 0;
}

static int mock_digests(ENGINE *engine, const EVP_MD **digest, const int **list, int nid)
{
    static const int nids[] = { NID_sha1, NID_sha256, NID_sha512 };

    (void)engine;
    (void)nid;
    if (digest == NULL) {
        *list = nids;
        return TEST_COUNT(nids);
    }
    engine_calls++;
    return 0;
}

/* Every method of this ENGINE counts its call and fails. */
static void work_under_an_engine(void *unused)
{
    static const RAND_METHOD random_method = { .bytes = mock_random, .pseudorand = mock_random };
    RSA_METHOD *rsa_method = RSA_meth_new("mock", 0);
    ENGINE *engine = ENGINE_new();
    uint8_t bytes[EVP_MAX_MD_SIZE];

    (void)unused;
    CHECK(RSA_meth_set_init(rsa_method, mock_rsa_init) && ENGINE_set_RSA(engine, rsa_method));
    CHECK(ENGINE_set_RAND(engine, &random_method) && ENGINE_set_digests(engine, mock_digests));
    CHECK(ENGINE_set_default(engine, ENGINE_METHOD_ALL) && RAND_set_rand_engine(engine));

    use_everything();
    CHECK_EQ(engine_calls, 0);

    /* The mock is live: OpenSSL's usual interfaces do reach it, even in our own context. */
    CHECK(RAND_priv_bytes_ex(crypto_context_get(), bytes, sizeof(bytes), 0) != 1);
    CHECK(!EVP_Q_digest(crypto_context_get(), "SHA256", NULL, "", 0, bytes, NULL));
    CHECK(RSA_new() == NULL);
    CHECK_EQ(engine_calls, 3);
}

TEST(a_default_engine_is_never_called)
{
    test_wait(test_fork(work_under_an_engine, NULL));
}

#endif

TEST(the_hosts_errors_and_marks_stay_as_they_were)
{
    ERR_raise(ERR_LIB_USER, 1);
    ERR_set_mark();
    use_everything();

    crypto_context_enter();
    CHECK(EVP_MD_fetch(crypto_context_get(), "no such hash", NULL) == NULL);
    crypto_context_enter();
    ERR_raise(ERR_LIB_USER, 2);
    crypto_context_leave();
    crypto_context_leave();

    CHECK_EQ(ERR_peek_last_error(), ERR_PACK(ERR_LIB_USER, 0, 1));
    CHECK_EQ(ERR_pop_to_mark(), 1);
    CHECK_EQ(ERR_get_error(), ERR_PACK(ERR_LIB_USER, 0, 1));
    CHECK_EQ(ERR_get_error(), 0);
}

static void finish_after_openssl(void *unused)
{
    struct rsa_key *key;

    (void)unused;
    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(rsa_key_generate(1024, (struct rsa_integer){ 0 }, &key), CKR_OK);
    OPENSSL_cleanup();
    rsa_key_free(key);
    crypto_context_close();
    /* From version 4, OpenSSL does not shut down before the process ends. */
    CHECK_EQ(crypto_context_open(), OPENSSL_version_major() < 4 ? CKR_GENERAL_ERROR : CKR_OK);
}

TEST(closing_after_openssls_exit_handler_is_safe)
{
    test_wait(test_fork(finish_after_openssl, NULL));
}

static pthread_barrier_t step;

static void *draw_and_linger(void *unused)
{
    uint8_t byte;
    int drawn = RAND_bytes_ex(crypto_context_get(), &byte, 1, 0);

    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    CHECK_EQ(drawn, 1);
    return unused;
}

/* OpenSSL looks into the context when such a thread ends. */
TEST(a_thread_may_outlive_the_context)
{
    pthread_t thread;

    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(pthread_barrier_init(&step, NULL, 2), 0);
    CHECK_EQ(pthread_create(&thread, NULL, draw_and_linger, NULL), 0);
    pthread_barrier_wait(&step);
    crypto_context_close();
    pthread_barrier_wait(&step);
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

static atomic_bool stop;

static void use_key_and_context(const struct rsa_key *key)
{
    uint8_t block[128] = { 0, 2 };
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(crypto_context_get(), "AES-256-GCM", NULL);

    CHECK(cipher != NULL);
    EVP_CIPHER_free(cipher);
    CHECK_EQ(rsa_key_private(key, block, block), CKR_OK);
    for (int i = 0; i < 1000; i++)
        secret_free(secret_alloc(32));
}

static void *keep_busy(void *key)
{
    use_key_and_context(key);
    pthread_barrier_wait(&step);
    while (!stop)
        use_key_and_context(key);
    return NULL;
}

struct child_job {
    const struct rsa_key *key;
    int pipe[2];
};

static void work_in_child(void *argument)
{
    const struct child_job *job = argument;
    const OSSL_LIB_CTX *parents = crypto_context_get();
    uint8_t drawn[16];

    alarm(60);
    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK(crypto_context_get() != parents);
    use_key_and_context(job->key);
    CHECK_EQ(random_bytes(drawn, sizeof(drawn)), CKR_OK);
    CHECK_EQ(write(job->pipe[1], drawn, sizeof(drawn)), sizeof(drawn));
}

TEST(a_child_forked_among_busy_threads_works_and_draws_its_own_bytes)
{
    test_need_fork_among_threads();
    struct rsa_key *key = fixture_generate(1024, NULL);
    struct child_job job = { .key = key };
    pthread_t threads[3];

    CHECK_EQ(pipe(job.pipe), 0);
    CHECK_EQ(pthread_barrier_init(&step, NULL, TEST_COUNT(threads) + 1), 0);
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, keep_busy, key), 0);
    pthread_barrier_wait(&step);
    for (int i = 0; i < 40; i++) {
        uint8_t ours[16];
        uint8_t theirs[16];

        test_wait(test_fork(work_in_child, &job));
        CHECK_EQ(random_bytes(ours, sizeof(ours)), CKR_OK);
        CHECK_EQ(read(job.pipe[0], theirs, sizeof(theirs)), sizeof(theirs));
        CHECK(memcmp(ours, theirs, sizeof(ours)) != 0);
    }
    stop = true;
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    close(job.pipe[0]);
    close(job.pipe[1]);
}

TEST(a_large_request_for_random_bytes_is_filled_to_its_end)
{
    enum { SIZE = (1 << 20) + 16 };
    static const uint8_t zeros[16];
    uint8_t *bytes = test_alloc(SIZE);

    CHECK_EQ(random_bytes(bytes, SIZE), CKR_OK);
    for (size_t i = 0; i < SIZE; i += sizeof(zeros))
        CHECK(memcmp(bytes + i, zeros, sizeof(zeros)) != 0);
}
