/*
 * What the host and the kernels agree on: size classes, the layout of keys and tables in device memory, and
 * the arguments of a launch. Compiles as C and as CUDA C++. docs/internals/arithmetic.md has the notation.
 */
#ifndef GPU_RSA_LAYOUT_H
#define GPU_RSA_LAYOUT_H

#include <stdalign.h>
#include <stdint.h>

#if defined(__CUDACC__)
#define GPU_INLINE __host__ __device__ constexpr
#elif defined(__cplusplus)
#define GPU_INLINE constexpr
#else
#define GPU_INLINE static inline __attribute__((unused))
#endif

#ifdef __cplusplus
#define GPU_POINTER(type) type * /* NOLINT(bugprone-macro-parentheses): a type */
#else
#define GPU_POINTER(type) uint64_t
#endif

enum {
    GPU_SIZES = 3, /* classes 0, 1 and 2 take primes of up to 1024, 1536 and 2048 bits */
    GPU_MIN_PRIME_BITS = 384,
    GPU_MAX_PRIME_WORDS = 64,
    GPU_MAX_BLOCK_WORDS = 128,
    GPU_MAX_CHANNELS = 72,
    GPU_BLIND_WORDS = 8,
    GPU_SLOTS = 4096,
    GPU_SLOT_RECODED = GPU_SLOTS, /* added to a slot's number, selects the key's recoded schedules */
    NARROW_REQUESTS = 4,          /* to a thread block, as eight numbers */
    NARROW_MIN_WINDOW = 2,
    NARROW_PARKED = 3, /* values that a thread keeps in shared memory, for want of registers */
};

GPU_INLINE uint32_t gpu_prime_bits(uint32_t size)
{
    return 1024 + 512 * size;
}

GPU_INLINE uint32_t gpu_block_words(uint32_t size)
{
    return gpu_prime_bits(size) / 16;
}

/* ---- The narrow tile: a warp for each eight channels */

GPU_INLINE uint32_t narrow_channels(uint32_t size)
{
    return 40 + 16 * size;
}

GPU_INLINE uint32_t narrow_modulus_bits(uint32_t size)
{
    return size < 2 ? 28 : 29;
}

GPU_INLINE uint32_t narrow_threads(uint32_t size)
{
    return 4 * narrow_channels(size);
}

/* Low bits dropped from each digit, so that the partial sums behind alpha fit a word. */
GPU_INLINE uint32_t narrow_alpha_shift(uint32_t size)
{
    return size ? 4 : 0;
}

/* How many of a thread's matrix fragments live in shared memory, for want of registers. */
GPU_INLINE uint32_t narrow_shared_fragments(uint32_t size)
{
    return size == 2 ? 12 : size == 1 ? 0 : 4;
}

GPU_INLINE uint32_t narrow_blocks_per_processor(uint32_t size)
{
    return size == 0 ? 3 : 1;
}

GPU_INLINE uint32_t narrow_shared_bytes(uint32_t size, uint32_t window)
{
    uint32_t exchange = 2 * 8 * 4 * (narrow_channels(size) + 4);
    return exchange + 64 +
           16 * narrow_threads(size) * (narrow_shared_fragments(size) + NARROW_PARKED + (1U << window));
}

/* ---- The latency tile: the narrow tile's channels, with a warp for each eight of each base */

GPU_INLINE uint32_t latency_threads(uint32_t size)
{
    return 2 * narrow_threads(size);
}

GPU_INLINE uint32_t latency_blocks_per_processor(uint32_t size)
{
    return size == 0 ? 2 : 1;
}

/* In how many groups the digits behind alpha are added, so that each sum fits 16 bits. */
GPU_INLINE uint32_t latency_alpha_groups(uint32_t size)
{
    return size < 2 ? 1 : 3;
}

GPU_INLINE uint32_t latency_shared_bytes(uint32_t size)
{
    return 4608 + 1536 * size;
}

/* ---- sDPF: signed limbs, multiplied as doubles. See docs/internals/sdpf.md. */

/* The widest limbs whose column sums stay exact in a double. */
GPU_INLINE uint32_t sdpf_limb_bits(uint32_t limbs)
{
    return limbs < 64 ? 24 : 23;
}

/* Enough limbs for Montgomery's R to be 16 times any modulus of this length. */
GPU_INLINE uint32_t sdpf_limbs(uint32_t modulus_bits)
{
    const uint32_t limb_bits = sdpf_limb_bits((modulus_bits + 4 + 23) / 24);
    return (modulus_bits + 4 + limb_bits - 1) / limb_bits;
}

enum { SDPF_MIN_WINDOW = 3 };

/* Those of a prime: room for Orup's modulus, which is 23 bits longer, in a multiple of four limbs. */
GPU_INLINE uint32_t sdpf_prime_limbs(uint32_t size)
{
    return (sdpf_limbs(gpu_prime_bits(size) + 23) + 3) / 4 * 4;
}

/* Doubles from one number's digits to the next one's. An odd count of pairs avoids bank conflicts. */
GPU_INLINE uint32_t sdpf_digit_stride(uint32_t digits)
{
    return digits / 4 * 4 + 2;
}

/* The window table of one warp, with this many threads to a prime. */
GPU_INLINE uint32_t sdpf_table_bytes(uint32_t size, uint32_t threads, uint32_t window)
{
    return (sdpf_prime_limbs(size) + threads - 1) / threads * 32 * 4 << window;
}

/* The table, and then the digits of each number's multiplier. */
GPU_INLINE uint32_t sdpf_shared_bytes(uint32_t size, uint32_t threads, uint32_t window)
{
    const uint32_t digits = (sdpf_prime_limbs(size) + threads - 1) / threads * threads;
    return sdpf_table_bytes(size, threads, window) + 32 / threads * sdpf_digit_stride(digits) * 8;
}

/* ---- Public constants of one size class */

/* One channel of a number: its residue in base M and its scaled residue in base N. */
struct gpu_pair {
    alignas(8) uint32_t m;
    uint32_t n;
};

/* What one thread holds of a 16 by 32 byte matrix for mma. */
struct gpu_fragment {
    alignas(16) uint32_t word[4];
};

struct gpu_modulus {
    alignas(8) uint32_t value;
    uint32_t negated_inverse; /* modulo B */
};

struct narrow_channel {
    struct gpu_modulus m, n;
    uint32_t product_scale; /* B^2 (N/n) / M mod n */
    uint32_t minus_n;       /* -B N mod m */
    uint32_t unit;          /* 1 / (N/n) mod n: the scale of residues in base N */
};

struct wide_channel {
    struct gpu_modulus m, n;
    struct gpu_pair unit; /* the scales: 1/N mod m, and B/M mod n */
    uint32_t radix;       /* B mod n */
    uint32_t reciprocal;  /* floor(B / radix) */
};

enum {
    GPU_MAX_OUTPUTS = 2 * GPU_MAX_CHANNELS + 8,
    GPU_ALPHA_FRACTION_BITS = 24,
};

/*
 * A linear map from the bytes of some words to some outputs. When the words are CRT digits, one more output
 * gives alpha, and each output must have alpha times its correction added.
 */
struct gpu_conversion {
    struct gpu_fragment fragments[GPU_MAX_OUTPUTS / 8 * (2 * GPU_MAX_CHANNELS / 8) * 64];
    uint32_t corrections[GPU_MAX_OUTPUTS];
};

/* Where a lane finds the fragment of eight outputs and eight inputs; half picks output bytes 0-1 or 2-3. */
GPU_INLINE uint32_t gpu_fragment_index(uint32_t steps, uint32_t group, uint32_t step, uint32_t half,
                                       uint32_t lane)
{
    return ((group * steps + step) * 2 + half) * 32 + lane;
}

struct gpu_tables {
    struct narrow_channel narrow[GPU_MAX_CHANNELS];
    struct gpu_fragment extensions[2][GPU_MAX_CHANNELS * GPU_MAX_CHANNELS];
    struct gpu_conversion from_words, to_words;

    struct wide_channel wide[GPU_MAX_CHANNELS];
    uint32_t wide_cofactors[GPU_MAX_CHANNELS][GPU_MAX_CHANNELS]; /* [i][j]: B^2 unit (M/m_i) mod n_j */
    struct gpu_fragment wide_second[GPU_MAX_CHANNELS * (GPU_MAX_CHANNELS + 2)];
    struct gpu_conversion
        wide_from_words;                 /* the outputs are the channels, each in base M and then in base N */
    struct gpu_conversion wide_to_words; /* the inputs are four channels in base M, the same in base N, ... */
};

/* ---- A key on the device. Secret, apart from the fields before the exponents. */

/* For one prime p, with q the other, and one channel. */
struct narrow_lane {
    alignas(16) uint32_t to_digit; /* -B^2 / (p M/m) mod m */
    uint32_t quotient_scale;       /* B p unit / M mod n */
    uint32_t quotient_scale_high;  /* 2^16 times that */
    uint32_t inverse;              /* B / p mod m */
    struct gpu_pair one;           /* M mod p */
    struct gpu_pair cube;          /* M^3 mod p */
    struct gpu_pair coefficient;   /* 1/q mod p */
    struct gpu_pair minus_one;     /* p - 1 */
    struct gpu_pair lift;          /* turns a number into the digits of q times it, in base MN */
};

/* The same for the wide tile, whose M and m these are. */
struct wide_lane {
    struct gpu_fragment to_digit; /* for each byte: -B 256^byte N^2 / (p M/m) mod m */
    uint32_t inverse;             /* B N / p mod m */
    struct gpu_pair prime, minus_one, one, cube, coefficient;
};

/* The wide tile's steps for one exponent, two bits each and the first lowest, and a spare word. */
enum { WIDE_SCHEDULE_WORDS = 3 * GPU_MAX_PRIME_WORDS + 1 };

struct wide_schedule {
    uint32_t words[WIDE_SCHEDULE_WORDS];
};

/* For one prime p and a kernel's Montgomery radix R, as words. */
struct montgomery_half {
    uint32_t prime[GPU_MAX_PRIME_WORDS];
    uint32_t one[GPU_MAX_PRIME_WORDS];  /* R mod p */
    uint32_t cube[GPU_MAX_PRIME_WORDS]; /* R^3 mod p */
};

struct sdpf_key {
    struct montgomery_half halves[2];
    uint32_t coefficient[GPU_MAX_PRIME_WORDS]; /* R / q mod p */
};

/* For one prime p of the portable kernel, whose R is 2 to the size class's bits. */
struct portable_side {
    struct montgomery_half half;
    uint32_t coefficient[GPU_MAX_PRIME_WORDS]; /* 1/q mod p */
    uint32_t negated_inverse;                  /* modulo B */
};

struct gpu_slot {
    uint64_t public_exponent;
    uint32_t serial; /* differs from key to key */
    uint32_t prime_bits;
    uint32_t modulus_bits;
    uint32_t reciprocal; /* floor(2^55 / (1 + the top 24 bits of the modulus)) */
    uint32_t modulus[GPU_MAX_BLOCK_WORDS + 1];
    uint32_t exponents[2][GPU_MAX_PRIME_WORDS + 1]; /* dp - 1 and dq - 1 */
    struct portable_side portable[2];
    struct narrow_lane narrow[2][GPU_MAX_CHANNELS];
    struct wide_lane wide[2][GPU_MAX_CHANNELS];
    struct wide_schedule schedules[2][2]; /* the plain ones, then the recoded ones once they are made */
    struct sdpf_key sdpf;
};

/* ---- A launch */

struct gpu_launch {
    /* In host memory, one of each to a request. A block is big-endian, and its result replaces it. */
    GPU_POINTER(const uint32_t) slot_numbers;
    GPU_POINTER(const uint32_t) blinds;
    GPU_POINTER(uint32_t) blocks;
    GPU_POINTER(uint64_t) receipts;

    GPU_POINTER(const struct gpu_slot) slots;
    GPU_POINTER(const struct gpu_tables) tables;
    GPU_POINTER(struct gpu_fragment) scratch; /* between the launches of a flight on the wide tile */
    uint32_t count;
    uint32_t window;             /* of the narrow tile, or sDPF */
    uint32_t stage, stage_count; /* which of the flight's launches this is, from 0 */
};

/*
 * A receipt is written last. For a result that passed the check it is the sum, with bit 0 set, of a term for
 * each word of the input and the result and for the key's serial. So the host notices a word that changed on
 * the bus in either direction, and a result under another key.
 */
enum { GPU_RECEIPT_PENDING = 0, GPU_RECEIPT_FAILED = 2 };
enum { GPU_TERM_INPUT = 0, GPU_TERM_RESULT = GPU_MAX_BLOCK_WORDS, GPU_TERM_SERIAL = 2 * GPU_MAX_BLOCK_WORDS };

#define GPU_RECEIPT_FACTOR 0x9e3779b1U

GPU_INLINE uint64_t gpu_receipt_term(uint32_t position, uint32_t word)
{
    uint32_t odd_factor = GPU_RECEIPT_FACTOR * (2 * position + 1);
    return (uint64_t)word * odd_factor;
}

#endif
