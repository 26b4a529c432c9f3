// The end of a private operation: recombination, the check with the public exponent, and the answer.
#ifndef GPU_KERNELS_RNS_FINISH_CUH
#define GPU_KERNELS_RNS_FINISH_CUH

#include "gpu/kernels/rns/blind.cuh"

// The tile holds a = s / q mod p and b = s / p mod q, so s = q a + p b mod n. Leaves the words of s in each
// request's first number and its block, read afresh, in the second. Returns false in some thread of a request
// whose s is out of range.
template <u32 SIZE>
DEVICE bool recombine(const NarrowTile<SIZE> &tile, const Converter<SIZE> &converter)
{
    constexpr u32 K = narrow_channels(SIZE), WORDS = gpu_block_words(SIZE);
    const gpu_conversion &to_words = tile.launch.tables->to_words;
    auto &room = converter.room;

    const gpu_pair *x = tile.value.of;
    const Halves lift = tile.constant(&narrow_lane::lift);
    u32 *digits = room.inputs[tile.number];
    digits[tile.channel] = residue_reduce(u64(x[0].m) * lift.of[0].m + u64(x[1].m) * lift.of[1].m, tile.c.m);
    digits[K + tile.channel] =
        residue_reduce(u64(x[0].n) * lift.of[0].n + u64(x[1].n) * lift.of[1].n, tile.c.n);
    converter.template map<2 * K, WORDS + 2>(to_words);

    for (u32 i = tile.channel; i <= WORDS; i += K) {
        room.outputs[tile.number][i] = converter.corrected(to_words, tile.number, i, WORDS + 1);
        room.moduli[tile.number / 2][i] = tile.key().modulus[i];
    }
    __syncthreads();
    converter.store_blocks(read_host_words<SIZE>(tile.launch));
    return tile.channel != 0 ||
           bigint::reduce_columns<WORDS>(digits, room.outputs[tile.number], room.moduli[tile.number / 2],
                                         tile.key().modulus_bits, tile.key().reciprocal);
}

// Whether, as far as this channel can tell, s^e = c modulo both primes. It starts from the words that will
// leave, and shares no intermediate value with the computation of s.
//
// z = (c + (p - 1) s^e + p) / M is then t p with 0 < t < 2^7, so z / p is t in every channel. The converse
// holds because z and t p are both below M. Adding p keeps a key or a state of all zeros from passing.
template <u32 SIZE>
DEVICE bool check(NarrowTile<SIZE> &tile, const Converter<SIZE> &converter)
{
    const Halves &numbers = tile.parked(PARKED_INPUTS) = converter.from_words();
    tile.value = both(numbers.of[0]);
    tile.multiply(tile.unit());
    tile.multiply(tile.constant(&narrow_lane::cube));
    raise_to_public(tile, 0);

    tile.multiply(tile.constant(&narrow_lane::minus_one));
    const Halves minus_one = tile.constant(&narrow_lane::minus_one), one = tile.unit();
    for (u32 h = 0; h < 2; h++) {
        tile.value.of[h].m += numbers.of[1].m + minus_one.of[h].m + one.of[h].m;
        tile.value.of[h].n += numbers.of[1].n + minus_one.of[h].n + one.of[h].n;
    }
    tile.multiply(tile.unit());

    auto &quotients = tile.shared().digits[0];
    u32 t[2], wrong = 0;
    for (u32 h = 0; h < 2; h++) {
        t[h] = residue_multiply_fully(tile.value.of[h].m, tile.key_lane(h).inverse, tile.c.m);
        quotients[tile.number + h][tile.channel] = t[h];
    }
    __syncthreads();
    for (u32 h = 0; h < 2; h++)
        wrong |= (t[h] ^ quotients[tile.number + h][0]) | (t[h] - 1) >> 7;
    return wrong == 0;
}

// One warp writes one request's result, or zeros, and then its receipt.
template <u32 SIZE>
DEVICE void answer(const NarrowTile<SIZE> &tile, const Converter<SIZE> &converter, u32 place, u32 serial)
{
    constexpr u32 WORDS = gpu_block_words(SIZE);
    u32 objections = 0;
    for (u32 warp = 0; warp < tile.WARPS; warp++)
        objections |= tile.shared().verdicts[warp] & 0x11111111U << place;
    const u32 passed = bigint::mask_of_zero(objections), request = request_at(tile.launch, place);

    u64 receipt = 0;
    for (u32 i = tile.lane; i < WORDS; i += 32) {
        u32 result = swap_bytes(converter.room.inputs[2 * place][WORDS - 1 - i]) & passed;
        u32 input = swap_bytes(converter.room.inputs[2 * place + 1][WORDS - 1 - i]);
        receipt +=
            gpu_receipt_term(GPU_TERM_RESULT + i, result) + gpu_receipt_term(GPU_TERM_INPUT + i, input);
        tile.launch.blocks[request * WORDS + i] = result;
    }
    for (int distance = 16; distance; distance /= 2)
        receipt += __shfl_xor_sync(WHOLE_WARP, receipt, distance);
    receipt += gpu_receipt_term(GPU_TERM_SERIAL, serial);
    __syncwarp();
    __threadfence_system(); // after the barrier, so that it covers every lane's words
    if (tile.lane == 0)
        static_cast<volatile u64 *>(tile.launch.receipts)[request] =
            passed ? receipt | 1 : u64(GPU_RECEIPT_FAILED);
}

// The tile holds x^(d-1), in Montgomery form, for the x that blind() made along with the parked unblinder.
template <u32 SIZE>
DEVICE void finish(NarrowTile<SIZE> &tile)
{
    const Converter<SIZE> converter{ tile };
    tile.multiply(tile.parked(PARKED_UNBLINDER));
    bool in_range = recombine(tile, converter);
    bool congruent = check(tile, converter);

    tile.shared().verdicts[tile.warp] = __ballot_sync(WHOLE_WARP, !(in_range && congruent));
    __syncthreads();
    if (tile.warp < NARROW_REQUESTS && tile.has_request(tile.warp))
        answer(tile, converter, tile.warp, __shfl_sync(WHOLE_WARP, tile.key().serial, int(tile.warp)));
    wipe_shared_memory(narrow_shared_bytes(SIZE, tile.launch.window), tile.THREADS);
}

#endif
