/* AES-CTR. The state between calls holds nothing of the key. */
#include "token/mechanism/secret/keys.h"

#include "common/log.h"
#include "common/secret.h"
#include "token/operation/operation.h"

#include <string.h>

enum { BLOCK = AES_BLOCK_BYTES };

/* Counting in bytes stops here, at 2^63 of them. */
#define ENOUGH_BLOCKS (UINT64_C(1) << 59)

PARAMETER_LAYOUT(layout, CK_AES_CTR_PARAMS, PARAMETER_MEMBER(NUMBER, CK_AES_CTR_PARAMS, ulCounterBits),
                 PARAMETER_MEMBER(BYTES, CK_AES_CTR_PARAMS, cb));

struct ctr {
    uint8_t first[BLOCK];
    uint64_t position, end; /* in the key stream, in bytes */
};

/* The blocks until a counter in the low bits of this one would wrap round, and repeat the key stream. */
static uint64_t blocks_left(const uint8_t block[BLOCK], size_t bits)
{
    uint64_t after_this = 0;
    for (size_t bit = bits; bit-- > 0 && after_this < ENOUGH_BLOCKS;)
        after_this = after_this << 1 | !(block[BLOCK - 1 - bit / 8] >> bit % 8 & 1);
    return after_this < ENOUGH_BLOCKS ? after_this + 1 : ENOUGH_BLOCKS;
}

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    (void)material;
    CK_AES_CTR_PARAMS asked;
    CK_RV rv = mechanism_read_parameter(operation->mechanism, given, &asked, sizeof asked);
    if (rv == CKR_OK && (asked.ulCounterBits == 0 || asked.ulCounterBits > 8 * BLOCK))
        rv = fail(CKR_MECHANISM_PARAM_INVALID, "a counter has 1 to 128 bits, not %lu", asked.ulCounterBits);
    if (rv != CKR_OK || (rv = operation_new_state(operation, sizeof(struct ctr))) != CKR_OK)
        return rv;
    struct ctr *ctr = operation->state;
    memcpy(ctr->first, asked.cb, BLOCK);
    ctr->end = BLOCK * blocks_left(asked.cb, asked.ulCounterBits);
    return CKR_OK;
}

static CK_RV run(const struct scheme_call *call, const struct ctr *ctr)
{
    uint8_t counter[BLOCK];
    uint64_t carry = ctr->position / BLOCK;
    for (size_t i = BLOCK; i-- > 0; carry >>= 8)
        counter[i] = (uint8_t)(carry += ctr->first[i]);

    struct aes_setup setup =
        secret_aes_setup(call->operation, call->material, AES_MODE_CTR, (struct bytes){ counter, BLOCK });
    struct aes aes;
    uint8_t spent[BLOCK] = { 0 };
    CK_RV rv = aes_begin(&aes, &setup);
    if (rv == CKR_OK)
        rv = aes_run(&aes, spent, ctr->position % BLOCK, spent);
    if (rv == CKR_OK)
        rv = aes_run(&aes, call->input.data, call->input.size, call->output.items);
    aes_end(&aes);
    secret_wipe(spent, sizeof spent);
    return rv;
}

static CK_RV step(const struct scheme_call *call)
{
    struct ctr *ctr = call->operation->state;
    if (call->input.size > ctr->end - ctr->position)
        return fail(function_rules[call->operation->function].wrong_length,
                    "the counter would overflow its bits");
    CK_RV rv = output_reserve(call->output, call->input.size);
    if (rv == CKR_OK && call->output.items && (rv = run(call, ctr)) == CKR_OK)
        ctr->position += call->input.size;
    return rv;
}

const struct scheme aes_ctr_scheme = {
    .family = &aes_family, .parameter = &layout, .begin = begin, .update = step, .finish = step
};
