#include "tools/sign/signer.h"

#include "tools/io/output.h"
#include "tools/token/curve.h"
#include "tools/token/key_attributes.h"
#include "tools/token/lattice.h"

#include <openssl/ec.h>
#include <stdlib.h>
#include <string.h>

/* DER adds a sequence's header, and for each integer a header and a sign byte. */
enum { ECDSA_DER_OVERHEAD = 3 + 2 * 3 };

/* An RSA-PSS key needs no options: what it is bound to becomes the default. Returns its mask's hash, or NULL.
 */
static const struct hash *follow_pss_key(struct signer *signer)
{
    EVP_PKEY *key = key_attributes_read_public_key(signer->target, signer->key);
    struct pss_limits limits;

    signer->pss |= key_attributes_pss_limits(key, &limits);
    EVP_PKEY_free(key);
    if (signer->hash == NULL)
        signer->hash = limits.hash;
    if (signer->salt_size == CK_UNAVAILABLE_INFORMATION)
        signer->salt_size = limits.least_salt;
    return limits.mask;
}

static void choose_rsa(struct signer *signer, const struct hash *mask)
{
    const struct hash *hash = signer->hash;

    free(target_attribute(signer->target, signer->key, CKA_MODULUS, &signer->raw_size));
    signer->parameters =
        (CK_RSA_PKCS_PSS_PARAMS){ hash->mechanism, (mask != NULL ? mask : hash)->mgf,
                                  signer->salt_size == CK_UNAVAILABLE_INFORMATION ? hash->size
                                                                                  : signer->salt_size };
    if (signer->pss) {
        signer->mechanism =
            (CK_MECHANISM){ CKM_RSA_PKCS_PSS, &signer->parameters, sizeof(signer->parameters) };
    } else {
        signer->mechanism.mechanism = CKM_RSA_PKCS;
        signer->prefix_size = hash_put_prefix(hash, signer->prefix);
    }
}

static const struct curve *read_curve(const struct signer *signer)
{
    size_t size;
    uint8_t *parameters = target_attribute(signer->target, signer->key, CKA_EC_PARAMS, &size);
    const struct curve *curve = curve_of_key(signer->key_type, parameters, size);

    free(parameters);
    return curve;
}

static const char *choose_ml_dsa(struct signer *signer, const struct lattice *set)
{
    signer->mechanism.mechanism = CKM_ML_DSA;
    signer->signature_room = signer->raw_size = set->signature_size;
    if (set->key_type != CKK_ML_DSA)
        return "ML-KEM keys do not sign";
    return signer->hash != NULL ? "ML-DSA does its own hashing; leave out --hash" : NULL;
}

/* Returns what is wrong, or NULL. */
static const char *choose_scheme(struct signer *signer)
{
    if (signer->pss && signer->key_type != CKK_RSA)
        return "--pss needs an RSA key";

    const struct lattice *set = lattice_of_key(signer->target, signer->key, signer->key_type);
    if (set != NULL)
        return choose_ml_dsa(signer, set);

    const struct curve *curve = signer->key_type != CKK_RSA ? read_curve(signer) : NULL;
    if (curve != NULL && curve->key_type == CKK_EC_MONTGOMERY)
        return "X25519 and X448 keys are only for key agreement";
    signer->signature_room = signer->raw_size = curve != NULL ? 2 * curve_value_size(curve) : 0;
    if (signer->key_type == CKK_EC_EDWARDS) {
        signer->mechanism.mechanism = CKM_EDDSA;
        return signer->hash != NULL ? "EdDSA does its own hashing; leave out --hash" : NULL;
    }
    const struct hash *mask = signer->key_type == CKK_RSA ? follow_pss_key(signer) : NULL;
    if (signer->hash == NULL && (signer->hash = hash_find("sha256")) == NULL)
        return "OpenSSL has no SHA-256";
    if (signer->key_type == CKK_RSA)
        choose_rsa(signer, mask);
    else if (signer->key_type == CKK_EC)
        signer->mechanism.mechanism = CKM_ECDSA;
    signer->signature_room = signer->raw_size + (signer->key_type == CKK_EC ? ECDSA_DER_OVERHEAD : 0);
    return signer->raw_size == 0 || signer->signature_room > ITEM_MAX_SIGNATURE ? "its kind is not supported"
                                                                                : NULL;
}

/* Of the named GPU engines, only CUDA verifies. */
static bool check_engine(const struct signer *signer)
{
    const struct module *module = signer->target->module;
    enum config_engine engine = module->config.engine;
    struct gpuhsm_status status = { .size = sizeof(status) };
    bool needs_gpu = signer->key_type == CKK_RSA &&
                     (engine == CONFIG_ENGINE_CUDA || (engine == CONFIG_ENGINE_OPENCL && !signer->verifies));

    if (!needs_gpu || module->vendor->get_status(GPUHSM_START_GPU, &status) != CKR_OK ||
        status.engine[0] != '\0')
        return true;
    output_error("the engine that GPUHSM_ENGINE names cannot run: %s", status.problem);
    return false;
}

bool signer_open(struct signer *signer)
{
    const struct target *target = signer->target;
    const CK_FUNCTION_LIST *p11 = target->module->p11;

    if (!target_find_one(target, signer->verifies ? CKO_PUBLIC_KEY : CKO_PRIVATE_KEY, &signer->key))
        return false;
    signer->key_type = target_number(target, signer->key, CKA_KEY_TYPE);

    const char *problem = choose_scheme(signer);
    if (problem == NULL && target_flag(target, signer->key, CKA_ALWAYS_AUTHENTICATE))
        problem = "it needs the PIN for each signature (CKA_ALWAYS_AUTHENTICATE)";
    if (problem == NULL) {
        /* Better one refusal now than one for each item. Batches ignore the operation that this leaves. */
        CK_RV rv = (signer->verifies ? p11->C_VerifyInit : p11->C_SignInit)(target->session,
                                                                            &signer->mechanism, signer->key);
        problem = rv != CKR_OK ? module_error(rv) : NULL;
    }
    if (problem != NULL)
        output_error("cannot %s with this key: %s", signer->verifies ? "verify" : "sign", problem);
    return problem == NULL && check_engine(signer);
}

/* What is not strict DER goes to the token as it is, and so a valid raw signature passes too. */
static void ecdsa_from_der(const struct signer *signer, struct item *item)
{
    int half = (int)signer->raw_size / 2;
    const uint8_t *at = item->signature;
    ECDSA_SIG *pair = d2i_ECDSA_SIG(NULL, &at, item->signature_size);
    uint8_t *strict = NULL, raw[ITEM_MAX_SIGNATURE];

    if (pair != NULL && i2d_ECDSA_SIG(pair, &strict) == (int)item->signature_size &&
        memcmp(strict, item->signature, item->signature_size) == 0 &&
        BN_bn2binpad(ECDSA_SIG_get0_r(pair), raw, half) == half &&
        BN_bn2binpad(ECDSA_SIG_get0_s(pair), raw + half, half) == half) {
        item->signature_size = (uint32_t)signer->raw_size;
        memcpy(item->signature, raw, signer->raw_size);
    }
    OPENSSL_free(strict);
    ECDSA_SIG_free(pair);
}

static struct gpuhsm_request make_request(const struct signer *signer, struct item *item,
                                          const uint8_t *input, size_t size)
{
    struct gpuhsm_request request = {
        .mechanism = &signer->mechanism, .key = signer->key, .input = input, .input_size = size
    };

    if (!signer->verifies) {
        request.output = item->signature;
        request.output_size = signer->raw_size;
        return request;
    }
    if (signer->key_type == CKK_EC)
        ecdsa_from_der(signer, item);
    request.signature = item->signature;
    request.signature_size = item->signature_size;
    return request;
}

static void run_requests(const struct signer *signer, struct gpuhsm_request *requests, size_t count)
{
    const struct gpuhsm_functions *vendor = signer->target->module->vendor;
    CK_RV rv = (signer->verifies ? vendor->verify_batch : vendor->sign_batch)(
        signer->target->session, requests, count, sizeof(*requests), 0);

    for (size_t i = 0; rv != CKR_OK && rv != GPUHSM_REQUEST_FAILED && i < count; i++)
        requests[i].status = rv;
}

static void take_result(const struct signer *signer, struct item *item, const struct gpuhsm_request *request)
{
    if (request->status != CKR_OK) {
        item->mismatch =
            request->status == CKR_SIGNATURE_INVALID || request->status == CKR_SIGNATURE_LEN_RANGE;
        item_fail(item, "%s", module_error(request->status));
    } else if (!signer->verifies) {
        size_t size = request->output_size;

        if (signer->key_type == CKK_EC && !signer->raw &&
            (size = curve_signature_to_der(item->signature, size, &(uint8_t *){ item->signature })) == 0)
            item_fail(item, "out of memory");
        item->signature_size = (uint32_t)size;
    }
}

void signer_run(const struct signer *signer, struct items items, struct gpuhsm_request *requests)
{
    size_t count = 0;

    for (size_t i = 0; i < items.count; i++) {
        struct item *item = items_at(items, i);

        if (item->problem == NULL)
            requests[count++] =
                make_request(signer, item, item->input, signer->prefix_size + signer->hash->size);
    }
    run_requests(signer, requests, count);
    for (size_t i = 0; i < items.count; i++) {
        if (items_at(items, i)->problem == NULL)
            take_result(signer, items_at(items, i), requests++);
    }
}

void signer_run_message(const struct signer *signer, struct item *item, const uint8_t *message, size_t size)
{
    struct gpuhsm_request request = make_request(signer, item, message, size);

    run_requests(signer, &request, 1);
    take_result(signer, item, &request);
}
