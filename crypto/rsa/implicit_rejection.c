/* Every detail is fixed by the draft:
 * two holders of a key who differ in one give away which padding is bad. */
#include "crypto/rsa/implicit_rejection.h"

#include "common/secret.h"
#include "crypto/ct.h"
#include "crypto/hmac.h"
#include "crypto/rsa/internal.h"
#include "crypto/rsa/pkcs1.h"

#include <endian.h>
#include <string.h>

enum { LENGTH_CANDIDATES = 128 };

/* The draft's IRPRF: HMAC over a counter, the label and the output's length in bits, 16 bits each. */
static void expand(const struct hmac *keyed, const char *label, uint8_t *out, size_t size)
{
    uint16_t bits = htobe16((uint16_t)(8 * size));
    uint8_t piece[SHA256_DIGEST_LENGTH];

    for (size_t done = 0; done < size; done += sizeof(piece)) {
        struct hmac hmac = *keyed;
        uint16_t counter = htobe16((uint16_t)(done / sizeof(piece)));

        hmac_update(&hmac, &counter, sizeof(counter));
        hmac_update(&hmac, label, strlen(label));
        hmac_update(&hmac, &bits, sizeof(bits));
        hmac_final(&hmac, piece);
        memcpy(out + done, piece, size - done < sizeof(piece) ? size - done : sizeof(piece));
    }
    secret_wipe(piece, sizeof(piece));
}

/* The last candidate that is no more than longest, once cut to the bits of longest + 1.
 * Secret: all of them. */
static size_t pick_length(const struct hmac *keyed, size_t longest)
{
    uint8_t candidates[2 * LENGTH_CANDIDATES];
    size_t mask = 1;
    size_t length = 0;

    while (mask < longest + 1)
        mask = 2 * mask + 1;
    expand(keyed, "length", candidates, sizeof(candidates));
    for (size_t i = 0; i < sizeof(candidates); i += 2) {
        size_t candidate = ((size_t)candidates[i] << 8 | candidates[i + 1]) & mask;

        length = ct_select(ct_mask_less(longest, candidate), length, candidate);
    }
    secret_wipe(candidates, sizeof(candidates));
    return length;
}

size_t implicit_rejection_derive(const struct rsa_key *key, const uint8_t *ciphertext, uint8_t *block)
{
    uint8_t derivation_key[SHA256_DIGEST_LENGTH];
    struct hmac hmac;

    hmac_init(&hmac, &digest_sha256, key->d_digest, sizeof(key->d_digest));
    hmac_update(&hmac, ciphertext, key->size);
    hmac_final(&hmac, derivation_key);

    hmac_init(&hmac, &digest_sha256, derivation_key, sizeof(derivation_key));
    expand(&hmac, "message", block, key->size);
    size_t length = pick_length(&hmac, key->size - PKCS1_OVERHEAD);

    secret_wipe(derivation_key, sizeof(derivation_key));
    secret_wipe(&hmac, sizeof(hmac));
    return length;
}
