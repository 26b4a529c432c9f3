// The PTX instructions that CUDA C++ has no name for. tests/gpu/emulated/emulator.h has a host twin of each.
#ifndef GPU_KERNELS_INSTRUCTIONS_CUH
#define GPU_KERNELS_INSTRUCTIONS_CUH

__device__ __forceinline__ void *shared_memory()
{
    extern __shared__ __align__(128) char memory[];
    return memory;
}

__device__ __forceinline__ u32 shared_address(const void *pointer)
{
    return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

// Stops the compiler from dropping stores that nothing reads.
__device__ __forceinline__ void keep_stores()
{
    asm volatile("" ::: "memory");
}

using bigint::join_words;
using bigint::opaque;

// a b, in a form that the assembler cannot widen or split.
__device__ __forceinline__ u64 multiply_words(u32 a, u32 b)
{
    u64 product;
    asm("mul.wide.u32 %0,%1,%2;" : "=l"(product) : "r"(a), "r"(b));
    return product;
}

// a where the mask is set, and b elsewhere. The optimiser cannot see into it, so it cannot make it a branch.
__device__ __forceinline__ u32 select_bits(u32 mask, u32 a, u32 b)
{
    u32 bits;
    asm("lop3.b32 %0,%1,%2,%3,0xca;" : "=r"(bits) : "r"(mask), "r"(a), "r"(b));
    return bits;
}

// a + 256 b, each given as two words. As one sum of 64 bits, it stays off the multiplier's pipe.
__device__ __forceinline__ u64 add_shifted_pairs(u32 a_low, u32 a_high, u32 b_low, u32 b_high)
{
    u64 sum;
    asm("{.reg .b64 a,b; mov.b64 a,{%1,%2}; mov.b64 b,{%3,%4}; shl.b64 b,b,8; add.u64 %0,a,b;}"
        : "=l"(sum)
        : "r"(a_low), "r"(a_high), "r"(b_low), "r"(b_high));
    return sum;
}

// A load from shared memory that stays in its loop. Outside, its result would take up registers throughout.
__device__ __forceinline__ gpu_fragment load_afresh(const gpu_fragment &from)
{
    gpu_fragment to;
    asm volatile("ld.volatile.shared.v4.u32 {%0,%1,%2,%3},[%4];"
                 : "=r"(to.word[0]), "=r"(to.word[1]), "=r"(to.word[2]), "=r"(to.word[3])
                 : "r"(shared_address(&from)));
    return to;
}

// d (16 by 8 words) += a (16 by 32 bytes) times b (32 by 8 bytes).
__device__ __forceinline__ void mma(u32 (&d)[4], gpu_fragment a, u32 b0, u32 b1)
{
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b0), "r"(b1));
}

// The same, 16 bytes deep.
__device__ __forceinline__ void mma_16(u32 (&d)[4], u32 a0, u32 a1, u32 b)
{
    asm("mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 {%0,%1,%2,%3},{%4,%5},{%6},{%0,%1,%2,%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a0), "r"(a1), "r"(b));
}

// Lane 8 i + r names row r of matrix i, four words long. Lane 4 r + w gets word w of that row in out[i].
template <u32 MATRICES>
__device__ __forceinline__ void load_matrices(u32 *out, const u32 *row)
{
    if constexpr (MATRICES == 4)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1},[%2];"
                     : "=r"(out[0]), "=r"(out[1])
                     : "r"(shared_address(row))
                     : "memory");
}

// The same for rows of eight half words, transposed: lane 4 c + i gets column c of the rows 2 i and 2 i + 1.
template <u32 MATRICES>
__device__ __forceinline__ void load_transposed(u32 *out, const u32 *row)
{
    if constexpr (MATRICES == 4)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3},[%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
    else if constexpr (MATRICES == 2)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1},[%2];"
                     : "=r"(out[0]), "=r"(out[1])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0},[%1];"
                     : "=r"(out[0])
                     : "r"(shared_address(row))
                     : "memory");
}

// A numbered barrier opens once THREADS threads have arrived at it or wait there.
template <u32 BARRIER, u32 THREADS>
__device__ __forceinline__ void barrier_arrive()
{
    asm volatile("bar.arrive %0,%1;" ::"n"(BARRIER), "n"(THREADS) : "memory");
}

template <u32 BARRIER, u32 THREADS>
__device__ __forceinline__ void barrier_wait()
{
    asm volatile("bar.sync %0,%1;" ::"n"(BARRIER), "n"(THREADS) : "memory");
}

// ---- Hopper only

// Where shared_memory() begins, after the driver's reserved kilobyte. Descriptors made from a constant take
// no registers. If it were wrong, the known-answer test would fail.
constexpr u32 SHARED_MEMORY_ADDRESS = 1024;

// Lets wgmma see what ordinary stores wrote to shared memory.
__device__ __forceinline__ void wgmma_publish()
{
    asm volatile("fence.proxy.async;" ::: "memory");
}

__device__ __forceinline__ void wgmma_begin()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until only the last PENDING groups are under way.
template <u32 PENDING>
__device__ __forceinline__ void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the reads of d after the wait before it.
template <u32 WORDS>
__device__ __forceinline__ void wgmma_arrived(u32 (&d)[WORDS])
{
#pragma unroll
    for (u32 i = 0; i < WORDS; i++)
        asm volatile("" : "+r"(d[i])::"memory");
}

// clang-format off
#define WGMMA_4(c) c(d[0]), c(d[1]), c(d[2]), c(d[3])
#define WGMMA_8(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3]), c(d[i + 4]), c(d[i + 5]), c(d[i + 6]), c(d[i + 7])
#define WGMMA_48(c) WGMMA_8(c, 0), WGMMA_8(c, 8), WGMMA_8(c, 16), WGMMA_8(c, 24), WGMMA_8(c, 32), WGMMA_8(c, 40)
#define WGMMA_56(c) WGMMA_48(c), WGMMA_8(c, 48)
#define WGMMA_72(c) WGMMA_56(c), WGMMA_8(c, 56), WGMMA_8(c, 64)
#define WGMMA_NAMES_4 "%0,%1,%2,%3"
#define WGMMA_NAMES_48 \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23," \
    "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define WGMMA_NAMES_56 WGMMA_NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define WGMMA_NAMES_72 WGMMA_NAMES_56 ",%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70,%71"
#define WGMMA_ASM(words, columns, inputs, constraint, add) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k32.s32.u8.u8 {" WGMMA_NAMES_##words "}," inputs "," #add ";" \
                 : WGMMA_##words(constraint) \
                 : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "l"(descriptor))
#define WGMMA_SHAPE(words, columns, inputs) \
    if constexpr (WORDS == words) { \
        if (add) WGMMA_ASM(words, columns, inputs, "+r", 1); \
        else WGMMA_ASM(words, columns, inputs, "=r", 0); \
    }
// clang-format on

// d (64 by 2 WORDS) = a (64 by 32 bytes) times a matrix, plus d if add (a constant). The matrix is given by
// its shared address, in units of 16 bytes.
template <u32 WORDS>
__device__ __forceinline__ void wgmma(u32 (&d)[WORDS], gpu_fragment a, u32 matrix, bool add)
{
    static_assert(WORDS == 4 || WORDS == 48 || WORDS == 56 || WORDS == 72);
    // No swizzle: 128 bytes between the halves of a step, 256 between groups of eight columns.
    u64 descriptor = join_words(matrix + (8 << 16), 16);
    WGMMA_SHAPE(4, 8, "{%4,%5,%6,%7},%8")
    WGMMA_SHAPE(48, 96, "{%48,%49,%50,%51},%52")
    WGMMA_SHAPE(56, 112, "{%56,%57,%58,%59},%60")
    WGMMA_SHAPE(72, 144, "{%72,%73,%74,%75},%76")
}

#endif
