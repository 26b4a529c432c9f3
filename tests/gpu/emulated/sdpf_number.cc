// The sDPF arithmetic on the emulator, against OpenSSL, at the worst case of each of its bounds.
#include "tests/gpu/emulated/emulator.h"

#include "gpu/kernels/sdpf/orup.cuh"
#include "tests/support/harness.h"

#include <cstdlib>
#include <functional>
#include <openssl/bn.h>

namespace
{

BN_CTX *context;

void start()
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("the sanitizers cannot follow the emulator's fibers");
#endif
    CHECK(context = BN_CTX_new());
    BN_CTX_start(context);
    test_defer([](void *) { BN_CTX_free(context); }, nullptr);
}

BIGNUM *fresh()
{
    BIGNUM *number = BN_CTX_get(context);
    CHECK(number);
    return number;
}

void on_a_warp(const std::function<void(u32 lane)> &body)
{
    static const std::function<void(u32)> *current;
    current = &body;
    emulate([](gpu_launch) { (*current)(threadIdx.x); }, 1, 32, 0, {});
    current = nullptr;
}

template <u32 BITS, u32 THREADS>
struct Shape {
    static constexpr u32 LIMBS = sdpf_limbs(BITS), WORDS = BITS / 32;
    using Modulus = SdpfModulus<LIMBS, THREADS>;
    using Number = SdpfNumber<LIMBS, THREADS>;
    static constexpr u32 W = Number::W, OWN = Number::OWN, NUMBERS = 32 / THREADS;
    static constexpr int32_t BOUND = Number::LIMB_BOUND, TOP_BOUND = 1 << (BITS - W * (LIMBS - 1));

    // The numbers of a whole warp.
    struct Warp {
        Number lane[32] = {};

        int32_t &limb(u32 number, u32 i)
        {
            return lane[number * THREADS + i / OWN].limb[i % OWN];
        }
        template <class Limb>
        void fill(Limb limb_at, int32_t top)
        {
            for (u32 number = 0; number < NUMBERS; number++)
                for (u32 i = 0; i < LIMBS; i++)
                    limb(number, i) = i + 1 < LIMBS ? limb_at(i) : top;
        }
        BIGNUM *value(u32 number, int32_t bound = BOUND)
        {
            for (u32 i = 0; i < OWN * THREADS; i++)
                CHECK_MSG(std::abs(limb(number, i)) <= (i < LIMBS ? bound : 0), "limb %u is too large", i);
            return sum_of([&](u32 i) { return limb(number, i); });
        }
    };

    template <class Column>
    static BIGNUM *sum_of(Column column_at)
    {
        BIGNUM *sum = fresh();
        for (u32 i = OWN * THREADS; i--;) {
            const int64_t column = column_at(i);
            CHECK(BN_lshift(sum, sum, W));
            CHECK(column < 0 ? BN_sub_word(sum, u64(-column)) : BN_add_word(sum, u64(column)));
        }
        return sum;
    }

    static int32_t random_limb(u32)
    {
        return int32_t(test_random_below(2 * BOUND + 1)) - BOUND;
    }

    static void check_congruent(const BIGNUM *product, const BIGNUM *a, const BIGNUM *b,
                                const BIGNUM *modulus)
    {
        BIGNUM *got = fresh(), *want = fresh();
        CHECK(BN_mod_lshift(got, product, W * LIMBS, modulus, context) &&
              BN_mod_mul(want, a, b, modulus, context));
        CHECK(BN_cmp(got, want) == 0);
    }

    static void check_products(Warp &m, Warp &a, Warp &b)
    {
        Warp fast, small, least;
        on_a_warp([&](u32 i) {
            const Modulus modulus(m.lane[i]);
            fast.lane[i] = modulus.multiply(a.lane[i], b.lane[i]);
            small.lane[i] = modulus.template multiply<SdpfCode::SMALL>(a.lane[i], b.lane[i]);
            least.lane[i] = modulus.least_residue(fast.lane[i]);
        });
        for (u32 i = 0; i < NUMBERS; i++) {
            BIGNUM *modulus = m.value(i), *got = fast.value(i), *rest = fresh();
            CHECK(BN_cmp(got, small.value(i)) == 0 && BN_ucmp(got, modulus) < 0);
            CHECK(BN_nnmod(rest, got, modulus, context) && BN_cmp(rest, least.value(i)) == 0);
            check_congruent(got, a.value(i), b.value(i), modulus);
        }
    }

    // With a = M and every digit of b at -2^(W-1), every digit of the quotient is within 1 of that too. So
    // all products of the longest column have the same sign and the largest size.
    static void multiply()
    {
        Warp m, a, b;
        for (int32_t sign : { -1, 1 }) {
            m.fill([=](u32 i) { return sign * (BOUND - (i == 0)); }, TOP_BOUND - 1);
            b.fill([](u32) { return -BOUND; }, -2 * TOP_BOUND + 3);
            check_products(m, m, b);
            m.fill([](u32 i) { return i ? random_limb(i) : 2 * (random_limb(i) / 4) + 1; }, TOP_BOUND - 1);
            a.fill(random_limb, sign * (2 * TOP_BOUND - 4));
            b.fill(random_limb, 2 * TOP_BOUND - 4);
            check_products(m, a, b);
        }
    }

    static void check_orup_products(Warp &m, Warp &a, Warp &b)
    {
        using Orup = SdpfOrup<LIMBS, THREADS>;
        alignas(16) double digits[NUMBERS * Orup::STRIDE] = {};
        Warp held, product;
        on_a_warp([&](u32 i) {
            const Orup orup(Modulus(m.lane[i]), digits);
            const auto result = orup.multiply(Orup::Doubles::of(a.lane[i]), Orup::Doubles::of(b.lane[i]));
            std::copy_n(result.limb, OWN, held.lane[i].limb);
            product.lane[i] = result.number();
        });
        for (u32 i = 0; i < NUMBERS; i++) {
            BIGNUM *got = product.value(i), *bound = fresh();
            CHECK(BN_cmp(got, held.value(i, BOUND + 1)) == 0);
            CHECK(BN_lshift(bound, m.value(i), W - 1) && BN_ucmp(got, bound) < 0);
            check_congruent(got, a.value(i, BOUND + 1), b.value(i, BOUND + 1), m.value(i));
        }
    }

    // A modulus that is -1 modulo 2^W is its own Orup's modulus. With a = M and every digit of b at 2^(W-1) +
    // 1, the quotient's are within 2 of 2^(W-1). One that ends in 2^(W-1) - 1 has the largest Orup's modulus.
    static void multiply_by_orups_modulus()
    {
        Warp m, a, b;
        for (int32_t sign : { -1, 1 }) {
            m.fill([=](u32 i) { return i == 0          ? -1
                                       : i + 2 < LIMBS ? sign * (BOUND - 1)
                                                       : BOUND / 4 - 1; },
                   0);
            b.fill([=](u32) { return sign * (BOUND + 1); }, sign * (TOP_BOUND - 2));
            check_orup_products(m, m, b);
            m.fill([](u32 i) { return i == 0          ? BOUND - 1
                                      : i + 2 < LIMBS ? random_limb(i)
                                                      : BOUND / 4 - 1; },
                   0);
            a.fill(random_limb, sign * (TOP_BOUND - 2));
            b.fill(random_limb, TOP_BOUND - 2);
            check_orup_products(m, a, b);
        }
    }

    static void hold_carries()
    {
        constexpr auto MOST = int64_t(Modulus::COLUMN_BOUND);
        const int64_t edges[] = { MOST, -MOST, Number::MASK, -1, 0, BOUND - 1, BOUND };
        for (u32 round = 0; round < 40; round++) {
            int64_t columns[32][OWN] = {}, copy[32][OWN];
            for (u32 i = 0; i < 32 * OWN; i++)
                if (i % (OWN * THREADS) + 3 < LIMBS)
                    columns[i / OWN][i % OWN] = edges[round < 7 ? round : test_random_below(7)];
            std::memcpy(copy, columns, sizeof copy);
            Warp held;
            on_a_warp([&](u32 i) { held.lane[i] = Number::from_columns(copy[i]); });
            for (u32 n = 0; n < NUMBERS; n++)
                CHECK(BN_cmp(held.value(n),
                             sum_of([&](u32 i) { return columns[n * THREADS + i / OWN][i % OWN]; })) == 0);
        }
    }

    // Long runs of zeros carry a borrow through many threads, and must not carry it into the next number.
    static void predict_carries()
    {
        for (u32 round = 0; round < 40; round++) {
            Warp given, again;
            given.fill([&](u32 i) { return test_random_below(1 + 3 * round) ? 0 : random_limb(i); },
                       int32_t(round % 2));
            given.limb(0, 0) = -1;
            u32 words[NUMBERS][WORDS] = {}, negative[32], zero[32];
            on_a_warp([&](u32 i) {
                negative[i] = given.lane[i].is_negative();
                zero[i] = given.lane[i].is_zero();
                const Number size = Number{}.plus(given.lane[i], negative[i] ? -1 : 1);
                size.to_words(WORDS, [&](u32 at, u32 word) { words[i / THREADS][at] += word; });
                __syncwarp();
                again.lane[i] = Number::from_words(words[i / THREADS], WORDS);
            });
            for (u32 n = 0; n < NUMBERS; n++) {
                BIGNUM *want = given.value(n), *got = fresh();
                for (u32 i = WORDS; i--;)
                    CHECK(BN_lshift(got, got, 32) && BN_add_word(got, words[n][i]));
                CHECK(BN_ucmp(got, want) == 0 && BN_cmp(got, again.value(n)) == 0);
                CHECK_EQ(negative[n * THREADS], BN_is_negative(want));
                CHECK_EQ(zero[n * THREADS], BN_is_zero(want));
            }
        }
    }
};

template <u32 BITS, u32... THREADS>
void test_shapes()
{
    start();
    ((test_context("%u threads", THREADS), Shape<BITS, THREADS>::multiply(),
      Shape<BITS, THREADS>::hold_carries(), Shape<BITS, THREADS>::predict_carries()),
     ...);
}

template <u32 SIZE, u32... THREADS>
void test_orup()
{
    constexpr u32 LIMBS = sdpf_prime_limbs(SIZE), BITS = LIMBS * sdpf_limb_bits(LIMBS) - 4;
    static_assert(gpu_prime_bits(SIZE) + sdpf_limb_bits(LIMBS) - 1 <= BITS);
    ((test_context("%u limbs, %u threads", LIMBS, THREADS),
      Shape<BITS, THREADS>::multiply_by_orups_modulus()),
     ...);
}

} // namespace

TEST(sdpf_1024_bits)
{
    test_shapes<1024, 4, 8, 16>();
}

TEST(sdpf_1536_bits)
{
    test_shapes<1536, 4, 16>();
}

TEST(sdpf_2048_bits)
{
    test_shapes<2048, 8, 32>();
}

TEST(sdpf_4096_bits)
{
    test_shapes<4096, 16>();
}

TEST(sdpf_orups_modulus)
{
    start();
    test_orup<0, 4, 16>();
    test_orup<1, 4>();
    test_orup<2, 4, 8>();
}
