/*
 * ML-DSA and ML-KEM. Where libcrypto has them, they are held to published answers and to OpenSSL's EVP. Where
 * it does not, each case checks that what it would use is absent.
 */
#include "tests/support/memory_search.h"
#include "tests/support/requests.h"
#include "tests/support/secrets.h"

#include <openssl/x509.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SEED "seed"
#define KWP MECH(CKM_AES_KEY_WRAP_KWP)
#define NESTED(type, attrs) ((CK_ATTRIBUTE){ type, (attrs).items, (attrs).count * sizeof(CK_ATTRIBUTE) })

/* The public keys are those of the examples in RFC 9881 and RFC 9935, whose seeds count up from 0. */
static const struct set {
    const char *name;
    CK_KEY_TYPE type;
    CK_ULONG id;
    const char *public_start;
} sets[] = { { "ML-DSA-44", CKK_ML_DSA, CKP_ML_DSA_44, "d7b2b47254aae0db" },
             { "ML-DSA-65", CKK_ML_DSA, CKP_ML_DSA_65, "48683d91978e31eb" },
             { "ML-DSA-87", CKK_ML_DSA, CKP_ML_DSA_87, "9792bcec2f243068" },
             { "ML-KEM-512", CKK_ML_KEM, CKP_ML_KEM_512, "3995815e597d1043" },
             { "ML-KEM-768", CKK_ML_KEM, CKP_ML_KEM_768, "298aa10d423c8dda" },
             { "ML-KEM-1024", CKK_ML_KEM, CKP_ML_KEM_1024, "4b94c29450111191" } };
static const struct set *const dsa = sets, *const kem = sets + 3, *const end = sets + TEST_COUNT(sets);

static CK_SESSION_HANDLE session;

static bool is_listed(CK_MECHANISM_TYPE type)
{
    CK_MECHANISM_TYPE listed[256];
    CK_ULONG count = TEST_COUNT(listed);
    bool found = false;
    CHECK_OK(p11->C_GetMechanismList(client_slot, listed, &count));
    for (CK_ULONG i = 0; i < count; i++)
        found |= listed[i] == type;
    return found;
}

/* Whether libcrypto has the algorithms. The token must have the mechanism just if it does. */
static bool start_with(CK_MECHANISM_TYPE type)
{
    EVP_KEYMGMT *keys = EVP_KEYMGMT_fetch(NULL, "ML-DSA-44", NULL);
    bool offered = keys != NULL;
    EVP_KEYMGMT_free(keys);
    session = requests_start();
    CHECK_EQ(is_listed(type), offered);
    CHECK_EQ(p11->C_GetMechanismInfo(client_slot, type, &(CK_MECHANISM_INFO){ 0 }),
             offered ? CKR_OK : CKR_MECHANISM_INVALID);
    return offered;
}

static struct bytes example_seed(const struct set *set)
{
    struct bytes seed = bytes_filled(set->type == CKK_ML_DSA ? 32 : 64, 0);
    for (size_t i = 0; i < seed.size; i++)
        seed.data[i] = (CK_BYTE)i;
    return seed;
}

static struct attrs key_attrs(const struct set *set, CK_OBJECT_CLASS class, struct attrs more)
{
    return attrs_with(ATTRS(A_ULONG(CKA_CLASS, class), A_ULONG(CKA_KEY_TYPE, set->type),
                            A_ULONG(CKA_PARAMETER_SET, set->id)),
                      more);
}

static struct attrs private_attrs(const struct set *set, struct attrs more)
{
    return key_attrs(set, CKO_PRIVATE_KEY, more);
}

static CK_RV generate(const struct set *set, struct attrs public_half, struct attrs private_half,
                      struct key_pair *pair)
{
    return p11->C_GenerateKeyPair(
        session, MECH(set->type == CKK_ML_DSA ? CKM_ML_DSA_KEY_PAIR_GEN : CKM_ML_KEM_KEY_PAIR_GEN),
        public_half.items, public_half.count, private_half.items, private_half.count, &pair->public_key,
        &pair->private_key);
}

static struct key_pair new_pair(const struct set *set, struct attrs private_half)
{
    struct key_pair pair;
    CHECK_OK(generate(set, ATTRS(A_ULONG(CKA_PARAMETER_SET, set->id)), private_half, &pair));
    return pair;
}

/* ---- OpenSSL's side */

static EVP_PKEY *ref_of_seed(const struct set *set, struct bytes seed)
{
    OSSL_PARAM given[] = { OSSL_PARAM_octet_string(SEED, seed.data, seed.size), OSSL_PARAM_END };
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, set->name, NULL);
    EVP_PKEY *key = NULL;
    CHECK(EVP_PKEY_keygen_init(context) == 1 && EVP_PKEY_CTX_set_params(context, given) &&
          EVP_PKEY_generate(context, &key) == 1);
    EVP_PKEY_CTX_free(context);
    return ref_keep(key);
}

static struct bytes ref_part(EVP_PKEY *key, const char *name)
{
    struct bytes value = bytes_filled(5000, 0);
    CHECK(EVP_PKEY_get_octet_string_param(key, name, value.data, value.size, &value.size));
    return value;
}

/* The deterministic signature. An encoded message has the context in it already. */
static struct bytes ref_ml_dsa(EVP_PKEY *key, struct bytes context, struct bytes message, bool encoded)
{
    OSSL_PARAM settings[] = { OSSL_PARAM_int("deterministic", &(int){ 1 }),
                              OSSL_PARAM_int("message-encoding", &(int){ !encoded }),
                              OSSL_PARAM_octet_string("context-string", context.data, context.size),
                              OSSL_PARAM_END };
    struct bytes signature = bytes_filled(5000, 0);
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    CHECK(EVP_DigestSignInit_ex(signer, NULL, NULL, NULL, NULL, key, settings) == 1);
    CHECK(EVP_DigestSign(signer, signature.data, &signature.size, message.data, message.size) == 1);
    EVP_MD_CTX_free(signer);
    return signature;
}

static struct bytes ref_decapsulate(EVP_PKEY *key, struct bytes ciphertext)
{
    struct bytes secret = bytes_filled(32, 0);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, key, NULL);
    CHECK(EVP_PKEY_decapsulate_init(context, NULL) == 1);
    CHECK(EVP_PKEY_decapsulate(context, secret.data, &secret.size, ciphertext.data, ciphertext.size) == 1);
    EVP_PKEY_CTX_free(context);
    return secret;
}

/* Of a length that the caller chooses, for SHAKE. */
static struct bytes ref_hash(const char *name, struct bytes data, size_t size)
{
    struct bytes digest = bytes_filled(size, 0);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    CHECK(EVP_DigestInit(context, EVP_get_digestbyname(name)) &&
          EVP_DigestUpdate(context, data.data, data.size));
    CHECK(strstr(name, "SHAKE") ? EVP_DigestFinalXOF(context, digest.data, size)
                                : EVP_DigestFinal(context, digest.data, NULL));
    EVP_MD_CTX_free(context);
    return digest;
}

/* ---- Keys */

TEST(a_seed_gives_the_published_key)
{
    bool offered = start_with(CKM_ML_DSA_KEY_PAIR_GEN);
    for (const struct set *set = sets; set < end; set++) {
        struct attrs attrs = private_attrs(set, ATTRS(READABLE, A_BYTES(CKA_SEED, example_seed(set))));
        test_context("%s", set->name);
        if (!offered) {
            CHECK_EQ(client_try_create(session, attrs), CKR_PARAMETER_SET_NOT_SUPPORTED);
            CHECK_EQ(
                generate(set, ATTRS(A_ULONG(CKA_PARAMETER_SET, set->id)), NO_ATTRS, &(struct key_pair){ 0 }),
                CKR_MECHANISM_INVALID);
            CHECK_EQ(client_count(session, NO_ATTRS), 0);
            continue;
        }
        CK_OBJECT_HANDLE key = client_create(session, attrs);
        struct bytes info = client_get(session, key, CKA_PUBLIC_KEY_INFO);
        EVP_PKEY *public_key = ref_keep(d2i_PUBKEY(NULL, &(const CK_BYTE *){ info.data }, (long)info.size));
        CHECK(EVP_PKEY_is_a(public_key, set->name));
        CHECK_MEM(ref_part(public_key, "pub").data, bytes_of_hex(set->public_start).data, 8);
        CHECK_SAME(client_get(session, key, CKA_VALUE),
                   ref_part(ref_of_seed(set, example_seed(set)), "priv"));
    }
}

TEST(a_generated_pair_hides_its_seed_and_outlasts_the_process)
{
    if (!start_with(CKM_ML_KEM_KEY_PAIR_GEN))
        return;
    struct key_pair pair = new_pair(&dsa[1], ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, "new")));
    struct bytes value = client_get(session, pair.public_key, CKA_VALUE);
    CHECK(!bytes_equal(value, client_get(session, new_pair(&dsa[1], NO_ATTRS).public_key, CKA_VALUE)));
    session = client_login(client_restart());
    pair.private_key = client_find(session, LABELLED("new"));
    pair.public_key =
        client_create(session, key_attrs(&dsa[1], CKO_PUBLIC_KEY, ATTRS(A_BYTES(CKA_VALUE, value))));
    CHECK_EQ(client_try_get(session, pair.private_key, CKA_SEED), CKR_ATTRIBUTE_SENSITIVE);
    CHECK_EQ(client_try_get(session, pair.private_key, CKA_VALUE), CKR_ATTRIBUTE_SENSITIVE);
    client_check_attrs(session, pair.private_key,
                       ATTRS(A_ULONG(CKA_PARAMETER_SET, CKP_ML_DSA_65), A_TRUE(CKA_LOCAL)));
    CHECK_OK(client_verify(session, MECH(CKM_ML_DSA), pair.public_key, TEXT("m"),
                           client_sign(session, MECH(CKM_ML_DSA), pair.private_key, TEXT("m"))));
}

TEST(bad_keys_are_refused)
{
    if (!start_with(CKM_ML_DSA_KEY_PAIR_GEN))
        return;
    for (const struct set *set = sets; set < end; set += 3) {
        struct bytes seed = example_seed(set), value = ref_part(ref_of_seed(set, seed), "priv");
        CK_ATTRIBUTE id = A_ULONG(CKA_PARAMETER_SET, set->id);
        struct key_pair pair;
        test_context("%s", set->name);
        CHECK_EQ(client_try_create(session, private_attrs(set, NO_ATTRS)), CKR_TEMPLATE_INCOMPLETE);
        CHECK_EQ(client_try_create(session, private_attrs(set, ATTRS(A_TEXT(CKA_SEED, "short")))),
                 CKR_ATTRIBUTE_VALUE_INVALID);
        CHECK_EQ(client_try_create(session, private_attrs(set + 1, ATTRS(A_BYTES(CKA_VALUE, value)))),
                 CKR_ATTRIBUTE_VALUE_INVALID);
        CHECK_EQ(client_try_create(session,
                                   private_attrs(set, ATTRS(A_BYTES(CKA_VALUE, bytes_damaged(value, 100))))),
                 CKR_ATTRIBUTE_VALUE_INVALID);
        CHECK_EQ(
            client_try_create(session, private_attrs(set, ATTRS(A_BYTES(CKA_VALUE, value),
                                                                A_BYTES(CKA_SEED, bytes_damaged(seed, 0))))),
            CKR_TEMPLATE_INCONSISTENT);
        CHECK_EQ(generate(set, NO_ATTRS, NO_ATTRS, &pair), CKR_TEMPLATE_INCOMPLETE);
        CHECK_EQ(generate(set, ATTRS(A_ULONG(CKA_PARAMETER_SET, 4)), NO_ATTRS, &pair),
                 CKR_PARAMETER_SET_NOT_SUPPORTED);
        CHECK_EQ(generate(set, ATTRS(id), ATTRS(A_ULONG(CKA_PARAMETER_SET, 2)), &pair),
                 CKR_TEMPLATE_INCONSISTENT);
        CHECK_EQ(generate(set, ATTRS(id), ATTRS(A_BYTES(CKA_SEED, seed)), &pair), CKR_TEMPLATE_INCONSISTENT);
    }
    /* FIPS 203, 7.2: each coefficient is below q. */
    CHECK_EQ(client_try_create(
                 session, key_attrs(kem, CKO_PUBLIC_KEY, ATTRS(A_BYTES(CKA_VALUE, bytes_filled(800, 0xff))))),
             CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
}

TEST(keys_are_wrapped_and_unwrapped_with_their_seed_or_without)
{
    if (!start_with(CKM_ML_KEM_KEY_PAIR_GEN))
        return;
    struct bytes secret = bytes_random(32);
    CK_OBJECT_HANDLE kek = secret_import(session, CKK_AES, secret, ATTRS(A_TRUE(CKA_WRAP)));
    for (const struct set *set = sets; set < end; set++) {
        EVP_PKEY *key = ref_of_seed(set, example_seed(set));
        struct attrs both =
            ATTRS(A_BYTES(CKA_VALUE, ref_part(key, "priv")), A_BYTES(CKA_SEED, example_seed(set)));
        struct attrs bare = ATTRS(A_BYTES(CKA_VALUE, ref_part(key, "priv")), A_TEXT(CKA_SEED, ""));
        struct attrs wanted =
            attrs_without(private_attrs(set, ATTRS(READABLE, A_TRUE(CKA_TOKEN))), CKA_PARAMETER_SET);
        test_context("%s", set->name);
        for (int seeded = 0; seeded <= 1; seeded++) {
            CK_OBJECT_HANDLE original =
                client_create(session, private_attrs(set, attrs_with(seeded ? both : bare, ATTRS(READABLE))));
            struct bytes wrapped = client_wrap(session, KWP, kek, original);
            client_check_attrs(session, key_of(client_unwrap(session, KWP, kek, wrapped, wanted)),
                               seeded ? both : bare);
        }

        /* OpenSSL writes both. */
        struct bytes der = bytes_filled(6000, 0);
        PKCS8_PRIV_KEY_INFO *info = EVP_PKEY2PKCS8(key);
        der.size = (size_t)i2d_PKCS8_PRIV_KEY_INFO(info, &(CK_BYTE *){ der.data });
        PKCS8_PRIV_KEY_INFO_free(info);
        client_check_attrs(session,
                           key_of(client_unwrap(session, KWP, kek, ref_aes(KWP, secret, der), wanted)), both);
        CHECK_EQ(client_unwrap(
                     session, KWP, kek, ref_aes(KWP, secret, der),
                     attrs_with(wanted, ATTRS(A_ULONG(CKA_KEY_TYPE, set < kem ? CKK_ML_KEM : CKK_ML_DSA))))
                     .rv,
                 CKR_WRAPPED_KEY_INVALID);
    }

    /* RFC 9881, C.1.1.1. */
    struct bytes example =
        bytes_join(bytes_of_hex("3034020100300b060960864801650304031104228020"), example_seed(dsa));
    CK_OBJECT_HANDLE key =
        client_create(session, private_attrs(dsa, ATTRS(READABLE, A_BYTES(CKA_SEED, example_seed(dsa)))));
    CHECK_SAME(client_wrap(session, KWP, kek, key), ref_aes(KWP, secret, example));
}

/* ---- ML-DSA */

static CK_MECHANISM *with_context(CK_MECHANISM_TYPE type, CK_ULONG hedge, struct bytes context)
{
    struct cryptoki_sign_context asked = { hedge, context.data, context.size };
    return mech_with(type, bytes_copy(&asked, sizeof asked));
}

static CK_MECHANISM *prehashed(CK_MECHANISM_TYPE hash, struct bytes context)
{
    struct cryptoki_hash_sign_context asked = { { CKH_DETERMINISTIC_REQUIRED, context.data, context.size },
                                                hash };
    return mech_with(CKM_HASH_ML_DSA, bytes_copy(&asked, sizeof asked));
}

/* The accumulated test of C2SP's CCTV: 100 seeds from SHAKE128, and the hash of their keys and signatures. */
TEST(deterministic_signatures_are_the_published_ones)
{
    enum { ROUNDS = 100, PUBLIC_SIZE = 1312, SIGNATURE_SIZE = 2420 };
    if (!start_with(CKM_ML_DSA))
        return;
    CK_MECHANISM *mechanism = with_context(CKM_ML_DSA, CKH_DETERMINISTIC_REQUIRED, TEXT(""));
    struct bytes seeds = ref_hash("SHAKE128", TEXT(""), (size_t)32 * ROUNDS),
                 all = bytes_filled((size_t)ROUNDS * (PUBLIC_SIZE + SIGNATURE_SIZE), 0);
    CK_BYTE *at = all.data;
    for (size_t i = 0; i < ROUNDS; i++) {
        CK_OBJECT_HANDLE key = client_create(
            session, private_attrs(dsa, ATTRS(A_BYTES(CKA_SEED, bytes_copy(seeds.data + 32 * i, 32)))));
        struct bytes info = client_get(session, key, CKA_PUBLIC_KEY_INFO);
        at = mempcpy(at, info.data + info.size - PUBLIC_SIZE, PUBLIC_SIZE);
        at = mempcpy(at, client_sign(session, mechanism, key, TEXT("")).data, SIGNATURE_SIZE);
    }
    CHECK_SAME(ref_hash("SHAKE128", all, 32),
               bytes_of_hex("d51148e1f9f4fa1a723a6cf42e25f2a99eb5c1b378b3d2dbbd561b1203beeae4"));
}

static void check_signature(struct key_pair pair, CK_MECHANISM *mechanism, struct bytes message,
                            struct bytes want)
{
    CHECK_SAME(client_sign(session, mechanism, pair.private_key, message), want);
    CHECK_OK(p11->C_VerifyInit(session, mechanism, pair.public_key));
    client_feed(p11->C_VerifyUpdate, session, message);
    CHECK_OK(p11->C_VerifyFinal(session, want.data, want.size));
    CHECK_EQ(client_verify(session, mechanism, pair.public_key, bytes_damaged(message, 0), want),
             CKR_SIGNATURE_INVALID);
}

TEST(signatures_with_a_context_are_openssls_in_one_part_or_many)
{
    if (!start_with(CKM_ML_DSA))
        return;
    for (const struct set *set = dsa; set < kem; set++) {
        struct key_pair pair = new_pair(set, ATTRS(READABLE));
        struct bytes context = bytes_random(set == dsa ? 255 : 7), message = bytes_random(100000);
        struct bytes want = ref_ml_dsa(ref_of_seed(set, client_get(session, pair.private_key, CKA_SEED)),
                                       context, message, false);
        CK_MECHANISM *mechanism = with_context(CKM_ML_DSA, CKH_DETERMINISTIC_REQUIRED, context);
        test_context("%s", set->name);
        check_signature(pair, mechanism, message, want);
        CHECK_EQ(client_verify(session, MECH(CKM_ML_DSA), pair.public_key, message, want),
                 CKR_SIGNATURE_INVALID);
        CHECK_EQ(client_verify(session, mechanism, pair.public_key, message, bytes_copy(want.data, 64)),
                 CKR_SIGNATURE_LEN_RANGE);

        struct attrs unseeded =
            private_attrs(set, ATTRS(A_BYTES(CKA_VALUE, client_get(session, pair.private_key, CKA_VALUE))));
        CHECK_OK(p11_3_2->C_MessageSignInit(session, mechanism, client_create(session, unseeded)));
        for (int round = 0; round < 2; round++) {
            struct bytes got = bytes_filled(want.size, 0);
            CHECK_OK(
                p11_3_2->C_SignMessage(session, NULL, 0, message.data, message.size, got.data, &got.size));
            CHECK_SAME(got, want);
        }
        CHECK_OK(p11_3_2->C_MessageSignFinal(session));
    }
}

/* FIPS 204, algorithm 4. */
TEST(each_prehash_signs_its_identifier_and_digest)
{
    static const struct {
        const char *name;
        size_t size;
        CK_BYTE arc;
    } prehashes[] = { { "SHA224", 28, 4 },   { "SHA256", 32, 1 },    { "SHA384", 48, 2 },
                      { "SHA512", 64, 3 },   { "SHA3-224", 28, 7 },  { "SHA3-256", 32, 8 },
                      { "SHA3-384", 48, 9 }, { "SHA3-512", 64, 10 }, { "SHAKE128", 32, 11 },
                      { "SHAKE256", 64, 12 } };
    if (!start_with(CKM_HASH_ML_DSA))
        return;
    struct key_pair pair = new_pair(dsa, ATTRS(READABLE));
    EVP_PKEY *key = ref_of_seed(dsa, client_get(session, pair.private_key, CKA_SEED));
    for (size_t i = 0; i < TEST_COUNT(prehashes); i++) {
        struct bytes message = bytes_random(300),
                     digest = ref_hash(prehashes[i].name, message, prehashes[i].size);
        struct bytes header = bytes_of_hex(test_format("01026869"
                                                       "06096086480165030402%02x",
                                                       prehashes[i].arc));
        struct bytes want = ref_ml_dsa(key, TEXT(""), bytes_join(header, digest), true);
        test_context("%s", prehashes[i].name);
        check_signature(pair,
                        with_context(CKM_HASH_ML_DSA_SHA224 + i, CKH_DETERMINISTIC_REQUIRED, TEXT("hi")),
                        message, want);
        if (HASH_SHA224 + i < HASH_COUNT_WITH_SHA3)
            check_signature(pair, prehashed(hashes[HASH_SHA224 + i].digest, TEXT("hi")), digest, want);
    }
}

TEST(signatures_are_hedged_unless_told_otherwise_also_in_batches)
{
    enum { COUNT = 40, SIZE = 2420 };
    if (!start_with(CKM_ML_DSA))
        return;
    struct key_pair pair = new_pair(dsa, NO_ATTRS);
    struct gpuhsm_request *requests = requests_alike(pair.private_key, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        requests[i].mechanism = i < 2 ? mech_with(CKM_ML_DSA, (struct bytes){ 0 })
                                      : with_context(CKM_ML_DSA, i / 2 % 2, TEXT(""));
        requests[i].output = test_alloc(requests[i].output_size = SIZE);
    }
    CHECK_OK(vendor->sign_batch(session, requests, COUNT, sizeof *requests, 0));
    for (size_t i = 0; i < COUNT; i++) {
        CHECK(!bytes_equal(request_output(&requests[i]), request_output(&requests[i ^ 1])));
        CHECK_OK(client_verify(session, MECH(CKM_ML_DSA), pair.public_key,
                               bytes_copy(requests->input, requests->input_size),
                               request_output(&requests[i])));
    }
}

TEST(bad_parameters_for_signing_are_refused)
{
    if (!start_with(CKM_HASH_ML_DSA_SHAKE256)) {
        CHECK_EQ(p11->C_SignInit(session, with_context(CKM_ML_DSA, 0, TEXT("")),
                                 requests_ec_pair(session).private_key),
                 CKR_MECHANISM_INVALID);
        return;
    }
    CK_OBJECT_HANDLE key = new_pair(dsa, NO_ATTRS).private_key;
    CK_MECHANISM *bad[] = { with_context(CKM_ML_DSA, 3, TEXT("")),
                            with_context(CKM_ML_DSA, 0, bytes_random(256)),
                            with_context(CKM_ML_DSA, 0, (struct bytes){ NULL, 1 }),
                            mech_with(CKM_ML_DSA, TEXT("short")),
                            with_context(CKM_HASH_ML_DSA, 0, TEXT("")),
                            MECH(CKM_HASH_ML_DSA),
                            prehashed(CKM_SHA_1, TEXT("")),
                            prehashed(CKM_MD5, TEXT("")) };
    for (size_t i = 0; i < TEST_COUNT(bad); i++) {
        test_context("parameter %zu", i);
        CHECK_EQ(p11->C_SignInit(session, bad[i], key), CKR_MECHANISM_PARAM_INVALID);
    }
    for (size_t size = 31; size <= 33; size += 2) {
        CHECK_OK(p11->C_SignInit(session, prehashed(CKM_SHA256, TEXT("")), key));
        CHECK_EQ(p11->C_Sign(session, test_alloc(size), size, test_alloc(2420), &(CK_ULONG){ 2420 }),
                 CKR_DATA_LEN_RANGE);
    }
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_ML_DSA), new_pair(kem, NO_ATTRS).private_key),
             CKR_KEY_TYPE_INCONSISTENT);
}

/* ---- ML-KEM */

static struct made encapsulate(CK_OBJECT_HANDLE key, struct attrs attrs, struct bytes *ciphertext)
{
    struct made made = { 0 };
    *ciphertext = bytes_filled(2000, 0);
    made.rv = p11_3_2->C_EncapsulateKey(session, MECH(CKM_ML_KEM), key, attrs.items, attrs.count,
                                        ciphertext->data, &ciphertext->size, &made.key);
    return made;
}

static struct made decapsulate(CK_OBJECT_HANDLE key, struct attrs attrs, struct bytes ciphertext)
{
    struct made made = { 0 };
    made.rv = p11_3_2->C_DecapsulateKey(session, MECH(CKM_ML_KEM), key, attrs.items, attrs.count,
                                        ciphertext.data, ciphertext.size, &made.key);
    return made;
}

static struct bytes value_of(struct made made)
{
    return client_get(session, key_of(made), CKA_VALUE);
}

TEST(both_ends_get_openssls_secret)
{
    struct bytes ciphertext, another;
    if (!start_with(CKM_ML_KEM)) {
        struct key_pair pair = requests_ec_pair(session);
        CHECK_EQ(encapsulate(pair.public_key, NO_ATTRS, &ciphertext).rv, CKR_MECHANISM_INVALID);
        CHECK_EQ(decapsulate(pair.private_key, NO_ATTRS, ciphertext).rv, CKR_MECHANISM_INVALID);
        return;
    }
    for (const struct set *set = kem; set < end; set++) {
        struct key_pair pair = new_pair(set, ATTRS(READABLE));
        EVP_PKEY *key = ref_of_seed(set, client_get(session, pair.private_key, CKA_SEED));
        CK_OBJECT_HANDLE unseeded =
            client_create(session, private_attrs(set, ATTRS(A_BYTES(CKA_VALUE, ref_part(key, "priv")))));
        struct bytes secret = value_of(encapsulate(pair.public_key, ATTRS(READABLE), &ciphertext));
        test_context("%s", set->name);
        CHECK_SAME(secret, ref_decapsulate(key, ciphertext));
        CHECK_SAME(value_of(decapsulate(pair.private_key, ATTRS(READABLE), ciphertext)), secret);
        CHECK_SAME(
            value_of(decapsulate(unseeded, secret_attrs(CKK_AES, ATTRS(READABLE, A_ULONG(CKA_VALUE_LEN, 16))),
                                 ciphertext)),
            bytes_copy(secret.data, 16));
        CHECK(!bytes_equal(value_of(encapsulate(pair.public_key, ATTRS(READABLE), &another)), secret));
        another = bytes_damaged(ciphertext, 5);
        CHECK_SAME(value_of(decapsulate(pair.private_key, ATTRS(READABLE), another)),
                   ref_decapsulate(key, another));
    }
}

TEST(a_question_about_size_or_a_refusal_makes_no_key)
{
    if (!start_with(CKM_ML_KEM))
        return;
    struct key_pair pair = new_pair(kem, NO_ATTRS);
    struct bytes ciphertext = bytes_filled(768, 0);
    CK_OBJECT_HANDLE made = 0;
    CK_ULONG size = 0;
    CHECK_OK(
        p11_3_2->C_EncapsulateKey(session, MECH(CKM_ML_KEM), pair.public_key, NULL, 0, NULL, &size, &made));
    CHECK_EQ(size--, 768);
    CHECK_EQ(made, CK_INVALID_HANDLE);
    CHECK_EQ(p11_3_2->C_EncapsulateKey(session, MECH(CKM_ML_KEM), pair.public_key, NULL, 0, ciphertext.data,
                                       &size, &made),
             CKR_BUFFER_TOO_SMALL);
    CHECK_EQ(size, 768);
    CHECK_EQ(p11_3_2->C_EncapsulateKey(session, mech_with(CKM_ML_KEM, TEXT("x")), pair.public_key, NULL, 0,
                                       ciphertext.data, &size, &made),
             CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(decapsulate(pair.private_key, NO_ATTRS, bytes_random(767)).rv, CKR_WRAPPED_KEY_LEN_RANGE);
    CHECK_EQ(decapsulate(pair.private_key, NO_ATTRS, bytes_random(769)).rv, CKR_WRAPPED_KEY_LEN_RANGE);
    CHECK_EQ(decapsulate(pair.public_key, NO_ATTRS, ciphertext).rv, CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(decapsulate(pair.private_key, ATTRS(A_ULONG(CKA_VALUE_LEN, 33)), ciphertext).rv,
             CKR_TEMPLATE_INCONSISTENT);
    CHECK_EQ(decapsulate(pair.private_key, ATTRS(A_ULONG(CKA_VALUE_LEN, 15)), ciphertext).rv,
             CKR_KEY_SIZE_RANGE);
    CHECK_EQ(decapsulate(pair.private_key, ATTRS(A_BYTES(CKA_VALUE, bytes_random(32))), ciphertext).rv,
             CKR_TEMPLATE_INCONSISTENT);
    CHECK_OK(client_set(session, pair.public_key, ATTRS(A_FALSE(CKA_ENCAPSULATE))));
    CHECK_EQ(encapsulate(pair.public_key, NO_ATTRS, &ciphertext).rv, CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(client_count(session, NO_ATTRS), 2);
}

TEST(the_new_key_obeys_templates_and_the_rules_for_wrapping)
{
    if (!start_with(CKM_ML_KEM))
        return;
    struct attrs hidden = ATTRS(A_TRUE(CKA_SENSITIVE), A_FALSE(CKA_EXTRACTABLE));
    struct key_pair pair, plain = new_pair(kem, NO_ATTRS);
    struct bytes ciphertext;
    client_check_attrs(session, key_of(encapsulate(plain.public_key, NO_ATTRS, &ciphertext)),
                       ATTRS(A_TRUE(CKA_SENSITIVE), A_TRUE(CKA_EXTRACTABLE), A_FALSE(CKA_ALWAYS_SENSITIVE),
                             A_FALSE(CKA_LOCAL), A_ULONG(CKA_KEY_TYPE, CKK_GENERIC_SECRET),
                             A_ULONG(CKA_VALUE_LEN, 32)));

    CHECK_OK(generate(kem,
                      ATTRS(A_ULONG(CKA_PARAMETER_SET, kem->id), NESTED(CKA_ENCAPSULATE_TEMPLATE, hidden)),
                      ATTRS(NESTED(CKA_DECAPSULATE_TEMPLATE, hidden)), &pair));
    CHECK_EQ(encapsulate(pair.public_key, ATTRS(READABLE), &ciphertext).rv, CKR_TEMPLATE_INCONSISTENT);
    client_check_attrs(session, key_of(encapsulate(pair.public_key, NO_ATTRS, &ciphertext)), hidden);
    CHECK_EQ(decapsulate(pair.private_key, ATTRS(READABLE), ciphertext).rv, CKR_TEMPLATE_INCONSISTENT);
    client_check_attrs(session, key_of(decapsulate(pair.private_key, NO_ATTRS, ciphertext)), hidden);

    CK_OBJECT_HANDLE both = key_of(decapsulate(
        pair.private_key, secret_attrs(CKK_AES, ATTRS(A_TRUE(CKA_WRAP), A_TRUE(CKA_DECRYPT))), ciphertext));
    CHECK_EQ(
        client_try_wrap(session, KWP, both,
                        secret_import(session, CKK_AES, bytes_random(16), ATTRS(A_TRUE(CKA_EXTRACTABLE)))),
        CKR_KEY_NOT_WRAPPABLE);

    /* Whoever can decapsulate could have the SO's key again, with other attributes. */
    CHECK_OK(p11->C_Logout(session));
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    struct attrs trusted = secret_attrs(CKK_AES, ATTRS(A_TRUE(CKA_WRAP), A_FALSE(CKA_PRIVATE),
                                                       A_FALSE(CKA_EXTRACTABLE), A_TRUE(CKA_TRUSTED)));
    CHECK_EQ(encapsulate(plain.public_key, trusted, &ciphertext).rv, CKR_TEMPLATE_INCONSISTENT);
}

/* ---- Secrets in memory */

enum { SECRET_SIZE = 32 };

/* The child's own copies are in shared memory, which the search leaves out. */
static struct shared {
    CK_BYTE seed[64], value[5000], secret[SECRET_SIZE];
} * shared;

static void read_into(CK_OBJECT_HANDLE key, CK_ATTRIBUTE_TYPE type, void *value, size_t room)
{
    CHECK_OK(p11->C_GetAttributeValue(session, key, &(CK_ATTRIBUTE){ type, value, room }, 1));
}

static void use_and_log_out(void *argument)
{
    const struct set *set = argument;
    struct bytes ciphertext;
    session = client_start_in_child();
    struct key_pair pair = new_pair(set, ATTRS(READABLE));
    read_into(pair.private_key, CKA_SEED, shared->seed, sizeof shared->seed);
    read_into(pair.private_key, CKA_VALUE, shared->value, sizeof shared->value);
    if (set->type == CKK_ML_KEM)
        read_into(key_of(encapsulate(pair.public_key, ATTRS(READABLE), &ciphertext)), CKA_VALUE,
                  shared->secret, SECRET_SIZE);
    CHECK_EQ(raise(SIGSTOP), 0);
    if (set->type == CKK_ML_KEM)
        key_of(decapsulate(pair.private_key, NO_ATTRS, ciphertext));
    else
        client_sign(session, MECH(CKM_ML_DSA), pair.private_key, TEXT("m"));
    CHECK_EQ(raise(SIGSTOP), 0);
    CHECK_OK(p11->C_Logout(session));
    CHECK_EQ(raise(SIGSTOP), 0);
}

static void end_child(void *child)
{
    if (kill(*(pid_t *)child, SIGKILL) == 0)
        waitpid(*(pid_t *)child, NULL, 0);
}

static void search_at_each_stop(const struct set *set)
{
    pid_t *child = test_alloc(sizeof *child);
    *child = test_fork(use_and_log_out, (void *)set);
    test_defer(end_child, child);
    for (int stop = 0, status = 0; stop < 3; stop++) {
        CHECK(waitpid(*child, &status, WUNTRACED) == *child && WIFSTOPPED(status));
        struct memory_search *search = memory_search_new();
        memory_search_add(search, "the seed", shared->seed, set->type == CKK_ML_KEM ? 64 : 32);
        memory_search_add(search, "the secret vector", shared->value + 128, 1024);
        memory_search_add(search, "the hedging key or the shared secret",
                          set->type == CKK_ML_KEM ? shared->secret : shared->value + 32, SECRET_SIZE);
        for (const struct memory_finding *found = memory_search_run(search, *child); found->name; found++) {
            test_context("%s, stop %d: %s in %s", set->name, stop, found->name,
                         found->dumpable ? found->dumpable : "secret memory");
            CHECK(!found->dumpable && !found->anywhere == (stop == 2));
        }
        CHECK(stop == 2 || kill(*child, SIGCONT) == 0);
    }
}

TEST(secrets_lie_only_in_secret_memory_and_go_with_the_login)
{
    client_need_own_store();
    if (!start_with(CKM_ML_KEM))
        return;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitizer's own memory is too large to search");
#endif
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    search_at_each_stop(&dsa[2]);
    search_at_each_stop(&kem[2]);
    munmap(shared, sizeof *shared);
}
