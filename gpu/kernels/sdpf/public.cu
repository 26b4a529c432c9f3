// The public operation, x^e mod n, with a key of its own for each request.
// docs/internals/verifying.md has the method.
// Secret: x, which may be a plaintext. Public: the key.
#include "gpu/kernels/sdpf/number.cuh"
#include "gpu/rsa/public_layout.h"

// The lanes that share one request, in one of its twin thread blocks.
template <u32 SIZE>
struct PublicRequest {
    static constexpr u32 LANES = public_lanes(SIZE), WORDS = gpu_block_words(SIZE);
    static constexpr u32 KEY_WORDS = public_key_words(SIZE);
    using Modulus = SdpfModulus<public_limbs(SIZE), LANES>;
    using Number = typename Modulus::Number;

    const public_launch &launch;
    const u32 twin = blockIdx.x % PUBLIC_TWINS;
    const u32 index = blockIdx.x / PUBLIC_TWINS * public_requests(SIZE) + threadIdx.x / LANES;
    u32 *const block = static_cast<u32 *>(shared_memory()) + threadIdx.x / LANES * (WORDS + KEY_WORDS);
    u32 *const key = block + WORDS;

    DEVICE bool exists() const
    {
        return index < launch.count;
    }

    // Copies this lane's part, and returns its part of the receipt. Copies zeros if from is null, and nothing
    // if to is. The receipt is made of the very words that are passed on.
    template <u32 COUNT>
    DEVICE static u64 carry_over(u32 *to, const u32 *from, const u32 *factors)
    {
        u64 sum = 0;
        UNROLLED
        for (u32 first = 0; first < COUNT; first += 4 * LANES) {
            const u32 at = first + 4 * Number::place();
            if (at >= COUNT)
                break;
            const gpu_fragment words =
                from ? *reinterpret_cast<const gpu_fragment *>(from + at) : gpu_fragment{};
            const gpu_fragment weights = *reinterpret_cast<const gpu_fragment *>(factors + at);
            UNROLLED
            for (u32 i = 0; i < 4; i++)
                sum += u64(words.word[i]) * weights.word[i];
            if (to)
                *reinterpret_cast<gpu_fragment *>(to + at) = words;
        }
        return sum;
    }

    DEVICE u64 fetch() const
    {
        const u32 *host_block = exists() ? launch.inputs + index * WORDS : nullptr;
        const u32 *host_key =
            exists() ? launch.keys + launch.key_numbers[index] % launch.count * KEY_WORDS : nullptr;
        const u64 sum = carry_over<WORDS>(block, host_block, launch.factors->input) +
                        carry_over<KEY_WORDS>(key, host_key, launch.factors->key);
        __syncwarp();
        return sum;
    }

    DEVICE Number input() const
    {
        return Number::from_words([this](u32 i) { return i < WORDS ? swap_bytes(block[WORDS - 1 - i]) : 0; });
    }

    // Square and multiply, for an odd e of at least 3. A warp takes the steps of all its exponents together,
    // and each request keeps the results of its own. The last factor is x and not x R, which leaves
    // Montgomery's form at no cost. All factors are below n in size, and so all products are.
    DEVICE Number power(const Modulus &modulus) const
    {
        const u64 own = join_words(key[2 * WORDS], key[2 * WORDS + 1]);
        const u64 any =
            join_words(__reduce_or_sync(WHOLE_WARP, u32(own)), __reduce_or_sync(WHOLE_WARP, u32(own >> 32)));
        Number base = modulus.multiply(input(), Number::from_words(key + WORDS, WORDS)), value = base;
        ROLLED
        for (int bit = 63 - __clzll(static_cast<long long>(any | 1)); bit--;) {
            const bool begun = own >> bit > 1;
            const Number square = modulus.multiply(value, value);
            if (begun)
                value = square;
            if (!(any >> bit & 1))
                continue;
            if (bit == 0)
                base = input();
            const Number product = modulus.multiply(value, base);
            if (begun && own >> bit & 1)
                value = product;
        }
        return modulus.least_residue(value);
    }

    // The first twin writes the result, and each its receipt after that.
    DEVICE void answer(const Number &result, u64 receipt) const
    {
        __syncwarp();
        result.to_words(WORDS, [this](u32 i, u32 word) { block[WORDS - 1 - i] = swap_bytes(word); });
        __syncwarp();
        u32 *host_block = exists() && twin == 0 ? launch.results + index * WORDS : nullptr;
        receipt += carry_over<WORDS>(host_block, block, launch.factors->result);
        UNROLLED
        for (int distance = LANES / 2; distance; distance /= 2)
            receipt += __shfl_xor_sync(WHOLE_WARP, receipt, distance);
        __syncwarp();
        __threadfence_system(); // after the barrier, so that it covers every lane's words
        if (exists() && Number::place() == 0)
            static_cast<volatile u64 *>(launch.receipts)[index * PUBLIC_TWINS + twin] = receipt | 1;
    }

    DEVICE void run() const
    {
        const u64 receipt = fetch();
        answer(power(Modulus(Number::from_words(key, WORDS))), receipt);
        wipe_shared_memory(public_shared_bytes(SIZE), PUBLIC_THREADS);
    }
};

#define PUBLIC_KERNEL(size)                                                                                  \
    KERNEL(PUBLIC_THREADS, 2) gpuhsm_public_##size(const __grid_constant__ public_launch launch)             \
    {                                                                                                        \
        PublicRequest<size>{ launch }.run();                                                                 \
    }

PUBLIC_KERNEL(0)
PUBLIC_KERNEL(1)
PUBLIC_KERNEL(2)
