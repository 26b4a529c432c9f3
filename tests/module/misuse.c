/* Wrong arguments, lengths and states get the specification's code and leave the session usable. */
#include "tests/support/reference_curves.h"
#include "tests/support/secrets.h"

static const struct ref_key *key;
static CK_SESSION_HANDLE session;
static struct key_pair pair;

/* An operation that turns input into output. */
struct operation {
    const char *name;
    CK_C_SignInit init;
    CK_C_Sign run;
    CK_MECHANISM_TYPE mechanism;
    CK_OBJECT_HANDLE key;
    struct bytes input, output;
};

enum { DIGEST, SIGN, ENCRYPT, DECRYPT, OPERATIONS };
static struct operation operations[OPERATIONS];

static CK_RV digest_init(CK_SESSION_HANDLE handle, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE unused)
{
    (void)unused;
    return p11->C_DigestInit(handle, mechanism);
}

static void start(void)
{
    struct bytes text = TEXT("sixteen byte msg");
    key = ref_usual_key();
    session = client_start();
    pair = ref_import(session, key);
    operations[DIGEST] = (struct operation){ "digest",
                                             digest_init,
                                             p11->C_Digest,
                                             CKM_SHA256,
                                             CK_INVALID_HANDLE,
                                             text,
                                             ref_digest(SHA256_HASH, text) };
    operations[SIGN] = (struct operation){ "sign",
                                           p11->C_SignInit,
                                           p11->C_Sign,
                                           CKM_SHA256_RSA_PKCS,
                                           pair.private_key,
                                           text,
                                           ref_sign(key, MECH(CKM_SHA256_RSA_PKCS), text) };
    operations[ENCRYPT] = (struct operation){ "encrypt",
                                              p11->C_EncryptInit,
                                              p11->C_Encrypt,
                                              CKM_RSA_X_509,
                                              pair.public_key,
                                              text,
                                              ref_encrypt(key, MECH(CKM_RSA_X_509), text) };
    operations[DECRYPT] =
        (struct operation){ "decrypt",    p11->C_DecryptInit, p11->C_Decrypt,
                            CKM_RSA_PKCS, pair.private_key,   ref_encrypt(key, MECH(CKM_RSA_PKCS), text),
                            text };
}

static CK_RV begin(const struct operation *operation)
{
    test_context("%s", operation->name);
    return operation->init(session, MECH(operation->mechanism), operation->key);
}

static void check_finishes(const struct operation *operation)
{
    CHECK_SAME(client_output(operation->run, session, operation->input), operation->output);
    CHECK_EQ(client_try_output(operation->run, session, operation->input), CKR_OPERATION_NOT_INITIALIZED);
}

TEST(a_short_buffer_tells_the_size_and_keeps_the_operation)
{
    start();
    for (struct operation *operation = operations; operation < operations + OPERATIONS; operation++) {
        struct bytes in = operation->input, out = bytes_filled(operation->output.size, '#');
        const CK_ULONG rooms[] = { 0, out.size - 1 };
        CHECK_OK(begin(operation));
        for (size_t i = 0; i < TEST_COUNT(rooms); i++) {
            CK_ULONG room = rooms[i];
            CHECK_EQ(operation->run(session, in.data, in.size, out.data, &room), CKR_BUFFER_TOO_SMALL);
            CHECK(room >= out.size && room <= key->size);
            CHECK_EQ(out.data[out.size - 1], '#');
        }
        CHECK_OK(operation->run(session, in.data, in.size, out.data, &out.size));
        CHECK_SAME(out, operation->output);
    }
}

TEST(a_short_buffer_keeps_an_operation_in_parts)
{
    start();
    const CK_C_SignUpdate update[] = { [DIGEST] = p11->C_DigestUpdate, [SIGN] = p11->C_SignUpdate };
    const CK_C_SignFinal final[] = { [DIGEST] = p11->C_DigestFinal, [SIGN] = p11->C_SignFinal };
    for (size_t i = 0; i < TEST_COUNT(update); i++) {
        struct bytes small = bytes_filled(operations[i].output.size - 1, 0);
        CHECK_OK(begin(&operations[i]));
        client_feed(update[i], session, operations[i].input);
        CHECK_EQ(final[i](session, small.data, &small.size), CKR_BUFFER_TOO_SMALL);
        CHECK_EQ(small.size, operations[i].output.size);
        CHECK_SAME(client_final(final[i], session), operations[i].output);
        CHECK_EQ(update[i](session, TEXT_ARGS("late")), CKR_OPERATION_NOT_INITIALIZED);
        CHECK_EQ(client_try_final(final[i], session), CKR_OPERATION_NOT_INITIALIZED);

        /* The one-part call cannot end what was begun in parts. */
        CK_SESSION_HANDLE other = client_open(READ_ONLY);
        CHECK_OK(operations[i].init(other, MECH(operations[i].mechanism), operations[i].key));
        CHECK_OK(update[i](other, TEXT_ARGS("part")));
        CHECK_ONE_OF(client_try_output(operations[i].run, other, TEXT("rest")), CKR_OPERATION_ACTIVE,
                     CKR_OPERATION_NOT_INITIALIZED);
    }
}

TEST(a_second_start_is_refused_and_the_first_goes_on)
{
    start();
    for (struct operation *operation = operations; operation < operations + OPERATIONS; operation++) {
        CHECK_OK(begin(operation));
        CHECK_EQ(begin(operation), CKR_OPERATION_ACTIVE);
        CHECK_EQ(client_try_output(operation->run, client_open(READ_ONLY), operation->input),
                 CKR_OPERATION_NOT_INITIALIZED);
        check_finishes(operation);
    }
}

TEST(a_refused_start_begins_nothing)
{
    start();
    CK_OBJECT_HANDLE data = client_create(session, attrs_of_data("no key", NO_ATTRS));
    for (struct operation *operation = operations; operation < operations + OPERATIONS; operation++) {
        CK_MECHANISM with_parameter = { operation->mechanism, "x", 1 }, *right = MECH(operation->mechanism);
        test_context("%s", operation->name);
        CHECK_EQ(operation->init(session, MECH(CKM_SKIPJACK_ECB64), operation->key), CKR_MECHANISM_INVALID);
        CHECK_EQ(operation->init(session, MECH(CKM_RSA_PKCS_KEY_PAIR_GEN), operation->key),
                 CKR_MECHANISM_INVALID);
        CHECK_EQ(operation->init(session, &with_parameter, operation->key), CKR_MECHANISM_PARAM_INVALID);
        if (operation->key != CK_INVALID_HANDLE) {
            CHECK_EQ(operation->init(session, MECH(CKM_SHA256), operation->key), CKR_MECHANISM_INVALID);
            CHECK_EQ(operation->init(session, right, CK_INVALID_HANDLE), CKR_KEY_HANDLE_INVALID);
            CHECK_EQ(operation->init(session, right, ~0UL), CKR_KEY_HANDLE_INVALID);
            CHECK_ONE_OF(operation->init(session, right, data), CKR_KEY_HANDLE_INVALID,
                         CKR_KEY_TYPE_INCONSISTENT);
        }
        CHECK_OK(begin(operation));
        check_finishes(operation);
    }
}

/* The specification: any error but CKR_BUFFER_TOO_SMALL ends the operation. */
TEST(a_missing_pointer_ends_the_operation)
{
    start();
    for (struct operation *operation = operations; operation < operations + OPERATIONS; operation++) {
        struct bytes in = operation->input, out = bytes_filled(key->size, 0);
        CHECK_OK(begin(operation));
        CHECK_EQ(operation->run(session, NULL, in.size, out.data, &out.size), CKR_ARGUMENTS_BAD);
        CHECK_OK(begin(operation));
        CHECK_EQ(operation->run(session, in.data, in.size, out.data, NULL), CKR_ARGUMENTS_BAD);
        CHECK_OK(begin(operation));
        check_finishes(operation);
    }
    CHECK_OK(begin(&operations[SIGN]));
    CHECK_EQ(p11->C_SignUpdate(session, NULL, 1), CKR_ARGUMENTS_BAD);
    CHECK_EQ(client_try_final(p11->C_SignFinal, session), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(
        client_verify(session, MECH(CKM_RSA_PKCS), pair.public_key, TEXT("m"), (struct bytes){ NULL, 256 }),
        CKR_ARGUMENTS_BAD);
    CHECK_EQ(p11->C_VerifyFinal(session, TEXT_ARGS("x")), CKR_OPERATION_NOT_INITIALIZED);
}

TEST(a_key_destroyed_half_way_signs_rightly_or_not_at_all)
{
    start();
    struct bytes in = operations[SIGN].input, out = bytes_filled(key->size, 0);
    CHECK_OK(begin(&operations[SIGN]));
    CHECK_OK(p11->C_DestroyObject(session, pair.private_key));
    CK_RV rv = p11->C_Sign(session, in.data, in.size, out.data, &out.size);
    CHECK_ONE_OF(rv, CKR_OK, CKR_KEY_HANDLE_INVALID, CKR_OPERATION_NOT_INITIALIZED);
    CHECK_SAME(out, rv == CKR_OK ? operations[SIGN].output : bytes_filled(key->size, 0));
    CHECK_EQ(begin(&operations[SIGN]), CKR_KEY_HANDLE_INVALID);
}

TEST(junk_where_nothing_is_read_does_no_harm)
{
    CK_BYTE *junk = (CK_BYTE *)8;
    CK_ULONG size = CK_UNAVAILABLE_INFORMATION;
    CK_ATTRIBUTE query = { CKA_MODULUS, NULL, size };
    start();
    CHECK_OK(p11->C_GetAttributeValue(session, pair.public_key, &query, 1));
    CHECK_EQ(query.ulValueLen, key->size);
    CHECK_OK(p11->C_SignInit(session, &(CK_MECHANISM){ CKM_SHA256_RSA_PKCS, junk, 0 }, pair.private_key));
    CHECK_OK(p11->C_Sign(session, junk, 0, NULL, &size));
    CHECK_EQ(size, key->size);

    struct bytes value = bytes_random(16), iv = bytes_random(12);
    CK_GCM_PARAMS gcm = { iv.data, iv.size, 0xdeadbeef, junk, 0, 128 };
    CHECK_SAME(client_encrypt(session, &(CK_MECHANISM){ CKM_AES_GCM, &gcm, sizeof gcm },
                              secret_import(session, CKK_AES, value, NO_ATTRS), TEXT("m")),
               ref_aes(mech_gcm(iv, TEXT(""), 128), value, TEXT("m")));

    /* A label or shared data that cannot be used is refused, and not dropped or read. */
    CK_RSA_PKCS_OAEP_PARAMS oaep = { CKM_SHA256, CKG_MGF1_SHA256, 0, junk, 4 };
    CK_MECHANISM labelled = { CKM_RSA_PKCS_OAEP, &oaep, sizeof oaep };
    CHECK_EQ(p11->C_EncryptInit(session, &labelled, pair.public_key), CKR_MECHANISM_PARAM_INVALID);
    oaep.ulSourceDataLen = 0;
    CHECK_OK(p11->C_EncryptInit(session, &labelled, pair.public_key));
    struct curve_key ec = curve_key_new(P256);
    CK_MECHANISM *ecdh = mech_ecdh(CKD_NULL, TEXT("four"), ec.point);
    ((CK_ECDH1_DERIVE_PARAMS *)ecdh->pParameter)->pSharedData = junk;
    CHECK_EQ(client_derive(session, ecdh, curve_import(session, ec).private_key, NO_ATTRS).rv,
             CKR_MECHANISM_PARAM_INVALID);
}

TEST(missing_pointers_are_bad_arguments)
{
    start();
    CK_ATTRIBUTE *data = &A_ULONG(CKA_CLASS, CKO_DATA), *bits = &A_ULONG(CKA_MODULUS_BITS, 1024);
    CK_MECHANISM *generate = MECH(CKM_RSA_PKCS_KEY_PAIR_GEN);
    CK_ULONG out = 0;
    const CK_RV answers[] = {
        p11->C_GetInfo(NULL),
        p11->C_GetSlotList(CK_TRUE, NULL, NULL),
        p11->C_GetSlotInfo(0, NULL),
        p11->C_GetTokenInfo(0, NULL),
        p11->C_GetMechanismList(0, NULL, NULL),
        p11->C_GetMechanismInfo(0, CKM_RSA_PKCS, NULL),
        p11->C_OpenSession(0, READ_ONLY, NULL, NULL, NULL),
        p11->C_GetSessionInfo(session, NULL),
        p11->C_SetPIN(session, NULL, 8, TEXT_ARGS("new pin")),
        p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), NULL, 8),
        p11->C_CreateObject(session, NULL, 1, &out),
        p11->C_CreateObject(session, data, 1, NULL),
        p11->C_CopyObject(session, pair.public_key, NULL, 1, &out),
        p11->C_CopyObject(session, pair.public_key, NULL, 0, NULL),
        p11->C_GetObjectSize(session, pair.public_key, NULL),
        p11->C_GetAttributeValue(session, pair.public_key, NULL, 1),
        p11->C_SetAttributeValue(session, pair.public_key, NULL, 1),
        p11->C_FindObjectsInit(session, NULL, 1),
        p11->C_GenerateKeyPair(session, NULL, bits, 1, NULL, 0, &out, &out),
        p11->C_GenerateKeyPair(session, generate, bits, 1, NULL, 1, &out, &out),
        p11->C_GenerateKeyPair(session, generate, bits, 1, NULL, 0, &out, NULL),
        p11->C_SeedRandom(session, NULL, 1),
        p11->C_GenerateRandom(session, NULL, 1),
        p11->C_SetOperationState(session, NULL, 1, CK_INVALID_HANDLE, CK_INVALID_HANDLE),
    };
    for (size_t i = 0; i < TEST_COUNT(answers); i++)
        CHECK_MSG(answers[i] == CKR_ARGUMENTS_BAD, "call %zu gives %#lx", i, answers[i]);
    CHECK_EQ(client_count(session, NO_ATTRS), 2);
    ref_check_signs(session, pair.private_key, key);
}

static void check_no_session(CK_SESSION_HANDLE handle)
{
    CK_ATTRIBUTE *label = &(CK_ATTRIBUTE){ CKA_LABEL, NULL, 0 };
    CK_BYTE buffer[256] = { 0 };
    CK_ULONG out = sizeof(buffer);
    const CK_RV answers[] = {
        p11->C_CloseSession(handle),
        p11->C_GetSessionInfo(handle, &(CK_SESSION_INFO){ 0 }),
        p11->C_Login(handle, CKU_USER, TEXT_ARGS(USER_PIN)),
        p11->C_Logout(handle),
        p11->C_InitPIN(handle, TEXT_ARGS(USER_PIN)),
        p11->C_SetPIN(handle, TEXT_ARGS(USER_PIN), TEXT_ARGS("new pin")),
        p11->C_GetOperationState(handle, NULL, &out),
        client_try_create(handle, attrs_of_data("none", NO_ATTRS)),
        client_try_copy(handle, pair.public_key, NO_ATTRS),
        p11->C_DestroyObject(handle, pair.public_key),
        p11->C_GetAttributeValue(handle, pair.public_key, label, 1),
        p11->C_SetAttributeValue(handle, pair.public_key, label, 1),
        p11->C_FindObjectsInit(handle, NULL, 0),
        p11->C_FindObjectsFinal(handle),
        p11->C_DigestInit(handle, MECH(CKM_SHA256)),
        p11->C_SignInit(handle, MECH(CKM_RSA_PKCS), pair.private_key),
        p11->C_Sign(handle, TEXT_ARGS("m"), buffer, &out),
        p11->C_SignUpdate(handle, TEXT_ARGS("m")),
        p11->C_Verify(handle, TEXT_ARGS("m"), buffer, sizeof(buffer)),
        p11->C_Decrypt(handle, buffer, sizeof(buffer), buffer, &out),
        p11->C_GenerateRandom(handle, buffer, sizeof(buffer)),
    };
    for (size_t i = 0; i < TEST_COUNT(answers); i++)
        CHECK_MSG(answers[i] == CKR_SESSION_HANDLE_INVALID, "call %zu on %#lx gives %#lx", i, handle,
                  answers[i]);
}

TEST(unknown_sessions_are_refused_by_every_call)
{
    start();
    CK_SESSION_HANDLE closed = client_open(READ_WRITE);
    CHECK_OK(p11->C_CloseSession(closed));
    check_no_session(closed);
    check_no_session(CK_INVALID_HANDLE);
    check_no_session(~0UL);
    check_no_session(session ^ (1UL << (8 * sizeof(session) - 1)));
    ref_check_signs(session, pair.private_key, key);
}
