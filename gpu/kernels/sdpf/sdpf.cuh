// The whole private operation on sDPF numbers, for any mix of keys. A thread block is one warp, in which
// THREADS lanes work modulo a request's p and the next THREADS modulo its q (docs/internals/sdpf.md).
#ifndef GPU_KERNELS_SDPF_SDPF_CUH
#define GPU_KERNELS_SDPF_SDPF_CUH

#include "gpu/kernels/sdpf/orup.cuh"
#include "gpu/kernels/sdpf/steps.cuh"

// Products by Orup's modulus, as ladder() wants them. The table is in shared memory.
template <class Orup>
struct SdpfPower {
    using Doubles = typename Orup::Doubles;
    using Digit = u32;

    const Orup &orup;
    const u32 *exponent;
    Doubles value;

    // Secret: index. It moves the address by multiples of 128 bytes, so a thread's bank stays the same.
    DEVICE static int32_t &table_limb(u32 index, u32 i)
    {
        return static_cast<int32_t *>(shared_memory())[(index * Orup::OWN + i) * 32 + threadIdx.x];
    }
    DEVICE static Doubles entry(u32 index)
    {
        Doubles number;
        UNROLLED
        for (u32 i = 0; i < Orup::OWN; i++)
            number.limb[i] = table_limb(index, i);
        return number;
    }

    DEVICE u32 digit(u32 position, u32 window) const
    {
        return exponent_digit(exponent, position, window);
    }
    DEVICE void keep(u32 index) const
    {
        UNROLLED
        for (u32 i = 0; i < Orup::OWN; i++)
            table_limb(index, i) = int32_t(value.limb[i]);
    }
    DEVICE void fetch(u32 digit)
    {
        value = entry(digit);
    }
    DEVICE void multiply_by_entry(u32 digit)
    {
        value = orup.multiply(entry(digit), value);
    }
    DEVICE void square()
    {
        value = orup.multiply(value, value);
    }

    // Square and multiply, with entry 0 set. The warp takes the steps of all its exponents together.
    DEVICE void raise_to_public(u64 own)
    {
        const u32 high = __reduce_or_sync(WHOLE_WARP, u32(own >> 32));
        const u64 all = join_words(__reduce_or_sync(WHOLE_WARP, u32(own)), high);
        int bit = 63 - __clzll(static_cast<long long>(all | 1));
        keep(1);
        fetch(own >> bit & 1);
        ROLLED
        while (bit--) {
            square();
            if (all >> bit & 1)
                multiply_by_entry(own >> bit & 1);
        }
    }
};

// One request, as one of its lanes sees it.
template <u32 SIZE, u32 THREADS>
class SdpfRequest
{
    static constexpr u32 BITS = gpu_prime_bits(SIZE), HALF_WORDS = BITS / 32, WORDS = 2 * HALF_WORDS;
    static constexpr u32 LANES = 2 * THREADS, REQUESTS = 32 / LANES;
    using Modulus = SdpfModulus<sdpf_prime_limbs(SIZE), THREADS>;
    using Orup = SdpfOrup<sdpf_prime_limbs(SIZE), THREADS>;
    using Number = typename Modulus::Number;
    using Doubles = typename Orup::Doubles;
    using Power = SdpfPower<Orup>;

    // The lowest words come first.
    struct Words {
        u32 block[WORDS], result[WORDS], product[WORDS];
    };
    // Outside the private exponentiation, this takes the place of the window table.
    struct Room {
        int32_t entries_0_and_1[2][Number::OWN][32];
        Number saved[32];
        Words words[REQUESTS];
    };
    static_assert(sizeof(Room) <= sdpf_table_bytes(SIZE, THREADS, SDPF_MIN_WINDOW));

    const gpu_launch &launch;
    const u32 lane = threadIdx.x % LANES, half = lane / THREADS;
    const u32 wanted = blockIdx.x * REQUESTS + threadIdx.x / LANES;
    const u32 index = min(wanted, launch.count - 1); // spare lanes repeat the last request, and keep quiet
    const gpu_slot &key = launch.slots[slot_number(launch, index)];
    Room &room = *static_cast<Room *>(shared_memory());
    Words &words = room.words[threadIdx.x / LANES];
    Number value{}, kept{};

    DEVICE const u32 *words_of(SdpfStep::Operand operand) const
    {
        if (operand == SdpfStep::RANDOM)
            return launch.blinds + index * GPU_BLIND_WORDS;
        if (operand == SdpfStep::CUBE)
            return key.sdpf.halves[half].cube;
        if (operand == SdpfStep::COEFFICIENT)
            return key.sdpf.coefficient;
        const bool high = operand == SdpfStep::BLOCK_HIGH || operand == SdpfStep::RESULT_HIGH;
        return (operand <= SdpfStep::BLOCK_HIGH ? words.block : words.result) + high * HALF_WORDS;
    }

    DEVICE Number number_of(SdpfStep::Operand operand) const
    {
        if (operand == SdpfStep::UNIT)
            return Number::template power_of_two<0>();
        if (operand == SdpfStep::SHIFT)
            return Number::template power_of_two<BITS>();
        if (operand == SdpfStep::SAVED)
            return room.saved[threadIdx.x];
        if (operand == SdpfStep::KEPT)
            return kept;
        if (operand != SdpfStep::OTHER)
            return Number::from_words(words_of(operand),
                                      operand == SdpfStep::RANDOM ? u32(GPU_BLIND_WORDS) : HALF_WORDS);
        Number other;
        UNROLLED
        for (u32 i = 0; i < Number::OWN; i++)
            other.limb[i] = __shfl_xor_sync(WHOLE_WARP, value.limb[i], THREADS);
        return other;
    }

    DEVICE void raise(const Modulus &modulus, SdpfStep::Action action)
    {
        const Orup orup(modulus, static_cast<char *>(shared_memory()) +
                                     sdpf_table_bytes(SIZE, THREADS, launch.window));
        Power power{ orup, key.exponents[half],
                     Doubles::of(Number::from_words(key.sdpf.halves[half].one, HALF_WORDS)) };
        power.keep(0);
        power.value = Doubles::of(value);
        if (action == SdpfStep::RAISE_TO_D_LESS_1) // The length of the longest prime in the warp is public.
            ladder(power, min(__reduce_max_sync(WHOLE_WARP, key.prime_bits) - 1, BITS - 1) + 1,
                   launch.window);
        else
            power.raise_to_public(key.public_exponent - (action == SdpfStep::RAISE_TO_E_LESS_1));
        value = power.value.number();
    }

    DEVICE void read_block() const
    {
        for (u32 i = lane; i < WORDS; i += LANES)
            words.block[WORDS - 1 - i] = swap_bytes(launch.blocks[index * WORDS + i]);
    }

    DEVICE void recombine()
    {
        u32 *const low = words.result, *const high = low + HALF_WORDS, *const own = low + half * HALF_WORDS;
        if (half)
            value = kept;
        value.to_words(HALF_WORDS, [own](u32 i, u32 word) { own[i] = word; });
        __syncwarp();
        if (lane == 0)
            bigint::multiply_add<HALF_WORDS>(low, high, &key.sdpf.halves[1].prime[0], low);
    }

    DEVICE void take(SdpfStep step)
    {
        const Modulus modulus(Number::from_words(key.sdpf.halves[half].prime, HALF_WORDS));
        const Number operand = number_of(step.operand);
        if (step.action == SdpfStep::LOAD)
            value = operand;
        else if (step.action == SdpfStep::TIMES)
            value = modulus.template multiply<SdpfCode::SMALL>(value, operand);
        else if (step.action == SdpfStep::PLUS || step.action == SdpfStep::MINUS)
            value = value.plus(operand, step.action == SdpfStep::PLUS ? 1 : -1);
        else if (step.action == SdpfStep::LEAST_RESIDUE)
            value = modulus.least_residue(value);
        else if (step.action == SdpfStep::SAVE)
            room.saved[threadIdx.x] = value;
        else if (step.action == SdpfStep::KEEP)
            kept = value;
        else if (step.action == SdpfStep::READ_BLOCK)
            read_block();
        else if (step.action == SdpfStep::RECOMBINE)
            recombine();
        else
            raise(modulus, step.action);
    }

    // Whether the result is below n, and n = p q. The latter keeps a key of all zeros from passing its check.
    DEVICE bool in_range() const
    {
        u32 sound = ~0U, *const product = words.product;
        if (lane == 0) {
            const u32 *p = key.sdpf.halves[0].prime, *q = key.sdpf.halves[1].prime, *n = key.modulus;
            bigint::multiply<HALF_WORDS>(product, product + HALF_WORDS, p, q);
            sound = bigint::equal<WORDS>(product, n) & bigint::less<WORDS>(&words.result[0], n);
        }
        return sound != 0;
    }

    // Writes the result, or zeros, and then the receipt.
    DEVICE void answer(bool sound) const
    {
        const u32 objections = __ballot_sync(WHOLE_WARP, !sound) >> (threadIdx.x - lane) << (32 - LANES);
        const u32 passed = bigint::mask_of_zero(objections);
        u64 receipt = 0;
        for (u32 i = lane; i < WORDS; i += LANES) {
            const u32 result = swap_bytes(words.result[WORDS - 1 - i]) & passed;
            receipt += gpu_receipt_term(GPU_TERM_RESULT + i, result) +
                       gpu_receipt_term(GPU_TERM_INPUT + i, swap_bytes(words.block[WORDS - 1 - i]));
            if (index == wanted)
                launch.blocks[index * WORDS + i] = result;
        }
        for (int distance = THREADS; distance; distance /= 2)
            receipt += __shfl_xor_sync(WHOLE_WARP, receipt, distance);
        receipt += gpu_receipt_term(GPU_TERM_SERIAL, key.serial);
        __syncwarp();
        __threadfence_system(); // after the barrier, so that it covers every lane's words
        if (index == wanted && lane == 0)
            static_cast<volatile u64 *>(launch.receipts)[index] =
                passed ? receipt | 1 : u64(GPU_RECEIPT_FAILED);
    }

  public:
    DEVICE explicit SdpfRequest(const gpu_launch &launch_) : launch(launch_)
    {
    }

    DEVICE void run()
    {
        ROLLED
        for (const SdpfStep &step : sdpf_steps) {
            take(step);
            __syncwarp();
        }
        const bool fits = in_range(), agrees = value.is_zero();
        answer(fits && agrees);
        wipe_shared_memory(sdpf_shared_bytes(SIZE, THREADS, launch.window), 32);
    }
};

#define SDPF_KERNEL(threads, size)                                                                           \
    KERNEL(32, 1) gpuhsm_sdpf##threads##_##size(const __grid_constant__ gpu_launch launch)                   \
    {                                                                                                        \
        SdpfRequest<size, threads>(launch).run();                                                            \
    }
#define SDPF_KERNELS(threads) SDPF_KERNEL(threads, 0) SDPF_KERNEL(threads, 1) SDPF_KERNEL(threads, 2)

#endif
