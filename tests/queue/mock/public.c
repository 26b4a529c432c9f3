/* What the kernel of public operations does, as the host sees it. */
#include "tests/queue/mock/internal.h"

#include <openssl/bn.h>
#include <stdatomic.h>
#include <stdlib.h>

struct public_view {
    const struct work *work;
    size_t count, words, key_words;
    const uint32_t *key_numbers, *inputs;
    uint32_t *results;
    _Atomic uint64_t *receipts;
    const struct public_factors *factors;
};

static bool flips_at(const struct public_view *view, size_t index, enum mock_site site)
{
    return view->work->flips && view->work->site == site && index == view->count - 1;
}

static uint64_t weigh(const uint32_t *words, const uint32_t *factors, size_t count)
{
    uint64_t sum = 0;
    while (count--)
        sum += (uint64_t)words[count] * factors[count];
    return sum;
}

/* In place. The real kernel would give noise for a wrong R^2, so this leaves the block alone. */
static void raise_block(uint32_t size, const uint32_t *key, uint32_t *block)
{
    const size_t words = gpu_block_words(size);
    const int bytes = 4 * (int)words,
              radix_bits = (int)(public_limbs(size) * sdpf_limb_bits(public_limbs(size)));
    BN_CTX *context = BN_CTX_new();
    BIGNUM *n = BN_lebin2bn((const uint8_t *)key, bytes, NULL), *x = BN_bin2bn((uint8_t *)block, bytes, NULL);
    BIGNUM *square = BN_lebin2bn((const uint8_t *)(key + words), bytes, NULL), *power = BN_new();
    BIGNUM *e = BN_lebin2bn((const uint8_t *)(key + 2 * words), 8, NULL);
    if (!context || !n || !x || !square || !power || !e || !BN_set_bit(power, 2 * radix_bits))
        abort();
    if (BN_is_odd(n) && BN_mod(power, power, n, context) && BN_cmp(power, square) == 0 &&
        BN_mod_exp(x, x, e, n, context))
        BN_bn2binpad(x, (uint8_t *)block, bytes);
    BN_free(e);
    BN_free(power);
    BN_free(square);
    BN_free(x);
    BN_free(n);
    BN_CTX_free(context);
}

static bool answer(const struct public_view *view, size_t index)
{
    const size_t words = view->words, key_words = view->key_words;
    uint32_t number, key[2 * GPU_MAX_BLOCK_WORDS + PUBLIC_EXPONENT_WORDS], block[GPU_MAX_BLOCK_WORDS];
    bus_copy(&number, &view->key_numbers[index], sizeof number);
    const void *host_key =
        reach(view->work, view->work->public_launch.keys + 4 * key_words * number, 4 * key_words, NULL);
    if (!host_key)
        return false;
    bus_copy(key, host_key, 4 * key_words);
    bus_copy(block, view->inputs + index * words, 4 * words);
    block[words - 1] ^= flips_at(view, index, MOCK_INPUT);
    /* The worst that can happen to a key: 65537 becomes 1, and the result is the input. */
    key[2 * words] ^= (uint32_t)flips_at(view, index, MOCK_SLOT_NUMBER) << 16;

    const uint64_t terms =
        weigh(key, view->factors->key, key_words) + weigh(block, view->factors->input, words);
    raise_block(view->work->function->size_class, key, block);
    block[words - 1] ^= flips_at(view, index, MOCK_BEHIND_THE_CHECK);
    const uint64_t second = (terms + weigh(block, view->factors->result, words)) | 1;
    block[words - 1] ^= flips_at(view, index, MOCK_ARITHMETIC);
    const uint64_t first = (terms + weigh(block, view->factors->result, words)) | 1;

    block[words - 1] ^= flips_at(view, index, MOCK_RESULT);
    bus_copy(view->results + index * words, block, 4 * words);
    view->receipts[PUBLIC_TWINS * index] = first ^ (uint64_t)flips_at(view, index, MOCK_RECEIPT) << 17;
    if (!flips_at(view, index, MOCK_RECEIPT_LOST))
        view->receipts[PUBLIC_TWINS * index + 1] = second;
    return true;
}

bool run_public(const struct work *work)
{
    const struct public_launch *launch = &work->public_launch;
    const uint32_t size = work->function->size_class;
    const size_t count = launch->count, words = gpu_block_words(size);
    struct public_view view = { work, count, words, .key_words = public_key_words(size) };
    bool ok = (view.key_numbers = reach(work, launch->key_numbers, 4 * count, NULL)) &&
              (view.inputs = reach(work, launch->inputs, 4 * count * words, NULL)) &&
              (view.results = reach(work, launch->results, 4 * count * words, NULL)) &&
              (view.receipts = reach(work, launch->receipts, 8 * count * PUBLIC_TWINS, NULL)) &&
              (view.factors = reach(work, launch->factors, sizeof *view.factors, NULL));
    for (size_t i = count; ok && i--;)
        ok = answer(&view, i);
    return ok;
}

bool fits_public(const struct work *work, uint32_t blocks, uint32_t threads, uint32_t shared_bytes)
{
    const struct public_launch *launch = &work->public_launch;
    const uint32_t size = work->function->size_class;
    return blocks == PUBLIC_TWINS * ((launch->count + public_requests(size) - 1) / public_requests(size)) &&
           threads == PUBLIC_THREADS && shared_bytes >= public_shared_bytes(size) &&
           (launch->keys | launch->inputs | launch->results | launch->factors) % 16 == 0;
}
