#include "token/mechanism/ec.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/ec/ecdsa.h"
#include "crypto/kdf.h"
#include "token/limits.h"
#include "token/operation/operation.h"

/* ECDSA */

enum { MAX_RAW_INPUT = 1024 }; /* far above any digest: more is a message that was meant to be hashed */

static CK_RV begin_ecdsa(struct operation *operation, const CK_MECHANISM *given, const void *material)
{
    const struct ec_key *key = material;
    operation->max_input = MAX_RAW_INPUT;
    operation->max_output = 2 * key->curve->size;
    return mechanism_read_parameter(operation->mechanism, given, NULL, 0);
}

static CK_RV finish_ecdsa(const struct job *job)
{
    size_t size = job->operation->max_output;
    if (job->input.size == 0)
        return fail(CKR_DATA_LEN_RANGE, "CKM_ECDSA needs a digest");
    if (job->operation->function == FUNCTION_VERIFY) {
        CK_RV rv = mechanism_check_signature_size(job, size);
        return rv == CKR_OK
                   ? ecdsa_verify(job->material, job->input.data, job->input.size, job->signature.data)
                   : rv;
    }
    uint8_t signature[2 * EC_MAX_BYTES];
    CK_RV rv = ecdsa_sign(job->material, job->input.data, job->input.size, signature);
    return rv == CKR_OK ? output_put(job->output, signature, size) : rv;
}

const struct scheme ecdsa_scheme = { .family = &ec_family, .begin = begin_ecdsa, .finish = finish_ecdsa };

/* ECDH */

/* The hash is NULL for CKD_NULL. */
static CK_RV find_kdf(const CK_ECDH1_DERIVE_PARAMS *asked, const struct digest_algorithm **hash)
{
    static const struct {
        CK_ULONG type;
        const struct digest_algorithm *hash;
    } kdfs[] = { { CKD_NULL, NULL },
                 { CKD_SHA1_KDF, &digest_sha1 },
                 { CKD_SHA224_KDF, &digest_sha224 },
                 { CKD_SHA256_KDF, &digest_sha256 },
                 { CKD_SHA384_KDF, &digest_sha384 },
                 { CKD_SHA512_KDF, &digest_sha512 } };
    if (asked->ulSharedDataLen > 0 &&
        (asked->kdf == CKD_NULL || !asked->pSharedData || asked->ulSharedDataLen > LIMIT_ATTRIBUTE_SIZE))
        return fail(CKR_MECHANISM_PARAM_INVALID,
                    "the shared data is missing, too long, or has no kdf to go into");
    for (size_t i = 0; i < sizeof kdfs / sizeof kdfs[0]; i++) {
        *hash = kdfs[i].hash;
        if (kdfs[i].type == asked->kdf)
            return CKR_OK;
    }
    return fail(CKR_MECHANISM_PARAM_INVALID, "kdf %#lx is neither CKD_NULL nor that of X9.63", asked->kdf);
}

static CK_RV agree(const struct ec_key *key, const CK_ECDH1_DERIVE_PARAMS *asked, uint8_t *shared)
{
    struct ec_key *peer = NULL;
    struct bytes point = { asked->pPublicData, asked->pPublicData ? asked->ulPublicDataLen : 0 };
    CK_RV rv = ec_read_point(key->curve, point, &peer);
    if (rv == CKR_OK)
        rv = ec_key_agree(key, peer, shared);
    ec_key_free(peer);
    return rv == CKR_ATTRIBUTE_VALUE_INVALID ? CKR_MECHANISM_PARAM_INVALID : rv;
}

static CK_RV derive_ecdh(const struct mechanism *mechanism, const CK_MECHANISM *given, const void *material,
                         size_t size, struct buffer *secret)
{
    const struct ec_key *key = material;
    const struct digest_algorithm *hash = NULL;
    size_t width = key->curve->size;
    CK_ECDH1_DERIVE_PARAMS asked;
    CK_RV rv = mechanism_read_parameter(mechanism, given, &asked, sizeof asked);
    if (rv == CKR_OK)
        rv = find_kdf(&asked, &hash);
    if (rv != CKR_OK)
        return rv;
    if (!hash && size > width)
        return fail(CKR_TEMPLATE_INCONSISTENT, "%s gives only %zu bytes without a kdf", key->curve->name,
                    width);

    uint8_t shared[EC_MAX_BYTES];
    size = size ? size : width;
    rv = agree(key, &asked, shared);
    if (rv == CKR_OK && !hash) /* PKCS#11 cuts bytes off the leading end */
        buffer_put(secret, shared + width - size, size);
    else if (rv == CKR_OK && buffer_extend(secret, size))
        kdf_x963(hash, shared, width, asked.pSharedData, asked.ulSharedDataLen,
                 secret->data + secret->size - size, size);
    secret_wipe(shared, sizeof shared);
    return secret->failed ? fail(CKR_HOST_MEMORY, "no memory for a derived secret") : rv;
}

const struct scheme ecdh_scheme = { .family = &ec_family, .derive = derive_ecdh };
