/* Digests, and saving them half-way. */
#include "tests/support/reference_curves.h"
#include "tests/support/requests.h"

static struct bytes save(CK_SESSION_HANDLE session)
{
    return client_final(p11->C_GetOperationState, session);
}

static CK_RV restore(CK_SESSION_HANDLE session, struct bytes state)
{
    return p11->C_SetOperationState(session, state.data, state.size, CK_INVALID_HANDLE, CK_INVALID_HANDLE);
}

static void begin(CK_SESSION_HANDLE session, const struct hash *hash, struct bytes data)
{
    CHECK_OK(p11->C_DigestInit(session, MECH(hash->digest)));
    client_feed(p11->C_DigestUpdate, session, data);
}

static struct bytes finish(CK_SESSION_HANDLE session, struct bytes data)
{
    client_feed(p11->C_DigestUpdate, session, data);
    return client_final(p11->C_DigestFinal, session);
}

/* Around the points where the padding spills into another block. */
static const size_t sizes[] = { 0, 1, 55, 56, 63, 64, 65, 111, 112, 127, 128, 129, 1000, 1 << 20 };

TEST(digests_equal_openssls_in_one_part_or_many)
{
    CK_SESSION_HANDLE session = client_start_public();
    FOR_EACH_HASH_WITH_SHA3 (hash) {
        for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
            struct bytes data = bytes_random(sizes[i]);
            test_context("%s of %zu bytes", hash->name, sizes[i]);
            CHECK_SAME(client_digest(session, hash->digest, data), ref_digest(hash, data));
            begin(session, hash, data);
            CHECK_SAME(client_final(p11->C_DigestFinal, session), ref_digest(hash, data));
        }
    }
}

/* NIST's examples for FIPS 202: 1,600 bits of 0xa3. */
TEST(sha3_gives_the_published_answers_and_cannot_be_saved)
{
    static const char *const starts[] = { "\x93\x76\x81\x6a\xba\x50\x3f\x72",
                                          "\x79\xf3\x8a\xde\xc5\xc2\x03\x07",
                                          "\x18\x81\xde\x2c\xa7\xe4\x1e\xf9",
                                          "\xe7\x6d\xfa\xd2\x20\x84\xa8\xb1" };
    CK_SESSION_HANDLE session = client_start_public();
    for (size_t i = 0; i < TEST_COUNT(starts); i++) {
        begin(session, &hashes[HASH_SHA3_224 + i], bytes_filled(150, 0xa3));
        CHECK_EQ(client_try_final(p11->C_GetOperationState, session), CKR_STATE_UNSAVEABLE);
        CHECK_MEM(finish(session, bytes_filled(50, 0xa3)).data, starts[i], 8);
    }
}

TEST(sha3_signs_with_ecdsa_and_in_batches)
{
    CK_SESSION_HANDLE session = requests_start();
    struct curve_key ec = curve_key_new(P256);
    CK_OBJECT_HANDLE ec_key = curve_import(session, ec).private_key;
    CK_OBJECT_HANDLE rsa_key = ref_import(session, ref_usual_key()).private_key;
    for (size_t i = 0; i < 4; i++) {
        const struct hash *hash = &hashes[HASH_SHA3_224 + i];
        struct gpuhsm_request *requests = requests_alike(rsa_key, 2);
        struct bytes data = bytes_copy(requests->input, requests->input_size);
        requests[0].mechanism = mech_pss(hash->pss, hash, hash, 20);
        requests[1].mechanism = MECH(CKM_ECDSA_SHA3_224 + i);
        requests[1].key = ec_key;
        CHECK_OK(vendor->sign_batch(session, requests, 2, sizeof *requests, 0));
        CHECK(ref_verify(ref_usual_key(), requests[0].mechanism, data, request_output(&requests[0])));
        CHECK(curve_verifies(ec, ref_digest(hash, data), request_output(&requests[1])));
    }
}

TEST(no_data_needs_no_pointer_and_no_update)
{
    CK_SESSION_HANDLE session = client_start_public();
    struct bytes want = ref_digest(SHA256_HASH, TEXT(""));
    CHECK_SAME(client_digest(session, CKM_SHA256, (struct bytes){ NULL, 0 }), want);
    CHECK_OK(p11->C_DigestInit(session, MECH(CKM_SHA256)));
    CHECK_SAME(client_final(p11->C_DigestFinal, session), want);
}

TEST(a_saved_digest_goes_on_in_both_sessions)
{
    CK_SESSION_HANDLE first = client_start_public();
    CK_SESSION_HANDLE second = client_open(READ_WRITE);
    FOR_EACH_HASH (hash) {
        for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
            struct bytes start = bytes_random(sizes[i]);
            test_context("%s after %zu bytes", hash->name, sizes[i]);
            begin(first, hash, start);
            struct bytes state = save(first);
            CHECK_SAME(finish(first, TEXT("one end")), ref_digest(hash, bytes_join(start, TEXT("one end"))));
            CHECK_OK(restore(second, state));
            CHECK_SAME(finish(second, TEXT("another")), ref_digest(hash, bytes_join(start, TEXT("another"))));
        }
    }
}

TEST(a_saved_state_replaces_the_running_digest_and_can_be_reused)
{
    CK_SESSION_HANDLE session = client_start_public();
    begin(session, SHA256_HASH, TEXT("hand"));
    struct bytes state = save(session);
    CHECK_OK(p11->C_CloseSession(session));
    session = client_open(READ_WRITE);
    for (int round = 0; round < 2; round++) {
        begin(session, &hashes[round ? HASH_SHA3_512 : HASH_SHA512], TEXT("something else"));
        CHECK_OK(restore(session, state));
        CHECK_SAME(finish(session, TEXT("shake")), ref_digest(SHA256_HASH, TEXT("handshake")));
    }
}

TEST(a_damaged_state_is_refused_and_changes_nothing)
{
    CK_SESSION_HANDLE session = client_start_public();
    begin(session, SHA256_HASH, TEXT("hand"));
    struct bytes state = save(session);
    for (size_t size = 1; size < state.size; size++)
        CHECK_EQ(restore(session, bytes_copy(state.data, size)), CKR_SAVED_STATE_INVALID);
    CHECK_EQ(restore(session, bytes_join(state, TEXT("x"))), CKR_SAVED_STATE_INVALID);
    CHECK_EQ(restore(session, bytes_random(state.size)), CKR_SAVED_STATE_INVALID);
    CHECK_SAME(finish(session, TEXT("shake")), ref_digest(SHA256_HASH, TEXT("handshake")));
}

TEST(saving_needs_an_operation_and_room_but_no_key)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = ref_import(session, ref_usual_key()).private_key;
    CHECK_EQ(client_try_final(p11->C_GetOperationState, session), CKR_OPERATION_NOT_INITIALIZED);
    begin(session, SHA256_HASH, TEXT("hand"));
    struct bytes state = save(session), small = bytes_filled(1, 0);
    CHECK_EQ(p11->C_GetOperationState(session, small.data, &small.size), CKR_BUFFER_TOO_SMALL);
    CHECK_EQ(small.size, state.size);
    CHECK_EQ(p11->C_SetOperationState(session, state.data, state.size, CK_INVALID_HANDLE, key),
             CKR_KEY_NOT_NEEDED);
}
