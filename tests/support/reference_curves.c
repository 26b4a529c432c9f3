#include "tests/support/reference_curves.h"

#include "tests/support/secrets.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/x509.h>

#define DER(text)                                                                                            \
    {                                                                                                        \
        (CK_BYTE *)(text), sizeof(text) - 1                                                                  \
    }

enum { AMPLE = 256 };

#define PRIME CKK_EC, CKM_EC_KEY_PAIR_GEN, CKM_ECDSA
#define EDWARDS CKK_EC_EDWARDS, CKM_EC_EDWARDS_KEY_PAIR_GEN, CKM_EDDSA
#define MONTGOMERY CKK_EC_MONTGOMERY, CKM_EC_MONTGOMERY_KEY_PAIR_GEN, 0

const struct curve curves[CURVE_COUNT] = {
    { "prime256v1", 32, DER("\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"), PRIME },
    { "secp384r1", 48, DER("\x06\x05\x2b\x81\x04\x00\x22"), PRIME },
    { "secp521r1", 66, DER("\x06\x05\x2b\x81\x04\x00\x23"), PRIME },
    { "secp224r1", 28, DER("\x06\x05\x2b\x81\x04\x00\x21"), PRIME },
    { "secp256k1", 32, DER("\x06\x05\x2b\x81\x04\x00\x0a"), PRIME },
    { "brainpoolP256r1", 32, DER("\x06\x09\x2b\x24\x03\x03\x02\x08\x01\x01\x07"), PRIME },
    { "ED25519", 32, DER("\x06\x03\x2b\x65\x70"), EDWARDS },
    { "ED448", 57, DER("\x06\x03\x2b\x65\x71"), EDWARDS },
    { "X25519", 32, DER("\x06\x03\x2b\x65\x6e"), MONTGOMERY },
    { "X448", 56, DER("\x06\x03\x2b\x65\x6f"), MONTGOMERY },
};

const struct curve *curve_named(const char *name)
{
    struct curve *curve = test_alloc(sizeof *curve);
    EC_GROUP *group = EC_GROUP_new_by_curve_name(OBJ_sn2nid(name));
    CHECK(group);
    *curve =
        (struct curve){ name, ((size_t)EC_GROUP_order_bits(group) + 7) / 8, bytes_filled(AMPLE, 0), PRIME };
    curve->parameters.size = (CK_ULONG)i2d_ECPKParameters(group, &(CK_BYTE *){ curve->parameters.data });
    EC_GROUP_free(group);
    return curve;
}

static struct bytes octets_of(EVP_PKEY *pkey, const char *name)
{
    struct bytes value = bytes_filled(AMPLE, 0);
    CHECK(EVP_PKEY_get_octet_string_param(pkey, name, value.data, AMPLE, &value.size));
    return value;
}

static struct curve_key adopt(const struct curve *curve, EVP_PKEY *pkey)
{
    return (struct curve_key){ curve, ref_keep(pkey), .point = octets_of(pkey, OSSL_PKEY_PARAM_PUB_KEY) };
}

struct curve_key curve_key_new(const struct curve *curve)
{
    struct curve_key key = adopt(curve, curve->type != CKK_EC ? EVP_PKEY_Q_keygen(NULL, NULL, curve->name)
                                                              : EVP_EC_gen(curve->name));
    if (curve->type != CKK_EC) {
        key.value = octets_of(key.pkey, OSSL_PKEY_PARAM_PRIV_KEY);
    } else {
        BIGNUM *scalar = ref_number(TEXT(""));
        CHECK(EVP_PKEY_get_bn_param(key.pkey, OSSL_PKEY_PARAM_PRIV_KEY, &scalar));
        key.value = bytes_widened(ref_bytes(scalar), curve->size);
    }
    return key;
}

struct curve_key curve_key_of_object(const struct curve *curve, CK_SESSION_HANDLE session,
                                     CK_OBJECT_HANDLE object)
{
    struct bytes info = client_get(session, object, CKA_PUBLIC_KEY_INFO);
    return adopt(curve, d2i_PUBKEY(NULL, &(const CK_BYTE *){ info.data }, (long)info.size));
}

struct bytes der_octets(struct bytes contents)
{
    struct bytes head = contents.size < 128 ? TEXT("\x04") : TEXT("\x04\x81");
    return bytes_join(bytes_join(head, bytes_filled(1, (CK_BYTE)contents.size)), contents);
}

static struct attrs key_attrs(const struct curve *curve, CK_OBJECT_CLASS class, CK_ATTRIBUTE value)
{
    return attrs_with(ATTRS(A_ULONG(CKA_CLASS, class), A_ULONG(CKA_KEY_TYPE, curve->type),
                            A_BYTES(CKA_EC_PARAMS, curve->parameters)),
                      ATTRS(value));
}

struct attrs curve_private_attrs(struct curve_key key, struct attrs more)
{
    return attrs_with(key_attrs(key.curve, CKO_PRIVATE_KEY, A_BYTES(CKA_VALUE, key.value)), more);
}

struct attrs curve_public_attrs(struct curve_key key, struct attrs more)
{
    return attrs_with(key_attrs(key.curve, CKO_PUBLIC_KEY, A_BYTES(CKA_EC_POINT, der_octets(key.point))),
                      more);
}

struct key_pair curve_import(CK_SESSION_HANDLE session, struct curve_key key)
{
    return (struct key_pair){ client_create(session, curve_public_attrs(key, ATTRS(A_TRUE(CKA_VERIFY)))),
                              client_create(session, curve_private_attrs(
                                                         key, ATTRS(A_TRUE(CKA_SIGN), A_TRUE(CKA_DERIVE)))) };
}

CK_RV curve_generate(CK_SESSION_HANDLE session, CK_MECHANISM_TYPE type, struct attrs public_attrs,
                     struct attrs private_attrs, struct key_pair *pair)
{
    return p11->C_GenerateKeyPair(session, MECH(type), public_attrs.items, public_attrs.count,
                                  private_attrs.items, private_attrs.count, &pair->public_key,
                                  &pair->private_key);
}

static void context_free(void *context)
{
    EVP_PKEY_CTX_free(context);
}

static EVP_PKEY_CTX *context_for(struct curve_key key, int (*init)(EVP_PKEY_CTX *))
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, key.pkey, NULL);
    test_defer(context_free, context);
    CHECK_EQ(init(context), 1);
    return context;
}

struct bytes curve_sign(struct curve_key key, struct bytes input)
{
    struct bytes out = bytes_filled(AMPLE, 0);
    if (key.curve->type != CKK_EC) {
        EVP_MD_CTX *context = EVP_MD_CTX_new();
        CHECK_EQ(EVP_DigestSignInit(context, NULL, NULL, NULL, key.pkey), 1);
        CHECK_EQ(EVP_DigestSign(context, out.data, &out.size, input.data, input.size), 1);
        EVP_MD_CTX_free(context);
        return out;
    }
    CHECK_EQ(EVP_PKEY_sign(context_for(key, EVP_PKEY_sign_init), out.data, &out.size, input.data, input.size),
             1);
    ECDSA_SIG *numbers = d2i_ECDSA_SIG(NULL, &(const CK_BYTE *){ out.data }, (long)out.size);
    out = bytes_join(bytes_widened(ref_bytes(ECDSA_SIG_get0_r(numbers)), key.curve->size),
                     bytes_widened(ref_bytes(ECDSA_SIG_get0_s(numbers)), key.curve->size));
    ECDSA_SIG_free(numbers);
    return out;
}

bool curve_verifies(struct curve_key key, struct bytes input, struct bytes signature)
{
    int half = (int)key.curve->size;
    CHECK_EQ(signature.size, 2 * half);
    if (key.curve->type != CKK_EC) {
        EVP_MD_CTX *context = EVP_MD_CTX_new();
        CHECK_EQ(EVP_DigestVerifyInit(context, NULL, NULL, NULL, key.pkey), 1);
        int verdict = EVP_DigestVerify(context, signature.data, signature.size, input.data, input.size);
        EVP_MD_CTX_free(context);
        return verdict == 1;
    }
    CK_BYTE der[AMPLE];
    ECDSA_SIG *numbers = ECDSA_SIG_new();
    CHECK(ECDSA_SIG_set0(numbers, BN_bin2bn(signature.data, half, NULL),
                         BN_bin2bn(signature.data + half, half, NULL)));
    size_t size = (size_t)i2d_ECDSA_SIG(numbers, &(CK_BYTE *){ der });
    ECDSA_SIG_free(numbers);
    return EVP_PKEY_verify(context_for(key, EVP_PKEY_verify_init), der, size, input.data, input.size) == 1;
}

struct bytes curve_agree(struct curve_key key, struct curve_key peer)
{
    struct bytes secret = bytes_filled(key.curve->size, 0);
    EVP_PKEY_CTX *context = context_for(key, EVP_PKEY_derive_init);
    CHECK_EQ(EVP_PKEY_derive_set_peer(context, peer.pkey), 1);
    CHECK_EQ(EVP_PKEY_derive(context, secret.data, &secret.size), 1);
    return secret;
}

void curve_check_signs(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct curve_key key)
{
    struct bytes input = bytes_random(32);
    CHECK(curve_verifies(key, input, client_sign(session, MECH(key.curve->signing), object, input)));
}

void curve_check_agrees(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct curve_key key)
{
    struct curve_key peer = curve_key_new(key.curve);
    CHECK_OK(client_set(session, object, ATTRS(A_TRUE(CKA_DERIVE))));
    CK_OBJECT_HANDLE secret =
        key_of(client_derive(session, mech_ecdh(CKD_NULL, TEXT(""), peer.point), object, ATTRS(READABLE)));
    CHECK_SAME(client_get(session, secret, CKA_VALUE), curve_agree(peer, key));
    CHECK_OK(p11->C_DestroyObject(session, secret));
}

void curve_check_works(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct curve_key key)
{
    (key.curve->signing ? curve_check_signs : curve_check_agrees)(session, object, key);
}

CK_MECHANISM *mech_ecdh(CK_ULONG kdf, struct bytes shared, struct bytes point)
{
    CK_ECDH1_DERIVE_PARAMS parameters = { kdf, shared.size, shared.size ? shared.data : NULL, point.size,
                                          point.data };
    return mech_with(CKM_ECDH1_DERIVE, bytes_copy(&parameters, sizeof(parameters)));
}
