/* Digests, and saving them half-way. */
#include "tests/support/reference.h"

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
    FOR_EACH_HASH (hash) {
        for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
            struct bytes data = bytes_random(sizes[i]);
            test_context("%s of %zu bytes", hash->name, sizes[i]);
            CHECK_SAME(client_digest(session, hash->digest, data), ref_digest(hash, data));
            begin(session, hash, data);
            CHECK_SAME(client_final(p11->C_DigestFinal, session), ref_digest(hash, data));
        }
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
        begin(session, &hashes[HASH_SHA512], TEXT("something else"));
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
