#include "crypto/hmac.h"

#include "common/secret.h"

#include <string.h>

enum { INNER_PAD = 0x36, OUTER_PAD = 0x5c };

static void start_with_block(struct digest *digest, const struct digest_algorithm *hash, uint8_t *block,
                             uint8_t change)
{
    for (size_t i = 0; i < hash->block_size; i++)
        block[i] ^= change;
    digest_init(digest, hash);
    digest_update(digest, block, hash->block_size);
}

void hmac_init(struct hmac *hmac, const struct digest_algorithm *hash, const void *key, size_t key_size)
{
    uint8_t block[DIGEST_MAX_BLOCK_SIZE] = { 0 };
    CK_RV rv = CKR_OK;

    if (key_size > hash->block_size)
        rv = digest_once(hash, key, key_size, block);
    else if (key_size != 0)
        memcpy(block, key, key_size);
    start_with_block(&hmac->inner, hash, block, INNER_PAD);
    start_with_block(&hmac->outer, hash, block, INNER_PAD ^ OUTER_PAD);
    if (rv != CKR_OK) /* a cleared digest fails at its end */
        hmac_clear(hmac);
    secret_wipe(block, sizeof(block));
    secret_wipe_stack(SECRET_STACK_SHALLOW);
}

void hmac_update(struct hmac *hmac, const void *data, size_t size)
{
    digest_update(&hmac->inner, data, size);
}

CK_RV hmac_final(struct hmac *hmac, uint8_t *out)
{
    CK_RV rv = digest_final(&hmac->inner, out);
    digest_update(&hmac->outer, out, hmac->outer.algorithm->size);
    CK_RV outer_rv = digest_final(&hmac->outer, out);
    return rv == CKR_OK ? outer_rv : rv;
}

void hmac_clear(struct hmac *hmac)
{
    digest_clear(&hmac->inner);
    digest_clear(&hmac->outer);
}
