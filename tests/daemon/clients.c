/* What clients of one daemon can and cannot do to one another, and to the keys. */
#include "tests/daemon/support.h"
#include "tests/support/memory_search.h"
#include "tests/support/secrets.h"

#include <grp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { GUEST = 61001, OTHER_GUEST = 61002, GUESTS = 61003, THREADS = 12 };

static CK_SESSION_HANDLE session;
static CK_OBJECT_HANDLE key;

static void start(void)
{
    serve_token();
    key = the_key(session = user_session());
}

static void look_for_the_parents_things(void *unused)
{
    (void)unused;
    client_initialize();
    CHECK_EQ(p11->C_GetSessionInfo(session, &(CK_SESSION_INFO){ 0 }), CKR_SESSION_HANDLE_INVALID);
    CK_SESSION_HANDLE own = client_open(READ_WRITE);
    CHECK_EQ(client_state(own), CKS_RW_PUBLIC_SESSION);
    CHECK_EQ(p11->C_SignInit(own, MECH(CKM_RSA_PKCS), key), CKR_KEY_HANDLE_INVALID);
    CHECK_EQ(client_count(own, NO_ATTRS), 0);
    CHECK_EQ(client_count(client_login(own), NO_ATTRS), 1);
    CHECK_OK(p11->C_CloseAllSessions(0));
}

TEST(each_client_has_its_own_login_sessions_and_objects)
{
    start();
    client_create(session, attrs_of_data("the parent's", NO_ATTRS));
    test_wait(test_fork(look_for_the_parents_things, NULL));
    CHECK_EQ(client_count(session, NO_ATTRS), 2);
    ref_check_signs(session, key, ref_usual_key());
}

static void sleep_for_ever(void *unused)
{
    (void)unused;
    for (;;)
        pause();
}

static void end_process(pid_t process)
{
    CHECK_EQ(kill(process, SIGKILL), 0);
    CHECK_EQ(waitpid(process, NULL, 0), process);
}

TEST(a_child_does_not_keep_its_parents_client_alive)
{
    start();
    pid_t child = test_fork(sleep_for_ever, NULL);
    client_restart();
    WAIT_UNTIL(daemon_metrics().clients == 1);
    end_process(child);
}

/* ---- Memory. The secret is made after the forks, so that only the module can have brought it there. */

static int orders[2];

static void await_order(void)
{
    char order = 0;
    CHECK_EQ(read(orders[0], &order, 1), 1);
}

static void sign_and_stop(void *unused)
{
    await_order();
    session = client_start_in_child();
    client_sign(session, MECH(CKM_SHA256_RSA_PKCS), client_find(session, LABELLED("later")), TEXT("message"));
    raise(SIGSTOP);
    sleep_for_ever(unused);
}

static const struct daemon *start_searchable_daemon(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitizer's own memory is too large to search");
#endif
    if (geteuid() != 0)
        SKIP("only root can read the daemon's memory");
    test_setenv("GPUHSM_ENGINE", "cpu");
    return daemon_start(prepare_token());
}

static bool daemon_holds(const struct daemon *daemon, const struct memory_search *search)
{
    CHECK(kill(daemon->pid, SIGSTOP) == 0 && waitpid(daemon->pid, NULL, WUNTRACED) == daemon->pid);
    const struct memory_finding *finding = memory_search_run(search, daemon->pid);
    CHECK_EQ(kill(daemon->pid, SIGCONT), 0);
    return finding->anywhere != NULL;
}

static void destroy_the_aes_key(void *store)
{
    if (store) {
        test_setenv("GPUHSM_SOCKET", NULL);
        test_setenv("GPUHSM_STORE", store);
    }
    session = client_start_in_child();
    CHECK_OK(p11->C_DestroyObject(session, client_find(session, ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_AES)))));
}

TEST(a_destroyed_key_is_wiped_from_an_idle_client)
{
    const struct daemon *daemon = start_searchable_daemon();
    CK_MECHANISM *gcm = mech_gcm(bytes_random(12), TEXT(""), 128);
    client_initialize();
    session = user_session();
    for (int directly = 0; directly <= 1; directly++) {
        struct bytes value = bytes_random(32);
        struct memory_search *search = memory_search_new();
        memory_search_add(search, "the AES key", value.data, value.size);
        key = secret_import(session, CKK_AES, value, ATTRS(A_TRUE(CKA_TOKEN)));
        for (int i = 0; i < 3; i++)
            client_decrypt(session, gcm, key, ref_aes(gcm, value, TEXT("message")));
        CHECK(daemon_holds(daemon, search));
        test_wait(test_fork(destroy_the_aes_key, directly ? (void *)daemon->store : NULL));
        while (directly && daemon_holds(daemon, search))
            usleep(300000);
        CHECK(!daemon_holds(daemon, search));
    }
}

TEST(a_key_is_in_the_daemon_alone_and_goes_with_its_client)
{
    const struct daemon *daemon = start_searchable_daemon();
    CHECK_EQ(pipe(orders), 0);
    pid_t signer = test_fork(sign_and_stop, NULL);
    const struct ref_key *later = ref_key_new(1024, 1024, "10001", 77);
    struct memory_search *search = memory_search_new();
    memory_search_add(search, "p", ref_bytes(later->p).data, ref_bytes(later->p).size);
    client_initialize();
    client_create(user_session(),
                  ref_private_attrs(later, ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, "later"))));
    client_restart();
    CHECK_EQ(write(orders[1], "", 1), 1);
    CHECK_EQ(waitpid(signer, NULL, WUNTRACED), signer);
    CHECK(!memory_search_run(search, signer)->anywhere);

    for (int alive = 1; alive >= 0; alive--) {
        WAIT_UNTIL(daemon_metrics().clients == 1U + (unsigned)alive);
        CHECK_EQ(daemon_holds(daemon, search), alive);
        if (alive)
            end_process(signer);
    }
    close(orders[0]);
    close(orders[1]);
}

/* ---- An Init that the client holds */

static void sign_repeatedly(void)
{
    for (int i = 0; i < 3; i++)
        client_sign(session, MECH(CKM_RSA_PKCS), key, TEXT("message"));
}

TEST(an_init_travels_with_its_step_and_a_question_about_size_signs_nothing)
{
    enum { ROUNDS = 100 };
    CK_BYTE signature[USUAL_SIZE];
    start();
    uint64_t calls = daemon_metrics().calls;
    for (int i = 0; i < ROUNDS; i++) {
        CK_ULONG size = sizeof signature;
        CHECK_OK(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key));
        CHECK_OK(p11->C_Sign(session, TEXT_ARGS("m"), signature, &size));
    }
    CHECK(daemon_metrics().calls - calls < 2 * ROUNDS);
    sign_repeatedly();
    CHECK_EQ(signatures_made(), ROUNDS + 3);
}

TEST(a_held_init_behaves_as_one_that_was_sent)
{
    start();
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_ECDSA), key), CKR_KEY_TYPE_INCONSISTENT);
    sign_repeatedly();
    CHECK_EQ(client_try_output(p11->C_Sign, session, TEXT("m")), CKR_OPERATION_NOT_INITIALIZED);
    sign_repeatedly();
    CHECK_EQ(p11->C_SignInit(session, NULL, CK_INVALID_HANDLE), CKR_ARGUMENTS_BAD);
    sign_repeatedly();
    CHECK_SAME(client_sign(session, MECH(CKM_SHA1_RSA_PKCS), key, TEXT("m")),
               ref_sign(ref_usual_key(), MECH(CKM_SHA1_RSA_PKCS), TEXT("m")));
    sign_repeatedly();
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key));
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key), CKR_OPERATION_ACTIVE);
    CHECK_SAME(client_output(p11->C_Sign, session, TEXT("m")),
               ref_sign(ref_usual_key(), MECH(CKM_RSA_PKCS), TEXT("m")));
    sign_repeatedly();
    CHECK_OK(p11->C_Logout(client_open(READ_ONLY)));
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key), CKR_KEY_HANDLE_INVALID);
}

static int replies[2];

static void forbid_and_allow_on_order(void *unused)
{
    (void)unused;
    key = the_key(session = client_start_in_child());
    for (int round = 0;; round++) {
        CHECK_EQ(write(replies[1], "", 1), 1);
        await_order();
        CHECK_OK(client_set(session, key, ATTRS(A_BOOL(CKA_SIGN, round % 2 == 1))));
    }
}

TEST(another_clients_change_stops_the_init_or_else_its_step)
{
    char reply = 0;
    start();
    CHECK(pipe(orders) == 0 && pipe(replies) == 0);
    pid_t child = test_fork(forbid_and_allow_on_order, NULL);
    CHECK_EQ(read(replies[0], &reply, 1), 1);
    for (int round = 0; round < 20; round++) {
        sign_repeatedly();
        CHECK(write(orders[1], "", 1) == 1 && read(replies[0], &reply, 1) == 1);
        CK_RV rv = p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key);
        CHECK_EQ(rv ? rv : client_try_output(p11->C_Sign, session, TEXT("m")),
                 CKR_KEY_FUNCTION_NOT_PERMITTED);
        CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key), CKR_KEY_FUNCTION_NOT_PERMITTED);
        CHECK(write(orders[1], "", 1) == 1 && read(replies[0], &reply, 1) == 1);
    }
    end_process(child);
    for (size_t i = 0; i < 2; i++)
        CHECK(close(orders[i]) == 0 && close(replies[i]) == 0);
}

/* ---- Access */

static void become(uid_t user, gid_t group)
{
    CHECK(setgroups(1, &group) == 0 && setgid(user) == 0 && setuid(user) == 0);
    client_initialize();
}

static void be_refused(void *unused)
{
    (void)unused;
    become(OTHER_GUEST, OTHER_GUEST);
    CHECK_EQ(p11->C_GetSlotList(CK_TRUE, NULL, &(CK_ULONG){ 0 }), CKR_DEVICE_ERROR);
}

static void check_only_slot(CK_SLOT_ID allowed)
{
    CK_SLOT_ID slots[4];
    CK_ULONG count = TEST_COUNT(slots);
    CHECK_OK(p11->C_GetSlotList(CK_TRUE, slots, &count));
    CHECK(count == 1 && slots[0] == allowed);
    for (CK_SLOT_ID slot = 0; slot < 3; slot++) {
        struct gpuhsm_check check = { .size = sizeof check };
        CK_RV expected = slot == allowed ? CKR_OK : CKR_SLOT_ID_INVALID;
        CHECK_EQ(p11->C_GetTokenInfo(slot, &(CK_TOKEN_INFO){ 0 }), expected);
        CHECK_EQ(p11->C_OpenSession(slot, READ_ONLY, NULL, NULL, &session), expected);
        CHECK_EQ(vendor->check(slot, 0, &check), expected);
        CHECK_EQ(vendor->check(GPUHSM_WHOLE_STORE, 0, &check), CKR_ACTION_PROHIBITED);
        if (slot != allowed)
            CHECK_EQ(client_init_token(slot, SO_PIN, TOKEN_LABEL), CKR_SLOT_ID_INVALID);
    }
}

static void use_as_user(void *unused)
{
    (void)unused;
    become(GUEST, GUEST);
    check_only_slot(0);
    session = user_session();
    ref_check_signs(session, the_key(session), ref_usual_key());
}

static void use_as_member(void *unused)
{
    (void)unused;
    become(OTHER_GUEST, GUESTS);
    check_only_slot(1);
    CHECK_OK(p11->C_CloseAllSessions(1));
    CHECK_OK(client_init_token(1, SO_PIN, "renamed"));
    CHECK_EQ(p11->C_OpenSession(1, READ_ONLY, NULL, NULL, &session), CKR_SLOT_ID_INVALID);
}

static void need_root(void)
{
    if (geteuid() != 0)
        SKIP("only root can become other users");
}

TEST(by_default_only_the_owner_gets_in_whatever_the_sockets_mode)
{
    struct stat status;
    need_root();
    const struct daemon *daemon = serve_token();
    CHECK(stat(daemon->socket, &status) == 0 && (status.st_mode & ALLPERMS) == (S_IRUSR | S_IWUSR));
    CHECK_EQ(chmod(daemon->socket, DEFFILEMODE), 0);
    test_wait(test_fork(be_refused, NULL));
    CHECK(daemon_metrics().refused_connections > 0);
}

TEST(users_and_groups_get_the_tokens_named_for_them)
{
    need_root();
    const char *store = prepare_token(), *settings = test_format("%s/settings", test_scratch_dir());
    FILE *file = fopen(settings, "w");
    CHECK(file);
    fprintf(file, "allow = root, %d: " TOKEN_LABEL "\nallow = @%d : second: one\n", GUEST, GUESTS);
    CHECK_EQ(fclose(file), 0);
    test_setenv("GPUHSM_CONF", settings);
    daemon_start(store);
    test_setenv("GPUHSM_CONF", NULL);
    client_initialize();
    client_make_token(1, "second: one");
    test_wait(test_fork(be_refused, NULL));
    test_wait(test_fork(use_as_user, NULL));
    test_wait(test_fork(use_as_member, NULL));
}

/* ---- Limits */

static void sign_as_another_client(void *unused)
{
    (void)unused;
    session = client_start_in_child();
    ref_check_signs(session, the_key(session), ref_usual_key());
}

TEST(a_client_runs_out_of_sessions_alone)
{
    test_setenv("GPUHSM_CLIENT_SESSIONS", "3");
    start();
    CHECK_EQ(client_token_info(0).ulMaxSessionCount, 3);
    client_open(READ_ONLY);
    CK_SESSION_HANDLE last = client_open(READ_ONLY);
    CHECK_EQ(p11->C_OpenSession(0, READ_ONLY, NULL, NULL, &(CK_SESSION_HANDLE){ 0 }), CKR_SESSION_COUNT);
    test_wait(test_fork(sign_as_another_client, NULL));
    CHECK_OK(p11->C_CloseSession(last));
    client_open(READ_ONLY);
}

TEST(a_client_runs_out_of_memory_alone_and_recovers)
{
    test_setenv("GPUHSM_CLIENT_MIB", "8");
    start();
    CK_SESSION_HANDLE hoarder = client_open(READ_ONLY);
    struct attrs large = attrs_of_data("large", ATTRS(A_BYTES(CKA_VALUE, bytes_filled(1 << 20, 1))));
    size_t made = 0;
    CK_RV rv = CKR_OK;
    while (made < 10 && (rv = client_try_create(hoarder, large)) == CKR_OK)
        made++;
    CHECK(rv == CKR_DEVICE_MEMORY && made >= 4 && made < 8);
    test_wait(test_fork(sign_as_another_client, NULL));
    CHECK_OK(p11->C_CloseSession(hoarder));
    client_create(session, large);

    CHECK_OK(p11->C_SignInit(session, MECH(CKM_SHA256_RSA_PKCS), key));
    CHECK_EQ(client_try_output(p11->C_Sign, session, bytes_filled(9 << 20, 1)), CKR_DEVICE_MEMORY);
    ref_check_signs(session, key, ref_usual_key());
}

TEST(small_objects_count_for_more_than_their_values)
{
    enum { LEAST_BYTES_EACH = 400 };
    test_setenv("GPUHSM_CLIENT_MIB", "1");
    start();
    struct attrs small = attrs_of_data("", NO_ATTRS);
    CK_RV rv = CKR_OK;
    for (size_t made = 0; rv == CKR_OK && made < (1 << 20) / LEAST_BYTES_EACH; made++)
        rv = client_try_create(session, small);
    CHECK_EQ(rv, CKR_DEVICE_MEMORY);
    CHECK_OK(p11->C_CloseSession(session));
    client_create(user_session(), small);
}

TEST(input_past_the_wires_limit_ends_its_operation_and_no_more)
{
    start();
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_SHA256_RSA_PKCS), key));
    CHECK_EQ(p11->C_SignUpdate(session, test_alloc((256 << 20) + 1), (256 << 20) + 1), CKR_DATA_LEN_RANGE);
    ref_check_signs(session, key, ref_usual_key());
}

TEST(a_request_past_the_wires_limit_fails_alone_and_says_why)
{
    start();
    struct gpuhsm_request *requests = requests_alike(key, 3);
    requests[1].input = test_alloc(requests[1].input_size = (256 << 20) + 1);
    CHECK_EQ(vendor->sign_batch(session, requests, 3, sizeof *requests, 0), GPUHSM_REQUEST_FAILED);
    CHECK(requests[0].status == CKR_OK && requests[2].status == CKR_OK);
    CHECK_EQ(requests[1].status, CKR_DATA_LEN_RANGE);

    requests[0].key = ref_import(session, ref_usual_key()).public_key;
    requests[0].signature = requests[1].input;
    requests[0].signature_size = 1 << 20;
    CHECK_EQ(vendor->verify_batch(session, requests, 1, sizeof *requests, 0), GPUHSM_REQUEST_FAILED);
    CHECK_EQ(requests[0].status, CKR_SIGNATURE_LEN_RANGE);
}

TEST(a_client_that_keeps_a_wrong_pin_does_not_lock_the_token)
{
    serve_token();
    session = client_open(READ_ONLY);
    for (int i = 0; i < 15; i++)
        CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS("wrong")),
                 i < 5 ? CKR_PIN_INCORRECT : CKR_PIN_LOCKED);
    CHECK_EQ(daemon_metrics().wrong_pins, 5);
    test_wait(test_fork(sign_as_another_client, NULL));
}

TEST(a_former_pin_counts_against_no_client_and_the_daemon_unlocks_nothing)
{
    CK_INTERFACE *found;
    serve_token();
    session = client_open(READ_WRITE);
    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), TEXT_ARGS("changed")));
    for (int i = 0; i < 6; i++)
        CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN)), CKR_PIN_INCORRECT);
    CHECK_EQ(daemon_metrics().wrong_pins, 0);
    CHECK_OK(p11->C_Login(session, CKU_USER, TEXT_ARGS("changed")));

    CHECK_OK(client_functions_3_0()->C_GetInterface((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, NULL, &found, 0));
    const struct gpuhsm_functions *functions = found->pFunctionList;
    CHECK_EQ(functions->unlock_pin(0, CKU_USER, TEXT_ARGS("changed")), CKR_ACTION_PROHIBITED);
}

static void *sign_a_while(void *unused)
{
    CK_SESSION_HANDLE own = client_open(READ_ONLY);
    struct gpuhsm_request *request = requests_alike(key, 1);
    for (int i = 0; i < 20; i++)
        CHECK_OK(request_call(own, TO_SIGN, request));
    return unused;
}

static void sign_in_threads(void)
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, sign_a_while, NULL), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

TEST(calls_share_a_connection_and_those_past_the_limit_wait)
{
    test_setenv("GPUHSM_CLIENT_CALLS", "3");
    start();
    sign_in_threads();
    CHECK_EQ(daemon_metrics().connections, 1);
    CHECK_EQ(daemon_metrics().refused_connections, 0);
}

enum { CROWD = 200 };

static pthread_barrier_t crowd_is_ready;
static struct bytes crowd_signatures[CROWD];

static void *sign_in_crowd(void *signature)
{
    CK_SESSION_HANDLE own = client_open(READ_ONLY);
    struct bytes message = bytes_filled(1, (CK_BYTE)((struct bytes *)signature - crowd_signatures));
    pthread_barrier_wait(&crowd_is_ready);
    for (int i = 0; i < 2; i++)
        *(struct bytes *)signature = client_sign(own, MECH(CKM_RSA_PKCS), key, message);
    return NULL;
}

TEST(each_of_a_crowd_of_threads_gets_its_own_answer)
{
    pthread_t threads[CROWD];
    start();
    CHECK_EQ(pthread_barrier_init(&crowd_is_ready, NULL, CROWD), 0);
    for (size_t i = 0; i < CROWD; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, sign_in_crowd, &crowd_signatures[i]), 0);
    for (size_t i = 0; i < CROWD; i++) {
        pthread_join(threads[i], NULL);
        CHECK_SAME(crowd_signatures[i],
                   ref_sign(ref_usual_key(), MECH(CKM_RSA_PKCS), bytes_filled(1, (CK_BYTE)i)));
    }
    CHECK(daemon_metrics().connections <= 8);
}

enum { FLOOD = 1500 };

static CK_SESSION_HANDLE *begin_flood(struct gpuhsm_request *requests, size_t count)
{
    CK_SESSION_HANDLE *sessions = test_alloc(count * sizeof *sessions);
    for (size_t i = 0; i < count; i++)
        sessions[i] = client_open(READ_ONLY | CKF_ASYNC_SESSION);
    for (size_t i = 0; i < count; i++)
        CHECK_EQ(request_call(sessions[i], TO_SIGN, &requests[i]), CKR_PENDING);
    return sessions;
}

TEST(steps_past_a_clients_memory_wait_and_each_gets_its_result)
{
    enum { COUNT = 600 };
    test_setenv("GPUHSM_CLIENT_MIB", "1");
    start();
    struct gpuhsm_request *requests = requests_alike(key, COUNT);
    const CK_SESSION_HANDLE *sessions = begin_flood(requests, COUNT);
    struct bytes right = requests_usual_signature();
    for (size_t i = 0; i < COUNT; i++) {
        CHECK_OK(request_await(sessions[i], "C_Sign", &(CK_ASYNC_DATA){ 0 }));
        CHECK_SAME(request_output(&requests[i]), right);
    }
}

static void flood_with_steps(void *unused)
{
    key = the_key(client_start_in_child());
    begin_flood(requests_alike(key, FLOOD), FLOOD);
    raise(SIGKILL);
    sleep_for_ever(unused);
}

static void flood_with_a_batch(void *unused)
{
    key = the_key(session = client_start_in_child());
    vendor->sign_batch(session, requests_alike(key, 50000), 50000, sizeof(struct gpuhsm_request), 0);
    sleep_for_ever(unused);
}

TEST(a_dead_clients_work_is_dropped)
{
    test_setenv("GPUHSM_ENGINE", "cpu");
    start();
    CHECK(waitpid(test_fork(flood_with_steps, NULL), NULL, 0) > 0);
    WAIT_UNTIL(daemon_metrics().clients == 1);
    uint64_t made = signatures_made();
    CHECK(made < FLOOD);
    pid_t child = test_fork(flood_with_a_batch, NULL);
    WAIT_UNTIL(signatures_made() > made);
    end_process(child);
    WAIT_UNTIL(daemon_metrics().clients == 1);
    CHECK(signatures_made() - made < 50000);
}

static void hoard_and_die(void *unused)
{
    session = client_start_in_child();
    for (int i = 0; i < 1000; i++)
        secret_import(session, CKK_GENERIC_SECRET, bytes_filled(1024, 1), NO_ATTRS);
    raise(SIGKILL);
    sleep_for_ever(unused);
}

TEST(a_dead_clients_memory_is_given_back)
{
    const struct daemon *daemon = serve_token();
    key = the_key(session = user_session());
    size_t before = test_memory_of(daemon->pid).locked;
    CHECK(waitpid(test_fork(hoard_and_die, NULL), NULL, 0) > 0);
    WAIT_UNTIL(daemon_metrics().clients == 1 && test_memory_of(daemon->pid).locked < before + (768 << 10));
    ref_check_signs(session, key, ref_usual_key());
}

static void sign_with_no_descriptor_left(void *unused)
{
    (void)unused;
    key = the_key(client_start_in_child());
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1, 1 }), 0);
    sign_in_threads();
    begin_flood(requests_alike(key, 200), 200);
}

TEST(a_host_out_of_descriptors_shares_the_connection_it_has)
{
    serve_token();
    test_wait(test_fork(sign_with_no_descriptor_left, NULL));
}

static bool has_threads(const struct daemon *daemon, nlink_t count)
{
    struct stat status;
    CHECK_EQ(stat(test_format("/proc/%d/task", daemon->pid), &status), 0);
    return status.st_nlink - 2 <= count;
}

TEST(idle_clients_hold_no_thread)
{
    test_setenv("GPUHSM_ENGINE", "cpu");
    const struct daemon *daemon = serve_token();
    key = the_key(session = user_session());
    sign_in_threads();
    /* The main one, one that waits, the audit log's two, ThreadSanitizer's, and the queue's for each core. */
    WAIT_UNTIL(has_threads(daemon, 5 + (nlink_t)sysconf(_SC_NPROCESSORS_ONLN)));
    ref_check_signs(session, key, ref_usual_key());
}
