/* Several processes on one store, and forked children. */
#include "tests/support/reference.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WRITERS = 4, OBJECTS_EACH = 15, SHARED_SIZE = 4096 };

static void unmap(void *memory)
{
    munmap(memory, SHARED_SIZE);
}

/* Memory that children share with their parent. */
static void *shared_memory(void)
{
    void *memory = mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    test_defer(unmap, memory);
    return memory;
}

static struct attrs stored_key(const char *label)
{
    return ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, label)));
}

static void start_afresh(void *parents_session)
{
    CK_SESSION_INFO info;
    CHECK_EQ(p11->C_GetSessionInfo(*(CK_SESSION_HANDLE *)parents_session, &info),
             CKR_CRYPTOKI_NOT_INITIALIZED);
    CK_SESSION_HANDLE session = client_start_in_child();
    CHECK_EQ(client_token_info(0).ulSessionCount, 1);
    CHECK_EQ(client_count(session, NO_ATTRS), 1);
    ref_check_signs(session, client_find(session, LABELLED("key")), ref_usual_key());
    CHECK_OK(p11->C_Finalize(NULL));
}

static void finalize_first(void *parents_session)
{
    CHECK_ONE_OF(p11->C_Finalize(NULL), CKR_OK, CKR_CRYPTOKI_NOT_INITIALIZED);
    start_afresh(parents_session);
}

TEST(a_child_starts_clean_and_its_parent_goes_on)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = client_create(session, stored_key("key"));
    client_create(session, attrs_of_data("the parent's own", NO_ATTRS));
    ref_check_signs(session, key, ref_usual_key());
    test_wait(test_fork(start_afresh, &session));
    test_wait(test_fork(finalize_first, &session));
    ref_check_signs(session, key, ref_usual_key());
    CHECK_EQ(client_count(session, NO_ATTRS), 2);
}

static void draw_random(void *out)
{
    CK_SESSION_HANDLE session = client_start_in_child();
    CHECK_OK(p11->C_GenerateRandom(session, out, 32));
}

TEST(parent_and_children_draw_different_random_numbers)
{
    CK_BYTE(*drawn)[32] = shared_memory();
    CK_SESSION_HANDLE session = client_start_public();
    CHECK_OK(p11->C_GenerateRandom(session, drawn[0], 32));
    test_wait(test_fork(draw_random, drawn[1]));
    test_wait(test_fork(draw_random, drawn[2]));
    CHECK_OK(p11->C_GenerateRandom(session, drawn[0], 32));
    for (size_t i = 0; i < 3; i++)
        CHECK(memcmp(drawn[i], drawn[(i + 1) % 3], 32) != 0);
}

static void rearrange(void *unused)
{
    (void)unused;
    CK_SESSION_HANDLE session = client_start_in_child();
    CHECK_OK(client_set(session, client_find(session, LABELLED("changed")),
                        ATTRS(A_FALSE(CKA_SIGN), A_TEXT(CKA_ID, "new"))));
    CHECK_OK(p11->C_DestroyObject(session, client_find(session, LABELLED("destroyed"))));
    client_create(session, stored_key("made"));
    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), TEXT_ARGS("a new pin")));
    CHECK_OK(client_init_token(1, SO_PIN, "second"));
}

TEST(another_process_changes_show_at_once)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE changed = client_create(session, stored_key("changed"));
    CK_OBJECT_HANDLE destroyed = client_create(session, stored_key("destroyed"));
    ref_check_signs(session, changed, ref_usual_key());
    ref_check_signs(session, destroyed, ref_usual_key());
    test_wait(test_fork(rearrange, NULL));

    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), destroyed), CKR_KEY_HANDLE_INVALID);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), changed), CKR_KEY_FUNCTION_NOT_PERMITTED);
    CHECK_SAME(client_get(session, changed, CKA_ID), TEXT("new"));
    ref_check_signs(session, client_find(session, LABELLED("made")), ref_usual_key());
    CK_ULONG slots = 0;
    CHECK_OK(p11->C_GetSlotList(CK_TRUE, NULL, &slots));
    CHECK_EQ(slots, 3);
    CHECK_OK(p11->C_Logout(session));
    CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN)), CKR_PIN_INCORRECT);
    CHECK_OK(p11->C_Login(session, CKU_USER, TEXT_ARGS("a new pin")));
}

static void make_token_anew(void *unused)
{
    (void)unused;
    CHECK_OK(p11->C_CloseSession(client_start_in_child()));
    client_make_token(0, "anew");
}

TEST(a_login_does_not_outlive_its_token)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = client_create(session, stored_key("old"));
    test_wait(test_fork(make_token_anew, NULL));
    CHECK(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key) != CKR_OK);
    /* It would be sealed under a key that no PIN opens any more. */
    CHECK(client_try_create(session, stored_key("lost")) != CKR_OK);
    CHECK_EQ(client_count(client_login(client_restart()), NO_ATTRS), 0);
}

static struct attrs numbered(const char *writer, int number)
{
    return attrs_of_data(test_format("%s %d", writer, number), ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_PRIVATE)));
}

static void write_objects(void *name)
{
    CK_SESSION_HANDLE session = client_start_in_child();
    for (int i = 0; i < OBJECTS_EACH; i++) {
        CK_OBJECT_HANDLE passing = client_create(session, numbered(name, -1));
        client_create(session, numbered(name, i));
        CHECK_OK(p11->C_DestroyObject(session, passing));
    }
}

TEST(writers_at_once_lose_nothing)
{
    pid_t writers[WRITERS];
    client_prepare();
    for (int i = 0; i < WRITERS; i++)
        writers[i] = test_fork(write_objects, test_format("writer %d", i));
    for (int i = 0; i < WRITERS; i++)
        test_wait(writers[i]);
    client_initialize();
    CK_SESSION_HANDLE session = client_login(client_open(READ_ONLY));
    CHECK_EQ(client_count(session, NO_ATTRS), WRITERS * OBJECTS_EACH);
    for (int i = 0; i < WRITERS * OBJECTS_EACH; i++)
        client_find(session, numbered(test_format("writer %d", i % WRITERS), i / WRITERS));
}

static void write_until_killed(void *count)
{
    atomic_int *written = count;
    CK_SESSION_HANDLE session = client_start_in_child();
    for (*written = 0; *written < 100000; ++*written)
        client_create(session, numbered("victim", *written));
}

TEST(a_killed_writer_keeps_what_it_was_promised)
{
    atomic_int *written = shared_memory();
    CK_SESSION_HANDLE session = client_start();
    pid_t victim = test_fork(write_until_killed, written);
    while (*written < 10) {
        CHECK_MSG(waitpid(victim, NULL, WNOHANG) == 0, "the writer ended early");
        usleep(1000);
    }
    CHECK_EQ(kill(victim, SIGKILL), 0);
    CHECK_EQ(waitpid(victim, NULL, 0), victim);
    for (int i = 0; i < *written; i++)
        client_find(session, numbered("victim", i));
    CHECK(client_count(session, NO_ATTRS) <= (size_t)*written + 1);
    client_create(session, numbered("survivor", 0));
}
