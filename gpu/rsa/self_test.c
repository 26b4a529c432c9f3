/* The known-answer test that every kernel passes before it sees a real key. */
#include "common/clock.h"
#include "gpu/algorithm.h"
#include "gpu/device.h"
#include "gpu/rsa/public.h"

#include <string.h>

/* For primes of b bits, 2^b and 7 2^(b-3) less these are prime. */
static const uint32_t prime_offsets[GPU_SIZES][2] = { { 105, 351 }, { 3453, 103 }, { 1557, 355 } };

static const char wrong_answer[] = "the GPU failed its known-answer test";

struct sample {
    struct gpu_numbers numbers;
    int size;
    uint8_t input[4 * GPU_MAX_BLOCK_WORDS], answer[4 * GPU_MAX_BLOCK_WORDS];
};

static bool make_prime(BIGNUM *prime, BIGNUM *exponent, const BIGNUM *e, uint32_t eighths, uint32_t size,
                       uint32_t offset, BN_CTX *context)
{
    return BN_set_word(prime, eighths) && BN_lshift(prime, prime, (int)gpu_prime_bits(size) - 3) &&
           BN_sub_word(prime, offset + 1) && BN_mod_inverse(exponent, e, prime, context) &&
           BN_add_word(prime, 1);
}

/* Picks the answer, and has OpenSSL work out the input. The numbers live in the context. */
static bool make_sample(struct sample *sample, uint32_t size, BN_CTX *context)
{
    BIGNUM *n = BN_CTX_get(context), *e = BN_CTX_get(context), *p = BN_CTX_get(context);
    BIGNUM *q = BN_CTX_get(context), *dp = BN_CTX_get(context), *dq = BN_CTX_get(context);
    BIGNUM *qinv = BN_CTX_get(context), *answer = BN_CTX_get(context), *input = BN_CTX_get(context);
    sample->numbers = (struct gpu_numbers){ n, e, p, q, dp, dq, qinv };
    sample->size = (int)(4 * gpu_block_words(size));
    for (int i = 0; i < sample->size; i++)
        sample->answer[i] = (uint8_t)(i * i + 37 * i + 1);
    return input && BN_set_word(e, 65537) && make_prime(p, dp, e, 8, size, prime_offsets[size][0], context) &&
           make_prime(q, dq, e, 7, size, prime_offsets[size][1], context) && BN_mul(n, p, q, context) &&
           BN_mod_inverse(qinv, q, p, context) && BN_bin2bn(sample->answer, sample->size, answer) &&
           BN_mod_exp(input, answer, e, n, context) && BN_bn2binpad(input, sample->input, sample->size) > 0;
}

/* The public operation goes the other way, from the answer to the input. */
static bool answers_rightly(struct gpu_flight *flight, enum gpu_kernel kernel, uint32_t size, void *key,
                            const struct sample *sample)
{
    const bool public = kernel == GPU_KERNEL_PUBLIC;
    const uint8_t *in = public ? sample->answer : sample->input,
                  *out = public ? sample->input : sample->answer;
    const size_t run = gpu_kernel_run(kernel, size);
    const size_t count = public ? public_requests(size) : run > 1 ? run : NARROW_REQUESTS;
    enum gpu_flight_state state;
    gpu_flight_begin(flight, kernel, size);
    for (size_t i = 0; i < count; i++)
        memcpy(gpu_flight_add(flight, key), in, (size_t)sample->size);
    gpu_flight_launch(flight);
    while ((state = gpu_flight_poll(flight)) == GPU_FLIGHT_UNDER_WAY)
        clock_sleep(100 * MICROSECONDS);

    bool right = state == GPU_FLIGHT_COMPLETE;
    for (size_t i = 0; right && i < count; i++) {
        const uint8_t *result = gpu_flight_result(flight, i);
        right = result && memcmp(result, out, (size_t)sample->size) == 0;
    }
    gpu_flight_end(flight);
    return right;
}

static const char *test_size(struct gpu *gpu, struct gpu_flight *flight, enum gpu_kernel kernel,
                             uint32_t size, BN_CTX *context)
{
    const struct gpu_algorithm *algorithm = gpu_algorithm_of(kernel);
    const char *problem = "out of memory";
    struct sample sample;
    void *key = NULL;
    BN_CTX_start(context);
    if (make_sample(&sample, size, context))
        key = kernel == GPU_KERNEL_PUBLIC ? public_key_new(gpu, sample.numbers.n, sample.numbers.e)
                                          : gpu_key_new(&sample.numbers);
    if (key && (!algorithm->key_hold || algorithm->key_hold(gpu, key))) {
        problem = answers_rightly(flight, kernel, size, key, &sample) ? NULL : wrong_answer;
        if (algorithm->key_release)
            algorithm->key_release(key);
    }
    algorithm->key_free(key);
    BN_CTX_end(context);
    return problem;
}

const char *gpu_self_test(struct gpu *gpu, enum gpu_kernel kernel)
{
    BN_CTX *context = BN_CTX_new();
    struct gpu_flight *flight = gpu_flight_new(gpu, GPU_FLIGHT_TEST);
    const char *problem = context && flight ? NULL : "out of memory";
    for (uint32_t size = 0; !problem && size < GPU_SIZES; size++)
        if (!gpu->programs[kernel][size].spills)
            problem = test_size(gpu, flight, kernel, size, context);
    gpu_flight_free(flight);
    BN_CTX_free(context);
    return problem;
}
