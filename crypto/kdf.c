#include "crypto/kdf.h"

#include "common/secret.h"

#include <endian.h>
#include <string.h>

void kdf_x963(const struct digest_algorithm *hash, const uint8_t *secret, size_t secret_size,
              const uint8_t *shared, size_t shared_size, uint8_t *out, size_t size)
{
    uint8_t block[DIGEST_MAX_SIZE];
    for (size_t done = 0; done < size; done += hash->size) {
        uint32_t counter = htobe32((uint32_t)(done / hash->size + 1));
        struct digest digest;
        digest_init(&digest, hash);
        digest_update(&digest, secret, secret_size);
        digest_update(&digest, &counter, sizeof counter);
        if (shared_size > 0)
            digest_update(&digest, shared, shared_size);
        digest_final(&digest, block);
        memcpy(out + done, block, size - done < hash->size ? size - done : hash->size);
    }
    secret_wipe(block, sizeof block);
}
