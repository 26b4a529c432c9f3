#include "crypto/rsa/mgf1.h"

#include "common/secret.h"

#include <endian.h>

CK_RV mgf1_apply(const struct digest_algorithm *hash, const uint8_t *seed, size_t seed_size, uint8_t *data,
                 size_t size)
{
    struct digest seeded;
    uint8_t mask[DIGEST_MAX_SIZE];
    CK_RV rv = CKR_OK;

    digest_init(&seeded, hash);
    digest_update(&seeded, seed, seed_size);
    for (uint32_t counter = 0; rv == CKR_OK && size > 0; counter++) {
        struct digest digest;
        uint32_t suffix = htobe32(counter);
        size_t step = size < hash->size ? size : hash->size;

        digest_copy(&digest, &seeded);
        digest_update(&digest, &suffix, sizeof(suffix));
        rv = digest_final(&digest, mask);
        for (size_t i = 0; i < step; i++)
            data[i] ^= mask[i];
        data += step;
        size -= step;
    }
    digest_clear(&seeded);
    secret_wipe(mask, sizeof(mask));
    return rv;
}
