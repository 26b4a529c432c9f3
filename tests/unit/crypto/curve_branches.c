/*
 * Makes and uses a key on each Edwards and Montgomery curve, from bytes that Valgrind takes for undefined, so
 * that it reports any branch or address that depends on them.
 */
#include "crypto/ec/eddsa.h"
#include "crypto/openssl/context.h"

#include <stdio.h>
#include <stdlib.h>

/* This must be reported, or the secret has not been followed to the result. */
__attribute__((noinline)) static void branch_on_purpose(const uint8_t *result)
{
    if (result[0] % 2)
        puts("odd");
}

int main(void)
{
    static const struct eddsa_variant plain;
    static const uint8_t input[ECX_MAX_BYTES] = { 9 };
    uint8_t *volatile undefined = malloc(ECX_MAX_BYTES);
    bool ok = undefined && crypto_context_open() == CKR_OK;

    for (const struct ecx_curve *curve = ecx_curves; ok && curve < ecx_curves + ECX_CURVES; curve++) {
        uint8_t result[2 * ECX_MAX_BYTES];
        struct ecx_key *key = NULL;

        ok = ecx_from_secret(curve, undefined, &key) == CKR_OK &&
             (curve->edwards ? eddsa_sign(key, &plain, input, sizeof input, result)
                             : ecx_agree(key, input, result)) == CKR_OK;
        if (ok)
            branch_on_purpose(result);
        ecx_free(key);
    }
    free(undefined);
    return !ok;
}
