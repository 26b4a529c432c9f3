#include "crypto/lattice/key.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/digest.h"
#include "crypto/openssl/context.h"

#include <openssl/core_names.h>
#include <openssl/obj_mac.h>
#include <openssl/params.h>
#include <string.h>

/* clang-format off */
#define DIRECT(kind, set) &(struct direct_algorithm){ .operation = OSSL_OP_##kind, .name = (set) }
#define NIST_ALGORITHMS 0x60, 0x86, 0x48, 0x01, 0x65, 0x03, 0x04
#define ML_DSA(n, arc, ...) { "ML-DSA-" #n, CKK_ML_DSA, CKP_ML_DSA_##n, { NIST_ALGORITHMS, 3, arc }, 32, __VA_ARGS__, \
                              DIRECT(KEYMGMT, "ML-DSA-" #n), DIRECT(SIGNATURE, "ML-DSA-" #n) }
#define ML_KEM(n, arc, ...) { "ML-KEM-" #n, CKK_ML_KEM, CKP_ML_KEM_##n, { NIST_ALGORITHMS, 4, arc }, 64, __VA_ARGS__, \
                              DIRECT(KEYMGMT, "ML-KEM-" #n), DIRECT(KEM, "ML-KEM-" #n) }

/* FIPS 204, table 2, and FIPS 203, table 3. */
static const struct lattice_set sets[] = {
    ML_DSA(44,   17, 2560, 1312, 2420),
    ML_DSA(65,   18, 4032, 1952, 3309),
    ML_DSA(87,   19, 4896, 2592, 4627),
    ML_KEM(512,  1,  1632, 800,  768),
    ML_KEM(768,  2,  2400, 1184, 1088),
    ML_KEM(1024, 3,  3168, 1568, 1568),
};
/* clang-format on */

enum { SET_COUNT = sizeof sets / sizeof sets[0] };

#define KEYS(set, name, ID) OSSL_FUNC_keymgmt_##name(direct_function((set)->keys, OSSL_FUNC_KEYMGMT_##ID))

const struct lattice_set *lattice_set_by_id(CK_KEY_TYPE type, CK_ULONG id)
{
    for (size_t i = 0; i < SET_COUNT; i++)
        if (sets[i].type == type && sets[i].id == id)
            return &sets[i];
    return NULL;
}

const struct lattice_set *lattice_set_by_oid(const uint8_t *oid, size_t size)
{
    for (size_t i = 0; size == LATTICE_OID_SIZE && i < SET_COUNT; i++)
        if (memcmp(sets[i].oid, oid, size) == 0)
            return &sets[i];
    return NULL;
}

bool lattice_is_offered(CK_KEY_TYPE type)
{
    for (size_t i = 0; i < SET_COUNT; i++)
        if (sets[i].type == type && !KEYS(&sets[i], new, NEW))
            return false;
    return true;
}

CK_RV lattice_check_hashes(const struct lattice_set *set)
{
    CK_RV rv = direct_check_hash(NID_shake256, set->name);
    return rv == CKR_OK && set->type == CKK_ML_KEM ? direct_check_hash(NID_sha3_512, set->name) : rv;
}

size_t lattice_part_size(const struct lattice_set *set, enum lattice_part part)
{
    return part == LATTICE_SEED      ? set->seed_size
           : part == LATTICE_PRIVATE ? set->private_size
                                     : set->public_size;
}

static OSSL_PARAM describe_part(const struct lattice_set *set, enum lattice_part part, const uint8_t *value)
{
    static const char *const names[] = { [LATTICE_SEED] = "seed",
                                         [LATTICE_PRIVATE] = OSSL_PKEY_PARAM_PRIV_KEY,
                                         [LATTICE_PUBLIC] = OSSL_PKEY_PARAM_PUB_KEY };
    return OSSL_PARAM_construct_octet_string(names[part], (void *)value, lattice_part_size(set, part));
}

static void *openssl_key_new(const struct lattice_set *set, enum lattice_part part, const uint8_t *value)
{
    OSSL_PARAM given[] = { describe_part(set, part, value), OSSL_PARAM_END };
    int selection = part == LATTICE_PUBLIC ? OSSL_KEYMGMT_SELECT_PUBLIC_KEY : OSSL_KEYMGMT_SELECT_KEYPAIR;
    void *openssl = KEYS(set, new, NEW)(direct_provider_context());
    if (!openssl || KEYS(set, import, IMPORT)(openssl, selection, given))
        return openssl;
    KEYS(set, free, FREE)(openssl);
    return NULL;
}

void *lattice_key_open(const struct lattice_key *key)
{
    return openssl_key_new(key->set, key->part, key->source);
}

void lattice_key_close(const struct lattice_key *key, void *opened)
{
    if (opened)
        KEYS(key->set, free, FREE)(opened);
    secret_wipe_stack(SECRET_STACK_DEEP);
}

static bool read_part(const struct lattice_set *set, void *opened, enum lattice_part part, uint8_t *value)
{
    OSSL_PARAM wanted[] = { describe_part(set, part, value), OSSL_PARAM_END };
    return KEYS(set, get_params, GET_PARAMS)(opened, wanted) && wanted->return_size == wanted->data_size;
}

static bool expand(struct lattice_key *key, uint8_t *private_value)
{
    void *opened = lattice_key_open(key);
    bool done = opened && read_part(key->set, opened, LATTICE_PUBLIC, key->public_value) &&
                (!private_value || read_part(key->set, opened, LATTICE_PRIVATE, private_value));
    lattice_key_close(key, opened);
    return done;
}

CK_RV lattice_key_new(const struct lattice_set *set, enum lattice_part part, const uint8_t *value,
                      uint8_t *private_value, struct lattice_key **made)
{
    bool is_public = part == LATTICE_PUBLIC;
    size_t size = lattice_part_size(set, part);
    if (!lattice_is_offered(set->type))
        return fail(CKR_PARAMETER_SET_NOT_SUPPORTED,
                    "%s needs OpenSSL 3.5 or later, and the token runs on %s", set->name,
                    OpenSSL_version(OPENSSL_VERSION_STRING));
    CK_RV rv = is_public ? CKR_OK : lattice_check_hashes(set);
    if (rv != CKR_OK)
        return rv;
    struct lattice_key *key = secret_alloc(sizeof *key + (is_public ? 0 : size));
    if (!key)
        return fail(CKR_HOST_MEMORY, "no memory for an %s key", set->name);
    key->set = set;
    key->part = part;
    memcpy(is_public ? key->public_value : key->source, value, size);

    crypto_context_enter();
    if (is_public || expand(key, private_value))
        key->openssl = openssl_key_new(set, LATTICE_PUBLIC, key->public_value);
    crypto_context_leave();
    if (!key->openssl)
        rv = fail(crypto_context_failure(CKR_ATTRIBUTE_VALUE_INVALID),
                  "OpenSSL does not take this for an %s key", set->name);
    else if (set->type == CKK_ML_DSA)
        rv = digest_once(&digest_shake256, key->public_value, set->public_size, key->public_hash);
    if (rv == CKR_OK)
        *made = key;
    else
        lattice_key_free(key);
    return rv;
}

void lattice_key_free(struct lattice_key *key)
{
    if (key && key->openssl)
        KEYS(key->set, free, FREE)(key->openssl);
    secret_free(key);
}
