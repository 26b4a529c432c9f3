/*
 * Fails each allocation of a call in turn: ours, those of secret memory, OpenSSL's and SQLite's. The call
 * must give the right answer or CKR_HOST_MEMORY, work when tried again, and leave nothing behind.
 */
#include "tests/support/reference.h"
#include "tests/unit/token/failing_memory.h"

#include "pkcs11/vendor.h"

#include <fcntl.h>
#include <unistd.h>

#define P256 ((CK_ATTRIBUTE){ CKA_EC_PARAMS, "\6\10\x2a\x86\x48\xce\x3d\3\1\7", 10 })
#define ED25519 ((CK_ATTRIBUTE){ CKA_EC_PARAMS, "\6\3\x2b\x65\x70", 5 })
#define STORED(label) A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, label)
#define ARGS(attrs) (attrs).items, (attrs).count

enum {
    FOR_GOOD_EVERY = 5, /* at so many allocations, a second round fails all the later ones too */
    RSA_STRIDE = 11,    /* the search for primes is slow, and repeats the same allocations */
    OBJECTS = 9,        /* in the token at the start */
    ROOM = 2048,
};

static const char *path;
static struct bytes saved_store;
static struct gpuhsm_backup backup;
static const struct ref_key *rsa;
static CK_SESSION_HANDLE session;
static CK_OBJECT_HANDLE key, other_key;
static CK_BYTE data[32] = "what is signed";
static struct bytes known; /* an input or an answer from a run with enough memory */

static CK_RV generate(CK_MECHANISM_TYPE type, CK_ATTRIBUTE size, const char *label)
{
    struct attrs public_attrs = ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_ID, label), size);
    struct attrs private_attrs = ATTRS(STORED(label), A_TRUE(CKA_DERIVE), A_TRUE(CKA_EXTRACTABLE));
    CK_OBJECT_HANDLE made[2];

    return p11->C_GenerateKeyPair(session, MECH(type), ARGS(public_attrs), ARGS(private_attrs), made,
                                  made + 1);
}

static void generate_secret(CK_MECHANISM_TYPE type, const char *label, struct attrs uses)
{
    struct attrs attrs = attrs_with(uses, ATTRS(STORED(label), A_ULONG(CKA_VALUE_LEN, 32)));

    CHECK_OK(p11->C_GenerateKey(session, MECH(type), ARGS(attrs), &key));
}

static void close_backup(void *unused)
{
    (void)unused;
    close(backup.descriptor);
}

static void save_store(void)
{
    int file = open(path, O_RDONLY);

    saved_store = bytes_filled((size_t)lseek(file, 0, SEEK_END), 0);
    CHECK(pread(file, saved_store.data, saved_store.size, 0) == (ssize_t)saved_store.size &&
          close(file) == 0);
}

static void new_backup(void)
{
    backup =
        (struct gpuhsm_backup){ .size = sizeof backup, .passphrase = data, .passphrase_size = sizeof data };
    backup.descriptor = open(test_format("%s/backup", test_scratch_dir()), O_RDWR | O_CREAT, 0600);
    test_defer(close_backup, NULL);
}

static void finalize(void *unused)
{
    p11->C_Finalize(unused);
}

/* The layers that are linked in, since only their allocations can be reached. */
static void make_store(void)
{
    const char *directory = test_scratch_dir();

    test_setenv("GPUHSM_STORE", directory);
    test_setenv("GPUHSM_ENGINE", "cpu");
    path = test_format("%s/store.db", directory);
    rsa = ref_key_new(512, 512, "10001", 0);
    CHECK_OK(C_GetFunctionList(&p11));
    client_initialize();
    test_defer(finalize, NULL);
    client_make_token(0, TOKEN_LABEL);
    session = client_login(client_open(READ_WRITE));
    client_create(session, ref_private_attrs(rsa, ATTRS(STORED("rsa"), A_TRUE(CKA_DECRYPT))));
    client_create(session, ref_public_attrs(rsa, ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_ID, "rsa"))));
    CHECK_OK(generate(CKM_EC_KEY_PAIR_GEN, P256, "ec"));
    CHECK_OK(generate(CKM_EC_EDWARDS_KEY_PAIR_GEN, ED25519, "ed"));
    generate_secret(CKM_AES_KEY_GEN, "aes", ATTRS(A_TRUE(CKA_ENCRYPT), A_TRUE(CKA_DERIVE)));
    generate_secret(CKM_AES_KEY_GEN, "wrap", ATTRS(A_TRUE(CKA_WRAP), A_TRUE(CKA_UNWRAP)));
    generate_secret(CKM_GENERIC_SECRET_KEY_GEN, "hmac", ATTRS(A_TRUE(CKA_DERIVE)));
    CHECK_OK(p11->C_Finalize(NULL));
    save_store();
    new_backup();
}

struct trial {
    const char *name;
    CK_RV (*call)(const struct trial *trial);
    const char *label; /* of key; other_key is its public half, if it has one */
    CK_MECHANISM_TYPE mechanism;
    int gain; /* in objects of the token */
    void (*prepare)(const struct trial *trial);
};

static void begin_round(const struct trial *trial)
{
    int file = open(path, O_WRONLY | O_TRUNC);

    CHECK(write(file, saved_store.data, saved_store.size) == (ssize_t)saved_store.size && close(file) == 0);
    client_initialize();
    session = client_login(client_open(READ_WRITE));
    if (trial->label)
        other_key = key = client_find(session, LABELLED(trial->label));
    if (trial->label && client_count(session, ATTRS(A_TEXT(CKA_ID, trial->label))) == 1)
        other_key = client_find(session, ATTRS(A_TEXT(CKA_ID, trial->label)));
    if (trial->prepare)
        trial->prepare(trial);
}

static size_t count_objects(void)
{
    session = client_login(client_restart());
    return client_count(session, ATTRS(A_TRUE(CKA_TOKEN)));
}

/* Returns whether the call got as far as that allocation. */
static bool run_round(const struct trial *trial, long failing, bool for_good, long *refusals)
{
    begin_round(trial);
    memory_fail(failing, for_good);
    CK_RV rv = trial->call(trial);
    bool reached = memory_stop_failing();

    if (rv != CKR_OK) {
        CHECK_EQ(rv, CKR_HOST_MEMORY);
        CHECK(reached);
        ++*refusals;
        CHECK_OK(trial->call(trial));
    }
    if (trial->gain)
        CHECK_EQ(count_objects(), OBJECTS + trial->gain);
    CHECK_OK(p11->C_Finalize(NULL));
    return reached;
}

/* OpenSSL keeps a few blocks in its caches. A leak differs from those in growing when it is repeated. */
static bool run_without_leaks(const struct trial *trial, long failing, bool for_good, long *refusals)
{
    test_context("%s, allocation %ld%s", trial->name, failing, for_good ? " and all after it" : "");
    memory_track();
    bool reached = run_round(trial, failing, for_good, refusals);
    size_t held = memory_still_held();

    if (held > 0) {
        run_round(trial, failing, for_good, refusals);
        CHECK_MSG(memory_still_held() <= held, "%zu blocks leak each time", held);
    }
    return reached;
}

static void try_all(const struct trial *trials, size_t count)
{
    make_store();
    for (const struct trial *trial = trials; trial < trials + count; trial++) {
        long refusals = 0, failing = 0;

        test_context("%s", trial->name);
        run_round(trial, -1, false, &refusals);
        while (run_without_leaks(trial, failing, false, &refusals)) {
            if (failing % FOR_GOOD_EVERY == 0)
                run_without_leaks(trial, failing, true, &refusals);
            failing += trial->mechanism == CKM_RSA_PKCS_KEY_PAIR_GEN && trial->gain == 2 ? RSA_STRIDE : 1;
        }
        test_note("%s: %ld allocations", trial->name, failing);
        CHECK(refusals > 0);
    }
}

#define TRY_ALL(trials) try_all(trials, TEST_COUNT(trials))

/* ---- Tokens and logins */

static void shut_down(const struct trial *trial)
{
    (void)trial;
    CHECK_OK(p11->C_Finalize(NULL));
}

static CK_RV start_up(const struct trial *trial)
{
    CK_TOKEN_INFO info;
    CK_RV rv = p11->C_Initialize(NULL);

    (void)trial;
    if (rv == CKR_OK && (rv = p11->C_GetTokenInfo(0, &info)) == CKR_OK)
        CHECK((info.flags & (CKF_USER_PIN_INITIALIZED | CKF_USER_PIN_LOCKED)) == CKF_USER_PIN_INITIALIZED);
    if (rv == CKR_OK && (rv = p11->C_OpenSession(0, READ_WRITE, NULL, NULL, &session)) == CKR_OK)
        rv = p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN));
    if (rv != CKR_OK)
        p11->C_Finalize(NULL);
    return rv;
}

static CK_RV change_pin(const struct trial *trial)
{
    (void)trial;
    return p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), TEXT_ARGS(USER_PIN));
}

static CK_RV make_token(const struct trial *trial)
{
    (void)trial;
    return p11->C_InitToken(1, TEXT_ARGS(SO_PIN), (CK_BYTE *)"another                         ");
}

static void become_so(const struct trial *trial)
{
    (void)trial;
    CHECK_OK(p11->C_Logout(session));
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
}

static CK_RV back_up(const struct trial *trial)
{
    (void)trial;
    CHECK(ftruncate(backup.descriptor, 0) == 0 && lseek(backup.descriptor, 0, SEEK_SET) == 0);
    return vendor_functions.write_backup(session, &backup);
}

static void close_sessions(const struct trial *trial)
{
    (void)trial;
    CHECK_OK(p11->C_CloseAllSessions(0));
}

static CK_RV restore(const struct trial *trial)
{
    (void)trial;
    return vendor_functions.restore_backup(0, TEXT_ARGS(SO_PIN), &backup);
}

static CK_RV repair(const struct trial *trial)
{
    struct gpuhsm_check check = { .size = sizeof check };
    CK_RV rv = vendor_functions.check(0, GPUHSM_REPAIR, &check);

    (void)trial;
    CHECK_EQ(check.faults, 0);
    return rv;
}

TEST(tokens_and_logins)
{
    static const struct trial trials[] = {
        { "starting", .call = start_up, .prepare = shut_down },
        { "a change of PIN", .call = change_pin },
        { "a new token", .call = make_token },
        { "a backup", .call = back_up, .prepare = become_so },
        { "a restore", .call = restore, .prepare = close_sessions },
        { "a repair", .call = repair },
    };

    TRY_ALL(trials);
}

/* ---- Objects */

static struct attrs to_import;

static CK_RV import(const struct trial *trial)
{
    (void)trial;
    return p11->C_CreateObject(session, ARGS(to_import), &key);
}

static CK_RV make_pair(const struct trial *trial)
{
    if (trial->mechanism == CKM_RSA_PKCS_KEY_PAIR_GEN)
        return generate(trial->mechanism, A_ULONG(CKA_MODULUS_BITS, 1024), "new");
    return generate(trial->mechanism, trial->mechanism == CKM_EC_KEY_PAIR_GEN ? P256 : ED25519, "new");
}

static CK_RV copy(const struct trial *trial)
{
    (void)trial;
    return p11->C_CopyObject(session, key, NULL, 0, &other_key);
}

static CK_RV relabel(const struct trial *trial)
{
    (void)trial;
    return p11->C_SetAttributeValue(session, key, &A_TEXT(CKA_LABEL, "renamed"), 1);
}

static CK_RV destroy(const struct trial *trial)
{
    (void)trial;
    return p11->C_DestroyObject(session, key);
}

static void begin_search(const struct trial *trial)
{
    (void)trial;
    CHECK_OK(p11->C_FindObjectsInit(session, &A_ULONG(CKA_CLASS, CKO_SECRET_KEY), 1));
}

static CK_RV go_on_searching(const struct trial *trial)
{
    CK_OBJECT_HANDLE found[8];
    CK_ULONG count = 0;
    CK_RV rv = p11->C_FindObjects(session, found, TEST_COUNT(found), &count);

    (void)trial;
    CHECK(rv != CKR_OK || count == 3);
    return rv;
}

static CK_RV start_searching(const struct trial *trial)
{
    (void)trial;
    return p11->C_FindObjectsInit(session, &A_ULONG(CKA_CLASS, CKO_SECRET_KEY), 1);
}

TEST(objects)
{
    to_import = ref_private_attrs(ref_key_new(512, 512, "10001", 1), ATTRS(STORED("new")));
    static const struct trial trials[] = {
        { "an import", .call = import, .gain = 1 },
        { "an RSA pair", .call = make_pair, .mechanism = CKM_RSA_PKCS_KEY_PAIR_GEN, .gain = 2 },
        { "an EC pair", .call = make_pair, .mechanism = CKM_EC_KEY_PAIR_GEN, .gain = 2 },
        { "an Ed25519 pair", .call = make_pair, .mechanism = CKM_EC_EDWARDS_KEY_PAIR_GEN, .gain = 2 },
        { "a copy", .call = copy, "aes", .gain = 1 },
        { "a change", .call = relabel, "aes" },
        { "a destruction", .call = destroy, "aes", .gain = -1 },
        { "the start of a search", .call = start_searching },
        { "its results", .call = go_on_searching, .prepare = begin_search },
    };

    TRY_ALL(trials);
}

/* ---- Operations */

static CK_RV sign_and_verify(const struct trial *trial)
{
    CK_BYTE signature[ROOM];
    CK_ULONG size = sizeof signature;
    CK_RV rv;

    if ((rv = p11->C_SignInit(session, MECH(trial->mechanism), key)) != CKR_OK ||
        (rv = p11->C_Sign(session, data, sizeof data, signature, &size)) != CKR_OK ||
        (rv = p11->C_VerifyInit(session, MECH(trial->mechanism), other_key)) != CKR_OK)
        return rv;
    return p11->C_Verify(session, data, sizeof data, signature, size);
}

static CK_RV encrypt_and_decrypt(const struct trial *trial)
{
    CK_GCM_PARAMS gcm = { .pIv = data, .ulIvLen = 12, .ulIvBits = 96, .ulTagBits = 128 };
    CK_MECHANISM *how = trial->mechanism == CKM_AES_GCM ? &(CK_MECHANISM){ CKM_AES_GCM, &gcm, sizeof gcm }
                                                        : MECH(CKM_RSA_PKCS);
    CK_BYTE text[ROOM], plain[ROOM];
    CK_ULONG size = sizeof text, plain_size = sizeof plain;
    CK_RV rv;

    if ((rv = p11->C_EncryptInit(session, how, other_key)) == CKR_OK &&
        (rv = p11->C_Encrypt(session, data, sizeof data, text, &size)) == CKR_OK &&
        (rv = p11->C_DecryptInit(session, how, key)) == CKR_OK &&
        (rv = p11->C_Decrypt(session, text, size, plain, &plain_size)) == CKR_OK)
        CHECK_BYTES(plain, plain_size, data, sizeof data);
    return rv;
}

static CK_RV sign_a_batch(const struct trial *trial)
{
    CK_BYTE signature[ROOM];
    struct gpuhsm_request request = { .mechanism = MECH(trial->mechanism),
                                      .key = key,
                                      .input = data,
                                      .input_size = sizeof data,
                                      .output = signature,
                                      .output_size = sizeof signature };
    CK_RV rv = vendor_functions.sign_batch(session, &request, 1, sizeof request, 0);

    if (rv == CKR_OK)
        CHECK_BYTES(signature, request.output_size, known.data, known.size);
    return rv == GPUHSM_REQUEST_FAILED ? request.status : rv;
}

static void know_signature(const struct trial *trial)
{
    if (!known.data)
        known = ref_sign(rsa, MECH(trial->mechanism), (struct bytes){ data, sizeof data });
}

static void find_wrapper(const struct trial *trial)
{
    (void)trial;
    other_key = client_find(session, LABELLED("wrap"));
}

static CK_RV wrap_and_unwrap(const struct trial *trial)
{
    struct attrs attrs =
        ATTRS(STORED("new"), A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), A_ULONG(CKA_KEY_TYPE, CKK_EC));
    CK_BYTE wrapped[ROOM];
    CK_ULONG size = sizeof wrapped;
    CK_OBJECT_HANDLE made;
    CK_RV rv = p11->C_WrapKey(session, MECH(trial->mechanism), other_key, key, wrapped, &size);

    if (rv != CKR_OK)
        return rv;
    return p11->C_UnwrapKey(session, MECH(trial->mechanism), other_key, wrapped, size, ARGS(attrs), &made);
}

static void know_point(const struct trial *trial)
{
    (void)trial;
    known = client_get(session, other_key, CKA_EC_POINT);
}

static CK_RV derive(const struct trial *trial)
{
    CK_ECDH1_DERIVE_PARAMS peer = { .kdf = CKD_NULL,
                                    .ulPublicDataLen = known.size,
                                    .pPublicData = known.data };
    struct attrs attrs =
        ATTRS(STORED("new"), A_ULONG(CKA_CLASS, CKO_SECRET_KEY), A_ULONG(CKA_KEY_TYPE, CKK_GENERIC_SECRET));
    CK_OBJECT_HANDLE made;

    return p11->C_DeriveKey(session, &(CK_MECHANISM){ trial->mechanism, &peer, sizeof peer }, key,
                            ARGS(attrs), &made);
}

/* The first round has enough memory, and its check value is the answer for the rest. */
static CK_RV derive_from_secret(const struct trial *trial)
{
    static CK_BYTE answers[2][3];
    static bool answered[2];
    bool by_hkdf = trial->mechanism == CKM_HKDF_DERIVE;
    CK_KEY_DERIVATION_STRING_DATA blocks = { data, sizeof data };
    struct cryptoki_hkdf_params hkdf = { .bExtract = CK_TRUE,
                                         .bExpand = CK_TRUE,
                                         .prfHashMechanism = CKM_SHA3_256,
                                         .ulSaltType = CKF_HKDF_SALT_KEY,
                                         .hSaltKey = key };
    CK_MECHANISM how = { trial->mechanism, by_hkdf ? (void *)&hkdf : &blocks,
                         by_hkdf ? sizeof hkdf : sizeof blocks };
    CK_ATTRIBUTE answer = { CKA_CHECK_VALUE, answers[by_hkdf], sizeof answers[0] };
    CK_OBJECT_HANDLE made;
    CK_RV rv = p11->C_DeriveKey(session, &how, key, &answer, answered[by_hkdf], &made);

    if (!answered[by_hkdf])
        CHECK_OK(p11->C_GetAttributeValue(session, made, &answer, 1));
    answered[by_hkdf] = true;
    return rv;
}

TEST(operations)
{
    known = (struct bytes){ 0 };
    static const struct trial trials[] = {
        { "RSA", .call = sign_and_verify, "rsa", CKM_SHA256_RSA_PKCS },
        { "ECDSA", .call = sign_and_verify, "ec", CKM_ECDSA },
        { "EdDSA", .call = sign_and_verify, "ed", CKM_EDDSA },
        { "HMAC", .call = sign_and_verify, "hmac", CKM_SHA256_HMAC },
        { "HMAC with SHA-3", .call = sign_and_verify, "hmac", CKM_SHA3_256_HMAC },
        { "CMAC", .call = sign_and_verify, "aes", CKM_AES_CMAC },
        { "HKDF", .call = derive_from_secret, "hmac", CKM_HKDF_DERIVE },
        { "deriving with AES", .call = derive_from_secret, "aes", CKM_AES_ECB_ENCRYPT_DATA },
        { "RSA decryption", .call = encrypt_and_decrypt, "rsa", CKM_RSA_PKCS },
        { "AES-GCM", .call = encrypt_and_decrypt, "aes", CKM_AES_GCM },
        { "a batch", .call = sign_a_batch, "rsa", CKM_SHA256_RSA_PKCS, .prepare = know_signature },
        { "wrapping", .call = wrap_and_unwrap, "ec", CKM_AES_KEY_WRAP_PAD, 1, find_wrapper },
        { "ECDH", .call = derive, "ec", CKM_ECDH1_DERIVE, 1, know_point },
    };

    TRY_ALL(trials);
}
