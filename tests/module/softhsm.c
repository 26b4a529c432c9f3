/* The same calls on gpuhsm and on SoftHSM give the same answers, where the specification leaves no choice. */
#include "tests/support/softhsm.h"
#include "tests/support/reference_curves.h"
#include "tests/support/secrets.h"

/* The answers of one module, in order. */
static struct answer {
    const char *call;
    struct bytes value;
} answers[2][512];
static size_t side, answer_count[2];

static void record(const char *call, struct bytes value)
{
    CHECK(answer_count[side] < TEST_COUNT(answers[side]));
    answers[side][answer_count[side]++] = (struct answer){ call, value };
}

#define RECORD(call) record(#call, call)
#define RECORD_NUMBER(call) record(#call, bytes_copy(&(CK_ULONG){ call }, sizeof(CK_ULONG)))

static void compare(void (*script)(CK_SESSION_HANDLE))
{
    uint64_t seed = test_random();
    for (side = 0; side < 2; side++) {
        CK_SESSION_HANDLE session = side == 0 ? softhsm_start(test_scratch_dir()) : client_start();
        test_context("%s", side == 0 ? "SoftHSM" : "gpuhsm");
        test_random_seed(seed, "");
        answer_count[side] = 0;
        script(session);
    }
    CHECK_EQ(answer_count[1], answer_count[0]);
    for (size_t i = 0; i < answer_count[0]; i++) {
        test_context("answer %zu, %s", i, answers[0][i].call);
        CHECK_SAME(answers[1][i].value, answers[0][i].value);
    }
}

static void use_keys(CK_SESSION_HANDLE session)
{
    for (int prime_bits = 768; prime_bits <= 1536; prime_bits += 256) {
        const struct ref_key *key = ref_key_new(prime_bits, prime_bits, "10001", 0);
        struct key_pair pair = ref_import(session, key);
        struct bytes data = bytes_random(1 + test_random_below(100));
        FOR_EACH_HASH (hash) {
            RECORD(client_digest(session, hash->digest, data));
            RECORD(client_sign(session, MECH(hash->pkcs1), pair.private_key, data));
            RECORD(client_sign(session, mech_pss(hash->pss, hash, hash, 0), pair.private_key, data));
            RECORD(client_sign(session, mech_pss(CKM_RSA_PKCS_PSS, hash, hash, 0), pair.private_key,
                               bytes_random(hash->size)));
            RECORD_NUMBER(
                client_verify(session, MECH(hash->pkcs1), pair.public_key, data, bytes_filled(key->size, 1)));
            RECORD_NUMBER(client_verify(session, MECH(hash->pkcs1), pair.public_key, data, data));
        }
        RECORD(client_sign(session, MECH(CKM_RSA_PKCS), pair.private_key, data));
        RECORD(client_sign(session, MECH(CKM_RSA_X_509), pair.private_key, data));
        RECORD(client_encrypt(session, MECH(CKM_RSA_X_509), pair.public_key, data));
        CK_MECHANISM *sealing[] = { MECH(CKM_RSA_PKCS), MECH(CKM_RSA_X_509),
                                    mech_oaep(&hashes[HASH_SHA1], &hashes[HASH_SHA1], TEXT("")) };
        for (size_t i = 0; i < TEST_COUNT(sealing); i++)
            RECORD(client_decrypt(session, sealing[i], pair.private_key, ref_encrypt(key, sealing[i], data)));
    }
}

TEST(signatures_digests_and_plaintexts_agree)
{
    compare(use_keys);
}

static void use_secret_keys(CK_SESSION_HANDLE session)
{
    struct bytes iv = bytes_random(16), data = bytes_random(64);
    CK_MECHANISM *modes[] = { mech_with(CKM_AES_CBC, iv), mech_with(CKM_AES_CBC_PAD, iv), mech_ctr(iv, 64),
                              mech_gcm(iv, data, 96) };
    CK_OBJECT_HANDLE secret =
        secret_import(session, CKK_GENERIC_SECRET, data, ATTRS(READABLE, A_TRUE(CKA_SIGN)));
    RECORD(client_sign(session, MECH(CKM_SHA256_HMAC), secret, iv));
    RECORD(client_sign(session, MECH(CKM_SHA512_HMAC), secret, iv));
    FOR_EACH_AES_SIZE (size) {
        CK_OBJECT_HANDLE key =
            secret_import(session, CKK_AES, bytes_random(size), ATTRS(A_TRUE(CKA_ENCRYPT), A_TRUE(CKA_WRAP)));
        for (size_t i = 0; i < TEST_COUNT(modes); i++)
            RECORD(client_encrypt(session, modes[i], key, data));
        RECORD(client_wrap(session, MECH(CKM_AES_KEY_WRAP), key, secret));
        RECORD(client_wrap(session, MECH(CKM_AES_KEY_WRAP_PAD), key, secret));
    }
}

TEST(ciphertexts_macs_and_wrappings_agree)
{
    compare(use_secret_keys);
}

static struct curve_key curve_keys[CURVE_COUNT];
static struct bytes softhsm_backups[CURVE_COUNT];

/* Each side signs with the key that it unwraps from SoftHSM's backup. */
static void use_curves(CK_SESSION_HANDLE session)
{
    CK_MECHANISM *backup = MECH(CKM_AES_KEY_WRAP_PAD);
    CK_OBJECT_HANDLE kek =
        secret_import(session, CKK_AES, bytes_random(32), ATTRS(A_TRUE(CKA_WRAP), A_TRUE(CKA_UNWRAP)));
    FOR_EACH_PRIME_CURVE (curve) {
        struct curve_key key = curve_keys[curve - curves];
        struct attrs attrs =
            curve_private_attrs(key, ATTRS(A_TRUE(CKA_EXTRACTABLE), A_TRUE(CKA_SIGN), A_TRUE(CKA_DERIVE)));
        CK_OBJECT_HANDLE object = client_create(session, attrs);
        struct attrs wanted = secret_attrs(CKK_GENERIC_SECRET, ATTRS(READABLE, A_ULONG(CKA_VALUE_LEN, 24)));
        RECORD(client_get(
            session, key_of(client_derive(session, mech_ecdh(CKD_NULL, TEXT(""), key.point), object, wanted)),
            CKA_VALUE));
        if (side == 0)
            softhsm_backups[curve - curves] = client_wrap(session, backup, kek, object);
        attrs = attrs_without(attrs_without(attrs, CKA_VALUE), CKA_EC_PARAMS);
        curve_check_signs(session,
                          key_of(client_unwrap(session, backup, kek, softhsm_backups[curve - curves], attrs)),
                          key);
    }
    for (int i = CURVE_ED25519; i <= CURVE_ED448; i++)
        RECORD(client_sign(session, MECH(CKM_EDDSA), curve_import(session, curve_keys[i]).private_key,
                           TEXT("m")));

    /* SoftHSM has no CKK_EC_MONTGOMERY. */
    for (int i = CURVE_X25519; i <= CURVE_X448; i++) {
        struct curve_key key = curve_keys[i];
        CK_OBJECT_HANDLE object = client_create(
            session,
            curve_private_attrs(key, ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_EC_EDWARDS), A_TRUE(CKA_DERIVE))));
        struct attrs wanted = secret_attrs(CKK_GENERIC_SECRET, ATTRS(READABLE, A_ULONG(CKA_VALUE_LEN, 24)));
        RECORD(client_get(
            session, key_of(client_derive(session, mech_ecdh(CKD_NULL, TEXT(""), key.point), object, wanted)),
            CKA_VALUE));
    }
}

TEST(curves_agree_and_softhsms_backups_open)
{
    FOR_EACH_CURVE (curve)
        curve_keys[curve - curves] = curve_key_new(curve);
    compare(use_curves);
}

static void manage_objects(CK_SESSION_HANDLE session)
{
    static const CK_ATTRIBUTE_TYPE types[] = {
        CKA_CLASS,
        CKA_TOKEN,
        CKA_PRIVATE,
        CKA_MODIFIABLE,
        CKA_COPYABLE,
        CKA_DESTROYABLE,
        CKA_LABEL,
        CKA_ID,
        CKA_KEY_TYPE,
        CKA_SUBJECT,
        CKA_LOCAL,
        CKA_DERIVE,
        CKA_SIGN,
        CKA_DECRYPT,
        CKA_ALWAYS_SENSITIVE,
        CKA_NEVER_EXTRACTABLE,
        CKA_ALWAYS_AUTHENTICATE,
        CKA_KEY_GEN_MECHANISM,
        CKA_START_DATE,
        CKA_MODULUS,
        CKA_PUBLIC_EXPONENT,
    };
    CK_OBJECT_HANDLE key = client_create(
        session, ref_private_attrs(ref_usual_key(),
                                   ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_SENSITIVE), A_TEXT(CKA_ID, "id"))));
    for (size_t i = 0; i < TEST_COUNT(types); i++)
        record(test_format("attribute %#lx", types[i]), client_get(session, key, types[i]));
    RECORD_NUMBER(client_try_get(session, key, CKA_PRIME_1));
    RECORD_NUMBER(client_try_get(session, key, CKA_EC_PARAMS));
    RECORD_NUMBER(client_set(session, key, LABELLED("renamed")));
    RECORD_NUMBER(client_set(session, key, ATTRS(A_FALSE(CKA_SENSITIVE))));
    RECORD_NUMBER(client_set(session, key, ATTRS(A_TEXT(CKA_MODULUS, "x"))));
    RECORD_NUMBER(client_try_copy(session, key, ATTRS(A_FALSE(CKA_TOKEN))));
    RECORD_NUMBER(client_try_create(session, LABELLED("no class")));
    RECORD_NUMBER(client_count(session, LABELLED("renamed")));
    RECORD_NUMBER(p11->C_DestroyObject(client_open(READ_ONLY), key));
    RECORD_NUMBER(p11->C_DestroyObject(session, key));
    RECORD_NUMBER(p11->C_DestroyObject(session, key));
    RECORD_NUMBER(client_count(session, NO_ATTRS));
}

TEST(attributes_and_their_rules_agree)
{
    compare(manage_objects);
}

static void change_logins(CK_SESSION_HANDLE session)
{
    CK_SESSION_HANDLE reader = client_open(READ_ONLY);
    RECORD_NUMBER(client_state(reader));
    RECORD_NUMBER(p11->C_Login(reader, CKU_USER, TEXT_ARGS(USER_PIN)));
    RECORD_NUMBER(p11->C_InitPIN(session, TEXT_ARGS(USER_PIN)));
    RECORD_NUMBER(p11->C_Logout(reader));
    RECORD_NUMBER(client_try_create(session, attrs_of_data("private", ATTRS(A_TRUE(CKA_PRIVATE)))));
    RECORD_NUMBER(p11->C_Login(session, CKU_USER, TEXT_ARGS("not-the-pin")));
    RECORD_NUMBER(client_token_info(0).flags & (CKF_USER_PIN_COUNT_LOW | CKF_SO_PIN_COUNT_LOW));
    RECORD_NUMBER(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    RECORD_NUMBER(p11->C_CloseSession(reader));
    RECORD_NUMBER(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    RECORD_NUMBER(client_state(session));
    RECORD_NUMBER(p11->C_OpenSession(0, READ_ONLY, NULL, NULL, &reader));
    RECORD_NUMBER(p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN)));
    RECORD_NUMBER(client_init_token(0, SO_PIN, "again"));
    RECORD_NUMBER(p11->C_CloseAllSessions(0));
    RECORD_NUMBER(p11->C_Logout(session));
}

TEST(login_states_agree)
{
    compare(change_logins);
}
