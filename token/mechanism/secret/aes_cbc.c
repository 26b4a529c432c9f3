/*
 * AES-CBC, bare and with the padding of PKCS#7, and ECB, which is the same without an IV. The state between
 * calls holds nothing of the key.
 */
#include "token/mechanism/secret/keys.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/ct.h"
#include "token/operation/operation.h"

#include <string.h>

enum { BLOCK = AES_BLOCK_BYTES };

PARAMETER_SINGLE(layout, BYTES, uint8_t[BLOCK]);

struct cbc {
    uint8_t iv[BLOCK];   /* for the next block */
    uint8_t held[BLOCK]; /* input that has given no output yet */
    size_t held_size;
};

static bool encrypts(const struct scheme_call *call)
{
    return call->operation->function == FUNCTION_ENCRYPT;
}

/* The text of a call is what was held, and then its input. */
static size_t text_size(const struct scheme_call *call)
{
    return ((const struct cbc *)call->operation->state)->held_size + call->input.size;
}

/* out may overlap the input. */
static void copy_text(const struct scheme_call *call, size_t start, size_t size, uint8_t *out)
{
    const struct cbc *cbc = call->operation->state;
    size_t held = start < cbc->held_size ? cbc->held_size - start : 0;
    held = held < size ? held : size;
    if (size > held)
        memmove(out + held, call->input.data + (start + held - cbc->held_size), size - held);
    if (held > 0)
        memcpy(out, cbc->held + start, held);
}

static CK_RV run_in_place(const struct scheme_call *call, const uint8_t *iv, uint8_t *blocks, size_t size)
{
    bool chains = call->operation->mechanism->scheme != &aes_ecb_scheme;
    struct aes_setup setup =
        secret_aes_setup(call->operation, call->material, chains ? AES_MODE_CBC : AES_MODE_ECB,
                         chains ? (struct bytes){ iv, BLOCK } : (struct bytes){ 0 });
    return aes_once(&setup, blocks, size, blocks);
}

/* Puts the first size bytes of the text through the cipher, and holds the rest, which is a block at most. */
static CK_RV consume(const struct scheme_call *call, size_t size)
{
    struct cbc *cbc = call->operation->state;
    struct cbc next = { .held_size = text_size(call) - size };
    uint8_t *out = call->output.items;
    CK_RV rv = CKR_OK;
    copy_text(call, size, next.held_size, next.held);
    memcpy(next.iv, cbc->iv, BLOCK);
    if (size > 0) {
        copy_text(call, 0, size, out);
        memcpy(next.iv, out + size - BLOCK, BLOCK);
        if ((rv = run_in_place(call, cbc->iv, out, size)) != CKR_OK)
            secret_wipe(out, size); /* it may be a key that was to be wrapped */
        if (encrypts(call))
            memcpy(next.iv, out + size - BLOCK, BLOCK);
    }
    *cbc = next;
    secret_wipe(&next, sizeof next);
    return rv;
}

static CK_RV give_blocks(const struct scheme_call *call, size_t size)
{
    CK_RV rv = output_reserve(call->output, size);
    return rv == CKR_OK && call->output.items ? consume(call, size) : rv;
}

static CK_RV check_whole_blocks(const struct scheme_call *call, size_t at_least)
{
    if (text_size(call) % BLOCK != 0 || text_size(call) < at_least)
        return fail(function_rules[call->operation->function].wrong_length,
                    "%s needs whole blocks of %d bytes", call->operation->mechanism->name, BLOCK);
    return CKR_OK;
}

static CK_RV begin(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    (void)material;
    CK_RV rv = operation_new_state(operation, sizeof(struct cbc));
    if (rv != CKR_OK)
        return rv;
    return mechanism_read_parameter(operation->mechanism, given, ((struct cbc *)operation->state)->iv,
                                    operation->mechanism->scheme->parameter ? BLOCK : 0);
}

static CK_RV update(const struct scheme_call *call)
{
    return give_blocks(call, text_size(call) / BLOCK * BLOCK);
}

static CK_RV finish(const struct scheme_call *call)
{
    CK_RV rv = check_whole_blocks(call, 0);
    return rv == CKR_OK ? update(call) : rv;
}

const struct scheme aes_ecb_scheme = {
    .family = &aes_family, .begin = begin, .update = update, .finish = finish
};

const struct scheme aes_cbc_scheme = { .family = &aes_family,
                                       .parameter = &layout,
                                       .begin = begin,
                                       .update = update,
                                       .finish = finish,
                                       .wrap_unit = BLOCK };

/* Decryption holds a whole block back, since it may be the one with the padding. */
static CK_RV update_padded(const struct scheme_call *call)
{
    size_t size = text_size(call);
    return encrypts(call) || size == 0 ? update(call) : give_blocks(call, (size - 1) / BLOCK * BLOCK);
}

static CK_RV encrypt_last(const struct scheme_call *call)
{
    struct cbc *cbc = call->operation->state;
    size_t whole = text_size(call) / BLOCK * BLOCK;
    CK_RV rv = output_reserve(call->output, whole + BLOCK);
    if (rv != CKR_OK || !call->output.items || (rv = consume(call, whole)) != CKR_OK)
        return rv;
    memset(cbc->held + cbc->held_size, (int)(BLOCK - cbc->held_size), BLOCK - cbc->held_size);
    if ((rv = run_in_place(call, cbc->iv, cbc->held, BLOCK)) == CKR_OK)
        memcpy((uint8_t *)call->output.items + whole, cbc->held, BLOCK);
    return rv;
}

/* The length of the padding, or 0 if it is wrong. Secret: the block, all of which is read in the same way. */
static size_t padding_size(const uint8_t block[BLOCK])
{
    size_t size = block[BLOCK - 1];
    size_t good = ct_mask_less(size, BLOCK + 1);
    for (size_t i = 0; i < BLOCK; i++)
        good &= ~ct_mask_less(i, size) | ct_mask_equal(block[BLOCK - 1 - i], size);
    return size & good;
}

/* The last block goes first: it tells the exact size, and bad padding then leaves the output untouched. */
static CK_RV decrypt_last(const struct scheme_call *call, uint8_t last[BLOCK])
{
    const struct cbc *cbc = call->operation->state;
    size_t before = text_size(call) - BLOCK;
    uint8_t iv[BLOCK];
    memcpy(iv, cbc->iv, BLOCK);
    if (before > 0)
        copy_text(call, before - BLOCK, BLOCK, iv);
    copy_text(call, before, BLOCK, last);
    CK_RV rv = run_in_place(call, iv, last, BLOCK);
    if (rv != CKR_OK)
        return rv;
    size_t padding = padding_size(last);
    if (padding == 0)
        return fail(CKR_ENCRYPTED_DATA_INVALID, "the padding is wrong");
    if ((rv = output_reserve(call->output, before + BLOCK - padding)) == CKR_OK &&
        (rv = consume(call, before)) == CKR_OK)
        memcpy((uint8_t *)call->output.items + before, last, BLOCK - padding);
    return rv;
}

static CK_RV finish_padded(const struct scheme_call *call)
{
    if (encrypts(call))
        return encrypt_last(call);
    CK_RV rv = check_whole_blocks(call, BLOCK);
    if (rv != CKR_OK)
        return rv;
    if (!call->output.items)
        return output_reserve(call->output, text_size(call));
    uint8_t last[BLOCK];
    rv = decrypt_last(call, last);
    secret_wipe(last, sizeof last);
    return rv;
}

const struct scheme aes_cbc_pad_scheme = { .family = &aes_family,
                                           .parameter = &layout,
                                           .begin = begin,
                                           .update = update_padded,
                                           .finish = finish_padded };
