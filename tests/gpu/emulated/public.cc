// The kernel of public operations, with real key images, on the emulator.
#include "tests/gpu/emulated/emulator.h"

#include "gpu/kernels/sdpf/public.cu"
#include "tests/support/harness.h"

#include <vector>

extern "C" {
#include "gpu/rsa/public.h"
}

namespace
{

using Bytes = std::vector<uint8_t>;

// Any odd number will do for a modulus here, and so the extremes can be tried.
struct Request {
    Bytes modulus;
    u64 exponent;
    Bytes input;
};

Bytes random_below(const Bytes &modulus)
{
    Bytes bytes(modulus.size());
    test_random_bytes(bytes.data(), bytes.size());
    bytes[0] %= modulus[0];
    return bytes;
}

Request random_request(size_t bytes, u64 exponent)
{
    Bytes modulus(bytes);
    test_random_bytes(modulus.data(), bytes);
    modulus.front() |= 1;
    modulus.back() |= 1;
    return { modulus, exponent, random_below(modulus) };
}

BIGNUM *number_of(const Bytes &bytes)
{
    BIGNUM *number = BN_bin2bn(bytes.data(), int(bytes.size()), nullptr);
    CHECK(number);
    test_defer([](void *made) { BN_free(static_cast<BIGNUM *>(made)); }, number);
    return number;
}

u64 sum_terms(const u32 *words, const u32 *factors, u32 count)
{
    u64 sum = 0;
    for (u32 i = 0; i < count; i++)
        sum += u64(words[i]) * factors[i];
    return sum;
}

// What the host would set up for one launch, with OpenSSL's answers beside it.
struct Bench {
    static constexpr u32 MOST = 48;
    const u32 size, words = gpu_block_words(size), key_words = public_key_words(size);
    alignas(16) u32 keys[MOST * public_key_words(GPU_SIZES - 1)] = {};
    alignas(16) u32 inputs[MOST * GPU_MAX_BLOCK_WORDS] = {}, results[MOST * GPU_MAX_BLOCK_WORDS] = {};
    u32 answers[MOST * GPU_MAX_BLOCK_WORDS] = {}, key_numbers[MOST] = {};
    u64 receipts[MOST * PUBLIC_TWINS] = {}, right_receipts[MOST] = {};
    public_factors factors{};
    public_launch launch{ keys, key_numbers, inputs, results, receipts, &factors, 0 };

    explicit Bench(u32 size_) : size(size_)
    {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
        SKIP("the sanitizers cannot follow the emulator's fibers");
#endif
        test_random_bytes(&factors, sizeof factors);
    }

    void add(const Request &request)
    {
        const size_t index = key_numbers[launch.count] = launch.count;
        u32 *key = keys + index * key_words, *input = inputs + index * words,
            *answer = answers + index * words;
        BIGNUM *n = number_of(request.modulus), *x = number_of(request.input), *e = number_of({});
        BN_CTX *context = BN_CTX_new();
        CHECK(context && BN_set_word(e, request.exponent) && gpu_public_size_of(n, e) <= size);
        CHECK(public_key_image(size, n, e, key));
        CHECK(BN_bn2binpad(x, reinterpret_cast<uint8_t *>(input), int(4 * words)) > 0 &&
              BN_mod_exp(x, x, e, n, context) &&
              BN_bn2binpad(x, reinterpret_cast<uint8_t *>(answer), int(4 * words)) > 0);
        BN_CTX_free(context);
        right_receipts[launch.count++] =
            (sum_terms(key, factors.key, key_words) + sum_terms(input, factors.input, words) +
             sum_terms(answer, factors.result, words)) |
            1;
    }

    void run()
    {
        static Bench *current;
        static void (*const kernels[])(public_launch) = { gpuhsm_public_0, gpuhsm_public_1, gpuhsm_public_2 };
        current = this;
        emulate([](gpu_launch) { kernels[current->size](current->launch); },
                PUBLIC_TWINS * ((launch.count - 1) / public_requests(size) + 1), PUBLIC_THREADS,
                public_shared_bytes(size), {});
        current = nullptr;
    }

    bool vouched_for(size_t index, u32 twin) const
    {
        return receipts[PUBLIC_TWINS * index + twin] == right_receipts[index];
    }

    void check_right(size_t index) const
    {
        test_context("request %zu", index);
        CHECK_MEM(results + index * words, answers + index * words, size_t(4) * words);
        CHECK(vouched_for(index, 0) && vouched_for(index, 1));
    }

    void run_and_check()
    {
        run();
        for (u32 index = 0; index < launch.count; index++)
            check_right(index);
        const size_t end = size_t(launch.count) * words;
        CHECK_MSG(std::all_of(results + end, std::end(results), [](u32 word) { return word == 0; }) &&
                      receipts[size_t(PUBLIC_TWINS) * launch.count] == GPU_RECEIPT_PENDING,
                  "the kernel wrote past its last request");
    }
};

// The largest and the smallest modulus, each with the inputs 0, 1, n - 1 and one at random.
void test_extremes(u32 size)
{
    Bench bench(size);
    Bytes smallest(1024 / 8);
    smallest.front() = 0x80;
    smallest.back() = 1;
    for (const Bytes &modulus : { Bytes(size_t(4) * bench.words, 0xff), smallest }) {
        Bytes minus_one = modulus;
        minus_one.back()--;
        for (const Bytes &input : { Bytes{ 0 }, Bytes{ 1 }, minus_one, random_below(modulus) })
            bench.add({ modulus, 17, input });
    }
    bench.add(random_request(size_t(4) * bench.words, 65537));
    bench.run_and_check();
}

} // namespace

TEST(emulated_public_2048)
{
    test_extremes(0);
}

TEST(emulated_public_3072)
{
    test_extremes(1);
}

TEST(emulated_public_4096)
{
    test_extremes(2);
}

TEST(emulated_public_mixes_exponents_in_a_warp_and_fills_a_second_block)
{
    const u64 exponents[] = { 3, ~u64(0), 65537, 0x100000001, 5, 0x8000000000000001, 7, 0xb5 };
    Bench bench(0);
    for (u32 i = 0; i <= public_requests(0); i++)
        bench.add(random_request(256 - i % 3, i < TEST_COUNT(exponents) ? exponents[i] : 3));
    bench.run_and_check();
}

// What the device read differs from what the host sent: the input, n, R^2, e, or which key it is.
TEST(emulated_public_receipts_show_what_changed_on_the_bus)
{
    Bench bench(0);
    for (u32 i = 0; i < 6; i++)
        bench.add(random_request(256, 3));
    bench.inputs[9] ^= 1;
    bench.keys[1 * bench.key_words + 5] ^= 2;
    bench.keys[2 * bench.key_words + bench.words + 63] ^= 4;
    bench.keys[3 * bench.key_words + 2 * bench.words] = 1;
    bench.key_numbers[4] = 0xffffffff;
    bench.run();
    for (size_t i = 0; i < 5; i++) {
        const u32 *result = bench.results + i * bench.words, *answer = bench.answers + i * bench.words;
        const u64 expected = bench.right_receipts[i] + sum_terms(result, bench.factors.result, bench.words) -
                             sum_terms(answer, bench.factors.result, bench.words);
        // Bit 0 of the sums is lost, so the receipt that the host expects is within 2 of this.
        CHECK_MSG(bench.receipts[PUBLIC_TWINS * i] - expected + 2 > 4, "request %zu got through", i);
    }
    bench.check_right(5);
}
