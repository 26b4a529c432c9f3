/* Message-based signing and verifying. */
#include "tests/support/requests.h"

static CK_SESSION_HANDLE session;
static struct key_pair pair;
static CK_MECHANISM hashing = { .mechanism = CKM_SHA256_RSA_PKCS };

static void start(void)
{
    session = requests_start();
    pair = ref_import(session, ref_usual_key());
}

/* With C_Sign's type. */
static CK_RV sign_whole(CK_SESSION_HANDLE in, CK_BYTE *data, CK_ULONG size, CK_BYTE *out, CK_ULONG *out_size)
{
    return p11_3_2->C_SignMessage(in, NULL, 0, data, size, out, out_size);
}

static CK_RV sign_next(CK_SESSION_HANDLE in, CK_BYTE *data, CK_ULONG size, CK_BYTE *out, CK_ULONG *out_size)
{
    return p11_3_2->C_SignMessageNext(in, NULL, 0, data, size, out, out_size);
}

static CK_RV try_signing(void)
{
    return client_try_output(sign_whole, session, TEXT("x"));
}

static CK_RV verify_whole(const char *text, struct bytes signature)
{
    return p11_3_2->C_VerifyMessage(session, NULL, 0, TEXT_ARGS(text), signature.data, signature.size);
}

static CK_RV verify_next(const char *text, struct bytes signature)
{
    return p11_3_2->C_VerifyMessageNext(session, NULL, 0, TEXT_ARGS(text), signature.data, signature.size);
}

TEST(every_signing_mechanism_says_that_it_takes_messages)
{
    start();
    CK_MECHANISM_TYPE types[256];
    CK_ULONG count = TEST_COUNT(types);
    CHECK_OK(p11->C_GetMechanismList(0, types, &count));
    for (size_t i = 0; i < count; i++) {
        const CK_FLAGS all = CKF_MESSAGE_SIGN | CKF_MESSAGE_VERIFY | CKF_MULTI_MESSAGE;
        CK_MECHANISM_INFO info;
        CHECK_OK(p11->C_GetMechanismInfo(0, types[i], &info));
        CHECK_EQ(info.flags & all, info.flags & CKF_SIGN ? all : 0);
    }
}

TEST(one_process_takes_many_messages_whole_or_in_parts)
{
    start();
    CK_MECHANISM *mechanisms[] = { &hashing, MECH(CKM_RSA_PKCS),
                                   mech_pss(CKM_SHA256_RSA_PKCS_PSS, SHA256_HASH, SHA256_HASH, 0) };
    for (size_t i = 0; i < TEST_COUNT(mechanisms); i++) {
        struct bytes want = ref_sign(ref_usual_key(), mechanisms[i], TEXT("first last"));
        CHECK_OK(p11_3_2->C_MessageSignInit(session, mechanisms[i], pair.private_key));
        CHECK_OK(p11_3_2->C_MessageVerifyInit(session, mechanisms[i], pair.public_key));
        for (size_t round = 0; round < 2; round++) {
            struct bytes got = bytes_filled(USUAL_SIZE, 0);
            CHECK_SAME(client_output(sign_whole, session, TEXT("first last")), want);
            CHECK_OK(p11_3_2->C_SignMessageBegin(session, NULL, 0));
            CHECK_OK(sign_next(session, TEXT_ARGS("first "), NULL, NULL));
            CHECK_OK(sign_next(session, TEXT_ARGS("last"), NULL, &got.size));
            got.size--;
            CHECK_EQ(sign_next(session, TEXT_ARGS("last"), got.data, &got.size), CKR_BUFFER_TOO_SMALL);
            CHECK_OK(sign_next(session, TEXT_ARGS("last"), got.data, &got.size));
            CHECK_SAME(got, want);

            CHECK_EQ(verify_whole("first", want), CKR_SIGNATURE_INVALID);
            CHECK_OK(verify_whole("first last", want));
            CHECK_OK(p11_3_2->C_VerifyMessageBegin(session, NULL, 0));
            CHECK_OK(verify_next("first ", (struct bytes){ 0 }));
            CHECK_EQ(verify_next(round ? "last" : "lost", want), round ? CKR_OK : CKR_SIGNATURE_INVALID);
            ref_check_signs(session, pair.private_key, ref_usual_key());
        }
        CHECK_OK(p11_3_2->C_MessageSignFinal(session));
        CHECK_OK(p11_3_2->C_MessageVerifyFinal(session));
    }
}

TEST(other_kinds_of_key_sign_messages_at_once_even_in_an_asynchronous_session)
{
    session = requests_start();
    pair = requests_ec_pair(session);
    session = client_open(READ_ONLY | CKF_ASYNC_SESSION);
    CHECK_OK(p11_3_2->C_MessageSignInit(session, MECH(CKM_ECDSA_SHA256), pair.private_key));
    CHECK_OK(p11_3_2->C_MessageVerifyInit(session, MECH(CKM_ECDSA_SHA256), pair.public_key));
    CHECK_OK(verify_whole("one", client_output(sign_whole, session, TEXT("one"))));
    CHECK_OK(p11_3_2->C_SignMessageBegin(session, NULL, 0));
    CHECK_OK(sign_next(session, TEXT_ARGS("t"), NULL, NULL));
    CHECK_OK(verify_whole("two", client_output(sign_next, session, TEXT("wo"))));
}

TEST(a_part_before_the_last_ignores_what_is_given_for_the_signature)
{
    start();
    CK_BYTE *junk = (CK_BYTE *)8;
    CHECK_OK(
        p11_3_2->C_MessageSignInit(session, &(CK_MECHANISM){ hashing.mechanism, junk, 0 }, pair.private_key));
    CHECK_OK(p11_3_2->C_SignMessageBegin(session, junk, 0));
    CHECK_OK(sign_next(session, TEXT_ARGS("t"), junk, NULL));
    struct bytes signature = client_output(sign_next, session, TEXT("wo"));
    CHECK_OK(p11_3_2->C_MessageVerifyInit(session, &hashing, pair.public_key));
    CHECK_OK(p11_3_2->C_VerifyMessageBegin(session, junk, 0));
    CHECK_OK(verify_next("t", (struct bytes){ NULL, signature.size }));
    CHECK_OK(verify_next("w", (struct bytes){ NULL, CK_UNAVAILABLE_INFORMATION }));
    CHECK_OK(verify_next("o", signature));
}

TEST(calls_out_of_order_are_refused_and_change_nothing)
{
    start();
    CHECK_EQ(try_signing(), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(p11_3_2->C_MessageSignFinal(session), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(p11_3_2->C_MessageSignInit(session, &hashing, pair.public_key), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_OK(p11_3_2->C_MessageSignInit(session, &hashing, pair.private_key));
    CHECK_EQ(p11_3_2->C_MessageSignInit(session, &hashing, pair.private_key), CKR_OPERATION_ACTIVE);
    CHECK_EQ(p11_3_2->C_VerifyMessageBegin(session, NULL, 0), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(client_try_output(p11->C_Sign, session, TEXT("x")), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(client_try_output(sign_next, session, TEXT("x")), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_OK(p11_3_2->C_SignMessageBegin(session, NULL, 0));
    CHECK_EQ(p11_3_2->C_SignMessageBegin(session, NULL, 0), CKR_OPERATION_ACTIVE);
    CHECK_EQ(try_signing(), CKR_OPERATION_ACTIVE);
    CHECK_SAME(client_output(sign_next, session, TEXT("x")), ref_sign(ref_usual_key(), &hashing, TEXT("x")));
    CHECK_EQ(p11->C_GetOperationState(session, NULL, &(CK_ULONG){ 0 }), CKR_STATE_UNSAVEABLE);
}

TEST(a_bad_message_fails_alone)
{
    start();
    struct bytes too_long = bytes_random(USUAL_SIZE);
    CHECK_OK(p11_3_2->C_MessageSignInit(session, MECH(CKM_RSA_PKCS), pair.private_key));
    CHECK_EQ(client_try_output(sign_whole, session, too_long), CKR_DATA_LEN_RANGE);
    CHECK_EQ(sign_whole(session, TEXT_ARGS("x"), too_long.data, NULL), CKR_ARGUMENTS_BAD);
    CHECK_EQ(sign_whole(session, NULL, 1, too_long.data, &too_long.size), CKR_ARGUMENTS_BAD);
    CHECK_EQ(p11_3_2->C_SignMessageBegin(session, TEXT_ARGS("parameter")), CKR_MECHANISM_PARAM_INVALID);
    CHECK_OK(p11_3_2->C_SignMessageBegin(session, NULL, 0));
    CHECK_OK(sign_next(session, TEXT_ARGS("dropped"), NULL, NULL));
    CHECK_EQ(sign_next(session, too_long.data, too_long.size, NULL, NULL), CKR_DATA_LEN_RANGE);
    CHECK_SAME(client_output(sign_whole, session, TEXT("x")),
               ref_sign(ref_usual_key(), MECH(CKM_RSA_PKCS), TEXT("x")));
}

TEST(a_process_ends_when_cancelled_and_fails_without_its_key_or_login)
{
    start();
    CHECK_OK(p11_3_2->C_MessageSignInit(session, &hashing, pair.private_key));
    CHECK_OK(p11_3_2->C_MessageVerifyInit(session, &hashing, pair.public_key));
    CHECK_OK(p11_3_2->C_SessionCancel(session, CKF_SIGN | CKF_MESSAGE_VERIFY));
    CHECK_EQ(p11_3_2->C_MessageVerifyFinal(session), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_OK(p11_3_2->C_SignMessageBegin(session, NULL, 0));
    CHECK_OK(p11_3_2->C_SessionCancel(session, CKF_MESSAGE_SIGN));
    CHECK_EQ(try_signing(), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_OK(p11_3_2->C_MessageSignInit(session, &hashing, pair.private_key));
    CHECK_OK(p11->C_DestroyObject(session, pair.private_key));
    CHECK_EQ(try_signing(), CKR_KEY_HANDLE_INVALID);
    CHECK_OK(p11->C_Logout(session));
    CHECK_EQ(try_signing(), CKR_USER_NOT_LOGGED_IN);
    pair = ref_import(client_login(session), ref_usual_key());
    CHECK_OK(p11_3_2->C_MessageSignInit(session, &hashing, pair.private_key));
    CHECK_OK(try_signing());
}

TEST(a_key_that_always_authenticates_needs_the_pin_for_each_message)
{
    start();
    CK_OBJECT_HANDLE key =
        client_create(session, ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_ALWAYS_AUTHENTICATE))));
    CHECK_OK(p11_3_2->C_MessageSignInit(session, &hashing, key));
    CHECK_EQ(try_signing(), CKR_USER_NOT_LOGGED_IN);
    CHECK_OK(p11->C_Login(session, CKU_CONTEXT_SPECIFIC, TEXT_ARGS(USER_PIN)));
    CHECK_OK(sign_whole(session, TEXT_ARGS("x"), NULL, &(CK_ULONG){ 0 }));
    CHECK_OK(try_signing());
    CHECK_EQ(try_signing(), CKR_USER_NOT_LOGGED_IN);
    CHECK_OK(p11_3_2->C_SignMessageBegin(session, NULL, 0));
    CHECK_OK(p11->C_Login(session, CKU_CONTEXT_SPECIFIC, TEXT_ARGS(USER_PIN)));
    CHECK_OK(client_try_output(sign_next, session, TEXT("x")));
    CHECK_EQ(try_signing(), CKR_USER_NOT_LOGGED_IN);
}
