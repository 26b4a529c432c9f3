#include "token/mechanism/lattice/keys.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/der.h"
#include "crypto/lattice/key.h"
#include "crypto/random.h"
#include "token/object/template.h"

static CK_RV find_set(const struct attrs *attrs, const struct lattice_set **set)
{
    CK_ULONG id = attrs_get_ulong(attrs, CKA_PARAMETER_SET, 0);
    if (!attrs_find(attrs, CKA_PARAMETER_SET))
        return fail(CKR_TEMPLATE_INCOMPLETE, "the template lacks CKA_PARAMETER_SET");
    if (!(*set = lattice_set_by_id(attrs_get_ulong(attrs, CKA_KEY_TYPE, 0), id)))
        return fail(CKR_PARAMETER_SET_NOT_SUPPORTED, "there is no parameter set %#lx", id);
    return CKR_OK;
}

/* A private key is made from its seed, unless that is empty. */
static CK_RV read_key(const struct attrs *attrs, const struct lattice_set *set, uint8_t *private_value,
                      struct lattice_key **key)
{
    CK_ATTRIBUTE_TYPE type = attr_bytes(attrs, CKA_SEED).size > 0 ? CKA_SEED : CKA_VALUE;
    bool is_public = attrs_get_ulong(attrs, CKA_CLASS, 0) == CKO_PUBLIC_KEY;
    enum lattice_part part = is_public ? LATTICE_PUBLIC : type == CKA_SEED ? LATTICE_SEED : LATTICE_PRIVATE;
    struct bytes value = attr_bytes(attrs, type);
    if (!attrs_find(attrs, type))
        return fail(CKR_TEMPLATE_INCOMPLETE, "the template lacks both CKA_SEED and CKA_VALUE");
    if (value.size != lattice_part_size(set, part))
        return fail(CKR_ATTRIBUTE_VALUE_INVALID, "%s of this %s key must have %zu bytes, not %zu",
                    rules_name(type), set->name, lattice_part_size(set, part), value.size);
    return lattice_key_new(set, part, value.data, private_value, key);
}

/* RFC 9881, 2 and 4. That of ML-KEM has the same form. */
static CK_RV set_public_key_info(struct attrs *attrs, const struct lattice_key *key)
{
    struct buffer der = { 0 };
    der_put(&der, DER_OID, key->set->oid, sizeof key->set->oid);
    der_enclose(&der, 0, DER_SEQUENCE);
    der_put_bits(&der, key->public_value, key->set->public_size);
    der_enclose(&der, 0, DER_SEQUENCE);
    CK_RV rv = der.failed ? fail(CKR_HOST_MEMORY, "no memory to encode a public key")
                          : template_derive(attrs, CKA_PUBLIC_KEY_INFO, (struct bytes){ der.data, der.size });
    buffer_clear(&der);
    return rv;
}

/* Also fills in the public half of a new pair, unless that is NULL. */
static CK_RV complete(struct attrs *attrs, const struct lattice_set *set, struct attrs *public_half)
{
    struct lattice_key *key = NULL;
    uint8_t *private_value = secret_alloc(set->private_size);
    CK_RV rv = private_value ? read_key(attrs, set, private_value, &key)
                             : fail(CKR_HOST_MEMORY, "no memory for an %s key", set->name);
    if (rv == CKR_OK && key->part == LATTICE_SEED)
        rv = template_derive(attrs, CKA_VALUE, (struct bytes){ private_value, set->private_size });
    if (rv == CKR_OK)
        rv = set_public_key_info(attrs, key);
    if (rv == CKR_OK && public_half && (rv = set_public_key_info(public_half, key)) == CKR_OK)
        rv = template_derive(public_half, CKA_VALUE, (struct bytes){ key->public_value, set->public_size });
    secret_free(private_value);
    lattice_key_free(key);
    return rv;
}

CK_RV lattice_complete(struct attrs *attrs)
{
    const struct lattice_set *set = NULL;
    CK_RV rv = find_set(attrs, &set);
    return rv == CKR_OK ? complete(attrs, set, NULL) : rv;
}

static CK_RV generate_pair(struct attrs *public_key, struct attrs *private_key)
{
    const struct lattice_set *set = NULL;
    uint8_t seed[LATTICE_MAX_SEED];
    CK_RV rv = find_set(public_key, &set);
    if (rv == CKR_OK)
        rv = template_derive(private_key, CKA_PARAMETER_SET, attr_bytes(public_key, CKA_PARAMETER_SET));
    if (rv == CKR_OK)
        rv = random_bytes(seed, set->seed_size);
    if (rv == CKR_OK)
        rv = attrs_set_secret(private_key, CKA_SEED, seed, set->seed_size);
    secret_wipe(seed, sizeof seed);
    return rv == CKR_OK ? complete(private_key, set, public_key) : rv;
}

static CK_RV prepare(struct backend *backend, const struct attrs *attrs, void **material)
{
    (void)backend;
    const struct lattice_set *set = NULL;
    struct lattice_key *key = NULL;
    CK_RV rv = find_set(attrs, &set);
    if (rv == CKR_OK)
        rv = read_key(attrs, set, NULL, &key);
    *material = key;
    return rv;
}

static void release(void *material)
{
    lattice_key_free(material);
}

/* The sizes are those of public keys, in bytes. */
const struct key_family ml_dsa_family = { .type = CKK_ML_DSA,
                                          .min_size = 1312,
                                          .max_size = 2592,
                                          .is_offered = lattice_is_offered,
                                          .prepare = prepare,
                                          .release = release };
const struct key_family ml_kem_family = { .type = CKK_ML_KEM,
                                          .min_size = 800,
                                          .max_size = 1568,
                                          .is_offered = lattice_is_offered,
                                          .prepare = prepare,
                                          .release = release };

const struct scheme ml_dsa_generation_scheme = { .family = &ml_dsa_family, .generate_pair = generate_pair };
const struct scheme ml_kem_generation_scheme = { .family = &ml_kem_family, .generate_pair = generate_pair };
