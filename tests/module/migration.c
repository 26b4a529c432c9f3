/* What SoftHSM says of a token's objects, gpuhsm says too once `gpuhsm migrate` has copied them. */
#include "include/gpuhsm.h"
#include "tests/support/daemon.h"
#include "tests/support/reference_curves.h"
#include "tests/support/secrets.h"
#include "tests/support/softhsm.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define STORED(label) A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, label)
#define SECRET_THAT_WRAPS A_TRUE(CKA_SENSITIVE), A_TRUE(CKA_EXTRACTABLE)

static const char *folder;

static CK_SESSION_HANDLE start_softhsm(void)
{
    client_need_own_store();
    return softhsm_start(folder = test_scratch_dir());
}

static void become(CK_SESSION_HANDLE session, CK_USER_TYPE user)
{
    const char *pin = user == CKU_SO ? SO_PIN : USER_PIN;
    CHECK_OK(p11->C_Logout(session));
    CHECK_OK(p11->C_Login(session, user, (CK_UTF8CHAR *)pin, strlen(pin)));
}

static void run_command(void *arguments)
{
    const char *const *given = arguments;
    CHECK(freopen(given[0], "w", stderr) && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0);
    execl(given[1], "gpuhsm", "migrate", folder, given[2], (char *)NULL);
    FAIL("cannot run %s", given[1]);
}

/* Into an empty store, with gpuhsm as the module from then on. Returns what the command printed. */
static const char *migrate(const char *option, int wanted_status)
{
    const char *module = test_module_path(), *output = test_format("%s/output", test_scratch_dir());
    const char *command = test_format("%.*s/../gpuhsm", (int)(strrchr(module, '/') - module), module);
    char *text = test_alloc(BUFSIZ);
    int status;

    client_prepare_blank();
    test_setenv("GPUHSM_PIN", USER_PIN);
    test_setenv("GPUHSM_SO_PIN", SO_PIN);
    CHECK(waitpid(test_fork(run_command, (const char *[]){ output, command, option }), &status, 0) > 0);
    FILE *file = fopen(output, "r");
    CHECK(file && fread(text, 1, BUFSIZ - 1, file) > 0 && fclose(file) == 0);
    CHECK_MSG(WIFEXITED(status) && WEXITSTATUS(status) == wanted_status, "status %#x: %s", status, text);
    return text;
}

static CK_SESSION_HANDLE start_migrated(void)
{
    client_initialize();
    return client_login(client_open(READ_WRITE));
}

static CK_OBJECT_HANDLE find(CK_SESSION_HANDLE session, CK_OBJECT_CLASS class, const char *label)
{
    return client_find(session, ATTRS(A_ULONG(CKA_CLASS, class), A_TEXT(CKA_LABEL, label)));
}

static CK_OBJECT_HANDLE generate_aes(CK_SESSION_HANDLE session, struct attrs more)
{
    return key_of(
        secret_generate_with(session, CKM_AES_KEY_GEN, attrs_with(ATTRS(A_ULONG(CKA_VALUE_LEN, 32)), more)));
}

static void generate_rsa(CK_SESSION_HANDLE session, const char *label, struct attrs private_attrs)
{
    CHECK_OK(client_generate(session, ATTRS(STORED(label), A_ULONG(CKA_MODULUS_BITS, 1024)),
                             attrs_with(ATTRS(STORED(label)), private_attrs), &(struct key_pair){ 0 }));
}

static void make_every_kind(CK_SESSION_HANDLE session)
{
    CK_MECHANISM_TYPE allowed[] = { CKM_RSA_PKCS, CKM_SHA256_RSA_PKCS };
    CK_ATTRIBUTE imposed[] = { A_ULONG(CKA_KEY_TYPE, CKK_AES), A_TRUE(CKA_SENSITIVE), A_TEXT(CKA_ID, "in") };
    CK_KEY_TYPE secrets[] = { CKK_AES,         CKK_GENERIC_SECRET, CKK_SHA_1_HMAC, CKK_SHA224_HMAC,
                              CKK_SHA256_HMAC, CKK_SHA384_HMAC,    CKK_SHA512_HMAC };
    CK_BYTE block[16] = { 0 };
    CK_KEY_DERIVATION_STRING_DATA derivation = { block, sizeof block };

    generate_rsa(session, "rsa",
                 ATTRS(A_TEXT(CKA_ID, "\1\2"), A_TRUE(CKA_SENSITIVE), A_TRUE(CKA_ALWAYS_AUTHENTICATE),
                       A_TEXT(CKA_START_DATE, "20200131"), A_TEXT(CKA_END_DATE, "00000000"),
                       A_TEXT(CKA_SUBJECT, "subject"), { CKA_ALLOWED_MECHANISMS, allowed, sizeof allowed },
                       { CKA_UNWRAP_TEMPLATE, imposed, sizeof imposed }));
    client_create(session, ref_private_attrs(ref_usual_key(), ATTRS(STORED("imported"), READABLE)));
    client_create(session, ref_public_attrs(ref_usual_key(), ATTRS(STORED("imported"), A_TRUE(CKA_PRIVATE))));
    FOR_EACH_CURVE (curve) {
        struct key_pair pair;
        CHECK_OK(curve_generate(session, curve < ED25519 ? curve->generation : ED25519->generation,
                                ATTRS(STORED(curve->name), A_BYTES(CKA_EC_PARAMS, curve->parameters)),
                                ATTRS(STORED(curve->name), A_TRUE(CKA_SENSITIVE), A_TRUE(CKA_DERIVE)),
                                &pair));
        if (curve < ED25519 && curve->size >= 32)
            key_of(
                client_derive(session, mech_ecdh(CKD_NULL, (struct bytes){ 0 }, curve_key_new(curve).point),
                              pair.private_key,
                              secret_attrs(CKK_AES, ATTRS(STORED(curve->name), A_ULONG(CKA_VALUE_LEN, 32)))));
    }
    for (size_t i = 0; i < TEST_COUNT(secrets); i++)
        secret_import(session, secrets[i], bytes_random(32),
                      ATTRS(STORED(test_format("secret %zu", i)), READABLE, A_BOOL(CKA_PRIVATE, i % 2)));
    CK_OBJECT_HANDLE key = generate_aes(
        session, ATTRS(STORED("aes \xff\n"), SECRET_THAT_WRAPS, A_TRUE(CKA_DERIVE), A_FALSE(CKA_COPYABLE)));
    key_of(client_unwrap(session, MECH(CKM_AES_KEY_WRAP), key,
                         client_wrap(session, MECH(CKM_AES_KEY_WRAP), key, key),
                         secret_attrs(CKK_AES, ATTRS(STORED("unwrapped"), A_TRUE(CKA_WRAP_WITH_TRUSTED)))));
    key_of(client_derive(session, &(CK_MECHANISM){ CKM_AES_ECB_ENCRYPT_DATA, &derivation, sizeof derivation },
                         key, secret_attrs(CKK_AES, ATTRS(STORED("derived"), A_ULONG(CKA_VALUE_LEN, 16)))));
    client_create(session, attrs_of_data("open", ATTRS(A_TRUE(CKA_TOKEN), A_FALSE(CKA_MODIFIABLE))));
    client_create(session, attrs_of_data("private", ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_PRIVATE),
                                                          A_BYTES(CKA_VALUE, bytes_random(100000)),
                                                          A_TEXT(CKA_APPLICATION, "application"))));
    become(session, CKU_SO);
    generate_aes(session, ATTRS(STORED("trusted"), A_FALSE(CKA_PRIVATE), A_TRUE(CKA_TRUSTED),
                                { CKA_WRAP_TEMPLATE, imposed, sizeof imposed }));
    client_create(session, ATTRS(STORED("certificate"), A_ULONG(CKA_CLASS, CKO_CERTIFICATE),
                                 A_ULONG(CKA_CERTIFICATE_TYPE, CKC_X_509), A_TEXT(CKA_SUBJECT, "subject"),
                                 A_TEXT(CKA_VALUE, "value"), A_TEXT(CKA_SERIAL_NUMBER, "\2\1\7"),
                                 A_ULONG(CKA_CERTIFICATE_CATEGORY, 2), A_TRUE(CKA_TRUSTED)));
    become(session, CKU_USER);
}

/* Every value that the module reveals, of all the attributes that SoftHSM knows. */
static struct attrs read_all(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object)
{
    static const CK_ATTRIBUTE_TYPE arrays[] = { CKA_WRAP_TEMPLATE, CKA_UNWRAP_TEMPLATE,
                                                CKA_ALLOWED_MECHANISMS };
    enum { PLAIN_TYPES = CKA_WRAP_WITH_TRUSTED + 1 };
    struct attrs all = { test_alloc(sizeof(CK_ATTRIBUTE[PLAIN_TYPES + TEST_COUNT(arrays)])), 0 };

    for (size_t i = 0; i < PLAIN_TYPES + TEST_COUNT(arrays); i++) {
        CK_ATTRIBUTE item = { i < PLAIN_TYPES ? i : arrays[i - PLAIN_TYPES], NULL, 0 };
        if (p11->C_GetAttributeValue(session, object, &item, 1) != CKR_OK)
            continue;
        CK_ATTRIBUTE *nested = item.pValue = test_alloc(item.ulValueLen + 1);
        /* 2.6.1 cannot give back the dates of a private object. */
        if (p11->C_GetAttributeValue(session, object, &item, 1) != CKR_OK)
            continue;
        if (item.type == CKA_WRAP_TEMPLATE || item.type == CKA_UNWRAP_TEMPLATE) {
            for (size_t k = 0; k < item.ulValueLen / sizeof *nested; k++)
                nested[k].pValue = test_alloc(nested[k].ulValueLen);
            CHECK_OK(p11->C_GetAttributeValue(session, object, &item, 1));
        }
        /* gpuhsm fills these in. */
        if (!(item.type == CKA_PUBLIC_KEY_INFO && item.ulValueLen == 0) &&
            !(item.type == CKA_VALUE_LEN && *(CK_ULONG *)item.pValue == 0))
            all.items[all.count++] = item;
    }
    return all;
}

static void check_includes(struct attrs got, struct attrs want)
{
    for (const CK_ATTRIBUTE *wanted = want.items; wanted < want.items + want.count; wanted++) {
        const CK_ATTRIBUTE *item = got.items;
        while (item < got.items + got.count && item->type != wanted->type)
            item++;
        CHECK_MSG(item < got.items + got.count, "attribute %#lx is missing", wanted->type);
        CHECK_MSG(item->ulValueLen == wanted->ulValueLen, "attribute %#lx has another size", wanted->type);
        CK_ULONG count = item->ulValueLen / sizeof *item;
        if (item->type == CKA_WRAP_TEMPLATE || item->type == CKA_UNWRAP_TEMPLATE)
            check_includes((struct attrs){ item->pValue, count }, (struct attrs){ wanted->pValue, count });
        else
            CHECK_MSG(memcmp(item->pValue, wanted->pValue, item->ulValueLen) == 0, "attribute %#lx differs",
                      wanted->type);
    }
}

TEST(every_attribute_of_every_kind_stays)
{
    enum { ROOM = 64 };
    CK_SESSION_HANDLE session = start_softhsm();
    CK_OBJECT_HANDLE objects[ROOM];
    struct attrs names[ROOM], before[ROOM];
    struct bytes message = bytes_random(32);
    CK_ULONG count = 0;

    make_every_kind(session);
    CHECK_OK(p11->C_FindObjectsInit(session, NULL, 0));
    CHECK_OK(p11->C_FindObjects(session, objects, ROOM, &count));
    CHECK_OK(p11->C_FindObjectsFinal(session));
    for (size_t i = 0; i < count; i++) {
        before[i] = read_all(session, objects[i]);
        names[i] =
            attrs_with(NO_ATTRS, ATTRS(A_BYTES(CKA_CLASS, client_get(session, objects[i], CKA_CLASS)),
                                       A_BYTES(CKA_LABEL, client_get(session, objects[i], CKA_LABEL))));
    }
    struct bytes encrypted = client_encrypt(session, mech_with(CKM_AES_CBC, bytes_filled(16, 0)),
                                            find(session, CKO_SECRET_KEY, "derived"), message);
    CK_TOKEN_INFO info = client_token_info(0);

    migrate(NULL, 0);
    session = start_migrated();
    CHECK_MEM(client_token_info(0).label, info.label, sizeof info.label);
    CHECK_MEM(client_token_info(0).serialNumber, info.serialNumber, sizeof info.serialNumber);
    CHECK(count > 20 && client_count(session, NO_ATTRS) == count);
    for (size_t i = 0; i < count; i++) {
        test_context("%.*s", (int)names[i].items[1].ulValueLen, (const char *)names[i].items[1].pValue);
        check_includes(read_all(session, client_find(session, names[i])), before[i]);
    }
    client_check_attrs(session, find(session, CKO_PRIVATE_KEY, "rsa"),
                       ATTRS(A_TRUE(CKA_LOCAL), A_TRUE(CKA_NEVER_EXTRACTABLE), A_TRUE(CKA_ALWAYS_SENSITIVE),
                             A_TEXT(CKA_START_DATE, "20200131")));
    FOR_EACH_SIGNING_CURVE (curve)
        curve_check_signs(session, find(session, CKO_PRIVATE_KEY, curve->name),
                          curve_key_of_object(curve, session, find(session, CKO_PUBLIC_KEY, curve->name)));
    CHECK_SAME(client_decrypt(session, mech_with(CKM_AES_CBC, bytes_filled(16, 0)),
                              find(session, CKO_SECRET_KEY, "derived"), encrypted),
               message);
    ref_check_signs(session, find(session, CKO_PRIVATE_KEY, "imported"), ref_usual_key());
    CK_OBJECT_HANDLE agreeing = find(session, CKO_PRIVATE_KEY, X25519->name);
    struct curve_key peer = curve_key_new(X25519);
    CK_OBJECT_HANDLE agreed =
        key_of(client_derive(session, mech_ecdh(CKD_NULL, (struct bytes){ 0 }, peer.point), agreeing,
                             secret_attrs(CKK_GENERIC_SECRET, ATTRS(READABLE))));
    CHECK_SAME(
        client_get(session, agreed, CKA_VALUE),
        curve_agree(peer, curve_key_of_object(X25519, session, find(session, CKO_PUBLIC_KEY, X25519->name))));
    become(session, CKU_SO);
}

TEST(the_wrapping_rules_hold_and_the_keys_that_they_restrict_are_named)
{
    CK_MECHANISM_TYPE oaep = CKM_RSA_PKCS_OAEP;
    const struct {
        const char *label;
        CK_OBJECT_CLASS class;
        CK_RV wrapping;
        bool named;
    } keys[] = {
        { "generated", CKO_SECRET_KEY, CKR_KEY_NOT_WRAPPABLE, true },
        { "only wraps", CKO_SECRET_KEY, CKR_OK, false },
        { "imported", CKO_SECRET_KEY, CKR_OK, true },
        { "trusted", CKO_SECRET_KEY, CKR_OK, true },
        { "decrypts", CKO_PUBLIC_KEY, CKR_KEY_NOT_WRAPPABLE, true },
        { "signs raw", CKO_PUBLIC_KEY, CKR_KEY_NOT_WRAPPABLE, true },
        { "unwraps", CKO_PUBLIC_KEY, CKR_OK, false },
        { "another's", CKO_PUBLIC_KEY, CKR_OK, false },
    };
    CK_SESSION_HANDLE session = start_softhsm();

    generate_aes(session, ATTRS(STORED("target"), SECRET_THAT_WRAPS, A_FALSE(CKA_WRAP)));
    generate_aes(session, ATTRS(STORED("generated")));
    generate_aes(session, ATTRS(STORED("only wraps"), A_FALSE(CKA_DECRYPT)));
    secret_import(session, CKK_AES, bytes_random(32), ATTRS(STORED("imported")));
    generate_rsa(session, "decrypts", NO_ATTRS);
    generate_rsa(session, "signs raw", ATTRS(A_FALSE(CKA_DECRYPT)));
    generate_rsa(session, "unwraps",
                 ATTRS(A_FALSE(CKA_DECRYPT), { CKA_ALLOWED_MECHANISMS, &oaep, sizeof oaep }));
    become(session, CKU_SO);
    secret_import(session, CKK_AES, bytes_random(32),
                  ATTRS(STORED("trusted"), A_FALSE(CKA_PRIVATE), A_TRUE(CKA_TRUSTED)));
    client_create(session,
                  ref_public_attrs(ref_usual_key(), ATTRS(STORED("another's"), A_TRUE(CKA_TRUSTED))));

    const char *output = migrate(NULL, 0);
    session = start_migrated();
    for (size_t i = 0; i < TEST_COUNT(keys); i++) {
        CK_MECHANISM *mechanism = keys[i].class == CKO_SECRET_KEY
                                      ? MECH(CKM_AES_KEY_WRAP)
                                      : mech_oaep(SHA256_HASH, SHA256_HASH, (struct bytes){ 0 });
        test_context("%s", keys[i].label);
        CHECK_EQ(client_try_wrap(session, mechanism, find(session, keys[i].class, keys[i].label),
                                 find(session, CKO_SECRET_KEY, "target")),
                 keys[i].wrapping);
        CHECK_EQ(strstr(output, test_format("\"%s\"", keys[i].label)) != NULL, keys[i].named);
    }
    CK_OBJECT_HANDLE trusted = find(session, CKO_SECRET_KEY, "trusted");
    CHECK_EQ(p11->C_DecryptInit(session, MECH(CKM_AES_ECB), trusted), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_EQ(client_try_copy(session, trusted, ATTRS(A_FALSE(CKA_TRUSTED))), CKR_ACTION_PROHIBITED);
    CHECK_EQ(client_set(session, trusted, ATTRS(A_FALSE(CKA_TRUSTED))), CKR_ACTION_PROHIBITED);
    become(session, CKU_SO);
    CHECK_OK(client_set(session, trusted, ATTRS(A_FALSE(CKA_TRUSTED))));
    CHECK_OK(p11->C_DecryptInit(session, MECH(CKM_AES_ECB), trusted));
}

TEST(a_key_that_is_bound_to_pss_is_tried_and_paired)
{
    const struct ref_key *key = ref_usual_key();
    struct bytes info =
        bytes_join(bytes_of_hex("30820120300b06092a864886f70d01010a0382010f003082010a0282010100"),
                   bytes_join(ref_bytes(key->n), bytes_of_hex("0203010001")));
    CK_MECHANISM *pss = mech_pss(SHA256_HASH->pss, SHA256_HASH, SHA256_HASH, 32);
    CK_SESSION_HANDLE session = start_softhsm();

    client_create(session, ref_private_attrs(key, ATTRS(STORED("pss"), A_BYTES(CKA_PUBLIC_KEY_INFO, info))));
    client_create(session, ref_public_attrs(key, ATTRS(STORED("pss"))));
    migrate(NULL, 0);
    session = start_migrated();
    CHECK(ref_verify(key, pss, info, client_sign(session, pss, find(session, CKO_PRIVATE_KEY, "pss"), info)));
}

TEST(what_cannot_be_carried_is_named_and_stops_it_unless_skipped)
{
    CK_ATTRIBUTE guess[] = { A_TEXT(CKA_VALUE, "a guess") };
    CK_SESSION_HANDLE session = start_softhsm();

    generate_aes(session, ATTRS(STORED("good")));
    generate_aes(session, ATTRS(STORED("odd template"), { CKA_WRAP_TEMPLATE, guess, sizeof guess }));
    secret_import(session, CKK_DES3, bytes_random(24), ATTRS(STORED("des")));
    secret_import(session, CKK_MD5_HMAC, bytes_random(16), ATTRS(STORED("md5")));
    client_create(session, ref_private_attrs(ref_key_new(256, 256, "10001", 0), ATTRS(STORED("small"))));
    client_create(session, ATTRS(STORED("dsa"), A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY),
                                 A_ULONG(CKA_KEY_TYPE, CKK_DSA), A_TEXT(CKA_PRIME, "p"),
                                 A_TEXT(CKA_SUBPRIME, "q"), A_TEXT(CKA_BASE, "g"), A_TEXT(CKA_VALUE, "x")));
    client_create(session,
                  ATTRS(STORED("group"), A_ULONG(CKA_CLASS, CKO_DOMAIN_PARAMETERS),
                        A_ULONG(CKA_KEY_TYPE, CKK_DH), A_TEXT(CKA_PRIME, "p"), A_TEXT(CKA_BASE, "g")));
    client_create(session, ATTRS(STORED("pgp"), A_ULONG(CKA_CLASS, CKO_CERTIFICATE), A_TEXT(CKA_SUBJECT, "s"),
                                 A_ULONG(CKA_CERTIFICATE_TYPE, 0x80504750), A_TEXT(CKA_VALUE, "v")));
    client_create(session, curve_private_attrs(curve_key_new(P256), ATTRS(STORED("halves"))));
    client_create(session, curve_public_attrs(curve_key_new(P256), ATTRS(STORED("halves"))));

    const char *output = migrate(NULL, 1);
    const char *causes[] = {
        "cannot hold CKA_VALUE", "no DES keys",          "no MD5 keys", "512",
        "no DSA keys",           "no domain parameters", "no OpenPGP",  "match the public key",
        "match the private key", "without 9 objects"
    };
    for (size_t i = 0; i < TEST_COUNT(causes); i++)
        CHECK_CONTAINS(output, causes[i]);
    client_initialize();
    CHECK(!(client_token_info(0).flags & CKF_TOKEN_INITIALIZED));
    CHECK_OK(p11->C_Finalize(NULL));

    CHECK_CONTAINS(migrate("--skip", 0), "Migrated 1 of 10 objects");
    session = start_migrated();
    CHECK_EQ(client_find(session, NO_ATTRS), find(session, CKO_SECRET_KEY, "good"));
}

struct single {
    struct attrs object;
    CK_RV finding;
};

static int get_single(void *context, CK_ULONG index, struct gpuhsm_template *object)
{
    const struct single *single = context;
    *object = (struct gpuhsm_template){ single->object.items, single->object.count };
    return index == 0;
}

static int note_finding(void *context, CK_ULONG index, CK_RV finding)
{
    (void)index;
    ((struct single *)context)->finding = finding;
    return 0;
}

static int agree_if_sound(void *context)
{
    return ((struct single *)context)->finding == CKR_OK;
}

/* Returns what the module finds wrong with the object, or else its answer. */
static CK_RV migrate_single(CK_SLOT_ID slot, struct attrs object)
{
    struct single single = { object, CKR_OK };
    struct gpuhsm_migration migration = { sizeof migration,
                                          "label",
                                          "serial",
                                          (CK_UTF8CHAR *)SO_PIN,
                                          (CK_UTF8CHAR *)USER_PIN,
                                          strlen(SO_PIN),
                                          strlen(USER_PIN),
                                          1,
                                          &single,
                                          get_single,
                                          note_finding,
                                          agree_if_sound };
    CK_INTERFACE *interface;

    CHECK_OK(
        client_functions_3_0()->C_GetInterface((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, NULL, &interface, 0));
    CK_RV rv = ((const struct gpuhsm_functions *)interface->pFunctionList)->migrate_token(slot, &migration);
    return single.finding != CKR_OK ? single.finding : rv;
}

/* All its numbers agree, but one of its two factors is itself a modulus. */
TEST(an_rsa_key_with_a_composite_factor_fails_its_trial)
{
    const struct ref_key *good = ref_key_new(512, 520, "10001", 0);
    const struct ref_key *bad = ref_key_of_primes(ref_key_new(256, 256, "10001", 0)->n, good->q, "10001");

    client_need_own_store();
    client_start();
    CHECK_EQ(migrate_single(1, ref_private_attrs(bad, NO_ATTRS)), CKR_FUNCTION_FAILED);
    CHECK_OK(migrate_single(1, ref_private_attrs(good, NO_ATTRS)));
}

TEST(lattice_keys_are_tried)
{
    client_need_own_store();
    CK_SESSION_HANDLE session = client_start();
    struct attrs dsa = ATTRS(A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), A_ULONG(CKA_KEY_TYPE, CKK_ML_DSA),
                             A_ULONG(CKA_PARAMETER_SET, CKP_ML_DSA_87), A_BYTES(CKA_SEED, bytes_random(32)));
    struct attrs kem = ATTRS(A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), A_ULONG(CKA_KEY_TYPE, CKK_ML_KEM),
                             A_ULONG(CKA_PARAMETER_SET, CKP_ML_KEM_512), READABLE);

    if (p11->C_GetMechanismInfo(client_slot, CKM_ML_DSA, &(CK_MECHANISM_INFO){ 0 }) != CKR_OK) {
        CHECK_EQ(migrate_single(1, dsa), CKR_PARAMETER_SET_NOT_SUPPORTED);
        return;
    }
    struct bytes value = client_get(
        session, client_create(session, attrs_with(kem, ATTRS(A_BYTES(CKA_SEED, bytes_random(64))))),
        CKA_VALUE);
    CHECK_OK(migrate_single(1, dsa));
    CHECK_OK(migrate_single(2, attrs_with(kem, ATTRS(A_BYTES(CKA_VALUE, value)))));
    value.data[0] ^= 1;
    CHECK_EQ(migrate_single(3, attrs_with(kem, ATTRS(A_BYTES(CKA_VALUE, value)))),
             CKR_ATTRIBUTE_VALUE_INVALID);
}

TEST(no_history_is_forged_in_a_token_that_exists_or_through_the_daemon)
{
    struct attrs forgery =
        secret_attrs(CKK_AES, ATTRS(A_BYTES(CKA_VALUE, bytes_random(16)), A_TRUE(CKA_LOCAL)));
    CK_SESSION_HANDLE session = client_start();

    CHECK_EQ(client_try_create(session, forgery), CKR_ATTRIBUTE_READ_ONLY);
    CHECK_OK(p11->C_CloseSession(session));
    CHECK_EQ(migrate_single(0, forgery), daemon_is_wanted() ? CKR_ACTION_PROHIBITED : CKR_DEVICE_REMOVED);
    CHECK_EQ(migrate_single(1, forgery), daemon_is_wanted() ? CKR_ACTION_PROHIBITED : CKR_OK);
    CHECK_EQ(client_count(client_login(client_open(READ_WRITE)), NO_ATTRS), 0);
}
