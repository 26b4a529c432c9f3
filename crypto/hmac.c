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

    if (key_size > hash->block_size)
        digest_once(hash, key, key_size, block);
    else if (key_size != 0)
        memcpy(block, key, key_size);
    start_with_block(&hmac->inner, hash, block, INNER_PAD);
    start_with_block(&hmac->outer, hash, block, INNER_PAD ^ OUTER_PAD);
    secret_wipe(block, sizeof(block));
    secret_wipe_stack(SECRET_STACK_SHALLOW);
}

void hmac_update(struct hmac *hmac, const void *data, size_t size)
{
    digest_update(&hmac->inner, data, size);
}

void hmac_final(struct hmac *hmac, uint8_t *out)
{
    digest_final(&hmac->inner, out);
    digest_update(&hmac->outer, out, hmac->outer.algorithm->size);
    digest_final(&hmac->outer, out);
}
