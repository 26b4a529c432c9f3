/* What a client keeps, repeats and loses when its daemon is replaced. TEST_KILLS sets the kills under load.
 */
#include "remote/transport.h"
#include "remote/wire/message.h"
#include "tests/daemon/support.h"
#include "tests/support/memory_search.h"
#include "tests/support/secrets.h"
#include "tests/support/threads.h"

#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define NEW_PIN "another pin"
#define MESSAGE TEXT("message")
#define STORED(label) attrs_of_data(label, ATTRS(A_TRUE(CKA_TOKEN)))

enum { GUEST = 61001 };

static struct daemon *served;
static CK_SESSION_HANDLE session;
static CK_OBJECT_HANDLE key;

static void start(void)
{
    test_setenv("GPUHSM_ENGINE", "cpu");
    test_setenv("GPUHSM_TIMEOUT", "100");
    served = serve_token();
    key = the_key(session = user_session());
}

static void restart(void)
{
    daemon_stop(served, SIGKILL);
    daemon_start_again(served);
}

static void check_signs(void)
{
    ref_check_signs(session, key, ref_usual_key());
}

static CK_RV try_sign_init(CK_OBJECT_HANDLE with)
{
    return p11->C_SignInit(session, MECH(CKM_RSA_PKCS), with);
}

static void in_another_client(void (*body)(void *))
{
    test_wait(test_fork(body, NULL));
}

TEST(old_sessions_handles_and_the_login_outlive_the_daemon_but_session_objects_do_not)
{
    start();
    CK_SESSION_HANDLE reader = client_open(READ_ONLY), spare = client_open(READ_ONLY);
    CK_OBJECT_HANDLE made = client_create(session, STORED("made"));
    CK_OBJECT_HANDLE passing = ref_import(session, ref_key_new(512, 512, "10001", 0)).private_key;
    for (int round = 0; round < 2; round++) {
        daemon_stop(served, round ? SIGTERM : SIGKILL);
        daemon_start_again(served);
        ref_import(session, ref_usual_key()); /* takes the place in the daemon that the lost one had */
        CHECK_EQ(try_sign_init(passing), CKR_KEY_HANDLE_INVALID);
        CHECK_EQ(client_find(reader, LABELLED("made")), made);
        check_signs();
        CHECK_EQ(the_key(session), key);
        CHECK_EQ(client_state(reader), CKS_RO_USER_FUNCTIONS);
        CHECK_EQ(client_token_info(0).ulSessionCount, 3);
    }
    restart();
    CHECK_OK(p11->C_CloseSession(spare));
    CHECK_OK(client_set(session, made, LABELLED("written after an idle restart")));
    CHECK_OK(p11->C_CloseSession(reader));
    check_signs();
}

TEST(a_sessions_copy_of_a_tokens_key_is_made_again_while_it_would_have_lasted)
{
    start();
    CK_SESSION_HANDLE owner = client_open(READ_ONLY);
    struct attrs copying = ATTRS(A_FALSE(CKA_TOKEN), A_TEXT(CKA_LABEL, "copy"));
    CK_OBJECT_HANDLE copy = client_copy(owner, key, copying), unused = client_copy(owner, key, copying);
    CK_OBJECT_HANDLE changed = client_copy(session, key, copying),
                     lapsed = client_copy(session, key, copying);
    CHECK_OK(client_set(session, changed, ATTRS(A_FALSE(CKA_SIGN))));
    for (int round = 0; round < 2; round++) {
        restart();
        ref_check_signs(session, copy, ref_usual_key());
        CHECK_EQ(client_find(session, copying), copy);
        CHECK_EQ(try_sign_init(changed), CKR_KEY_HANDLE_INVALID);
    }
    CHECK_OK(p11->C_CloseSession(owner));
    CHECK_EQ(try_sign_init(copy), CKR_KEY_HANDLE_INVALID);
    CHECK_EQ(try_sign_init(unused), CKR_KEY_HANDLE_INVALID);
    CHECK_OK(p11->C_Logout(session));
    client_login(session);
    CHECK_EQ(try_sign_init(lapsed), CKR_KEY_HANDLE_INVALID);
}

TEST(handles_in_batches_and_parameters_are_found_again)
{
    start();
    struct attrs deriving = ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_DERIVE), READABLE);
    struct attrs wanted = secret_attrs(CKK_GENERIC_SECRET, ATTRS(READABLE, A_ULONG(CKA_VALUE_LEN, 32)));
    CK_OBJECT_HANDLE base = secret_import(session, CKK_GENERIC_SECRET, bytes_random(32), deriving);
    CK_MECHANISM *hkdf = mech_hkdf(CKM_HKDF_DERIVE, TEXT(""), TEXT("info"));
    struct cryptoki_hkdf_params *parameter = hkdf->pParameter;
    parameter->ulSaltType = CKF_HKDF_SALT_KEY;
    parameter->hSaltKey = secret_import(session, CKK_GENERIC_SECRET, bytes_random(32), deriving);
    struct bytes derived = client_get(session, key_of(client_derive(session, hkdf, base, wanted)), CKA_VALUE);
    struct gpuhsm_request *requests = requests_alike(key, 3);
    requests[1].key = ref_import(session, ref_usual_key()).private_key;

    restart();
    CHECK_EQ(vendor->sign_batch(session, requests, 3, sizeof *requests, 0), GPUHSM_REQUEST_FAILED);
    CHECK_EQ(requests[1].status, CKR_KEY_HANDLE_INVALID);
    CHECK_SAME(request_output(&requests[2]), requests_usual_signature());
    CHECK_SAME(client_get(session, key_of(client_derive(session, hkdf, base, wanted)), CKA_VALUE), derived);
}

TEST(an_operation_goes_on_unless_the_daemon_had_part_of_its_input)
{
    start();
    struct bytes value = bytes_random(32);
    CK_MECHANISM *gcm = mech_gcm(bytes_random(12), TEXT("header"), 128), *rsa = MECH(CKM_SHA256_RSA_PKCS);
    CK_OBJECT_HANDLE aes = secret_import(session, CKK_AES, value, ATTRS(A_TRUE(CKA_TOKEN)));
    CK_SESSION_HANDLE parts = client_open(READ_ONLY), messages = client_open(READ_ONLY);
    CK_SESSION_HANDLE waiting = client_open(READ_ONLY | CKF_ASYNC_SESSION);
    struct bytes signature = ref_sign(ref_usual_key(), rsa, MESSAGE), out = bytes_filled(USUAL_SIZE, 0);

    CHECK_OK(p11->C_SignInit(session, rsa, key));
    CHECK_OK(p11->C_EncryptInit(session, gcm, aes));
    CHECK_OK(p11->C_DigestInit(messages, MECH(CKM_SHA256)));
    CHECK_OK(p11_3_2->C_MessageSignInit(messages, rsa, key));
    CHECK_OK(p11->C_SignInit(parts, rsa, key));
    CHECK_OK(p11->C_SignUpdate(parts, TEXT_ARGS("mess")));
    CHECK_OK(p11->C_DigestInit(parts, MECH(CKM_SHA256)));
    CHECK_OK(p11->C_DigestUpdate(parts, TEXT_ARGS("mess")));
    CHECK_OK(p11->C_SignInit(waiting, rsa, key));
    CHECK(kill(served->pid, SIGSTOP) == 0 && waitpid(served->pid, NULL, WUNTRACED) == served->pid);
    CHECK_EQ(p11->C_Sign(waiting, TEXT_ARGS("message"), out.data, &out.size), CKR_PENDING);

    restart();
    CHECK_OK(request_await(waiting, "C_Sign", &(CK_ASYNC_DATA){ 0 }));
    CHECK_SAME(out, signature);
    CHECK_SAME(client_output(p11->C_Sign, session, MESSAGE), signature);
    CHECK_SAME(client_output(p11->C_Encrypt, session, MESSAGE), ref_aes(gcm, value, MESSAGE));
    client_feed(p11->C_DigestUpdate, messages, MESSAGE);
    CHECK_SAME(client_final(p11->C_DigestFinal, messages), ref_digest(SHA256_HASH, MESSAGE));
    out = bytes_filled(USUAL_SIZE, 0);
    CHECK_OK(p11_3_2->C_SignMessage(messages, NULL, 0, TEXT_ARGS("message"), out.data, &out.size));
    CHECK_SAME(out, signature);
    CHECK_EQ(p11->C_SignUpdate(parts, TEXT_ARGS("age")), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(client_try_final(p11->C_SignFinal, parts), CKR_OPERATION_NOT_INITIALIZED);
    CHECK_EQ(client_try_final(p11->C_DigestFinal, parts), CKR_OPERATION_NOT_INITIALIZED);
}

TEST(a_digest_can_be_saved_after_a_restart_and_one_that_was_restored_is_not_begun_afresh)
{
    start();
    CHECK_OK(p11->C_DigestInit(session, MECH(CKM_SHA256)));
    client_feed(p11->C_DigestUpdate, session, MESSAGE);
    struct bytes state = client_final(p11->C_GetOperationState, session);
    client_final(p11->C_DigestFinal, session);

    CHECK_OK(p11->C_DigestInit(session, MECH(CKM_SHA256)));
    restart();
    CHECK_OK(client_try_final(p11->C_GetOperationState, session));
    CHECK_OK(p11->C_SetOperationState(session, state.data, state.size, 0, 0));
    restart();
    CHECK_EQ(client_try_final(p11->C_DigestFinal, session), CKR_OPERATION_NOT_INITIALIZED);
}

enum { LISTED = 7 };

static CK_OBJECT_HANDLE listed[LISTED];

static void make_listed(void)
{
    for (size_t i = 0; i < LISTED; i++)
        listed[i] = client_create(session, STORED("listed"));
}

/* Two at a time. */
static void check_listed(CK_SESSION_HANDLE own, void (*between)(void))
{
    CK_OBJECT_HANDLE found[LISTED + 2];
    CK_ULONG total = 0;
    CHECK_OK(p11->C_FindObjectsInit(own, LABELLED("listed").items, 1));
    for (CK_ULONG count = 2; count == 2 && total <= LISTED; total += count) {
        CHECK_OK(p11->C_FindObjects(own, found + total, 2, &count));
        if (between)
            between();
    }
    CHECK_OK(p11->C_FindObjectsFinal(own));
    CHECK_BYTES(found, total * sizeof *found, listed, sizeof listed);
}

TEST(a_search_misses_and_repeats_nothing)
{
    start();
    make_listed();
    check_listed(session, restart);
}

TEST(what_the_application_has_ended_stays_ended_even_if_the_daemon_was_away)
{
    start();
    daemon_stop(served, SIGKILL);
    CHECK_OK(p11->C_Logout(session));
    daemon_start_again(served);
    CHECK_EQ(client_state(session), CKS_RW_PUBLIC_SESSION);
    client_login(session);
    CHECK_EQ(try_sign_init(key), CKR_KEY_HANDLE_INVALID);
    ref_check_signs(session, the_key(session), ref_usual_key());

    for (int all = 0; all <= 1; all++) {
        daemon_stop(served, SIGKILL);
        CHECK_OK(all ? p11->C_CloseAllSessions(0) : p11->C_CloseSession(session));
        daemon_start_again(served);
        CHECK_EQ(p11->C_GetSessionInfo(session, &(CK_SESSION_INFO){ 0 }), CKR_SESSION_HANDLE_INVALID);
        session = client_open(READ_WRITE);
        restart();
        CHECK_EQ(client_state(session), CKS_RW_PUBLIC_SESSION);
        client_login(session);
    }
}

TEST(the_so_the_pin_for_one_use_and_a_check_of_names_are_not_resumed)
{
    start();
    CK_SESSION_HANDLE checked = client_open(READ_WRITE | GPUHSM_CHECKED_SESSION);
    CK_OBJECT_HANDLE guarded =
        client_create(session, ref_private_attrs(ref_usual_key(),
                                                 ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_ALWAYS_AUTHENTICATE))));
    CHECK_OK(try_sign_init(guarded));
    restart();
    CHECK_OK(p11->C_Login(session, CKU_CONTEXT_SPECIFIC, TEXT_ARGS(USER_PIN)));
    restart();
    CHECK_EQ(client_try_output(p11->C_Sign, session, MESSAGE), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(client_try_create(checked, STORED("late")), GPUHSM_NAME_TAKEN);

    CHECK_OK(p11->C_Logout(session));
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    restart();
    CHECK_EQ(client_state(session), CKS_RW_PUBLIC_SESSION);
}

static void change_the_pin(void *unused)
{
    (void)unused;
    CK_ULONG stale = 0;
    client_initialize();
    CHECK_OK(p11->C_SetPIN(client_open(READ_WRITE), TEXT_ARGS(NEW_PIN), TEXT_ARGS(USER_PIN)));
    CHECK_OK(vendor->count_stale_logins(0, &stale));
    CHECK_EQ(stale, 1);
}

TEST(a_login_follows_its_own_change_of_pin_and_ends_with_anothers)
{
    start();
    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), TEXT_ARGS(NEW_PIN)));
    restart();
    check_signs();
    in_another_client(change_the_pin);
    check_signs();

    restart();
    struct gpuhsm_request *request = requests_alike(key, 1);
    CHECK_EQ(try_sign_init(key), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(vendor->sign_batch(session, request, 1, sizeof *request, 0), GPUHSM_REQUEST_FAILED);
    CHECK_EQ(request->status, CKR_USER_NOT_LOGGED_IN);
    CHECK(!(client_token_info(0).flags & CKF_USER_PIN_COUNT_LOW) && daemon_metrics().wrong_pins == 0);
    size_t before = strlen(daemon_log(served));
    CHECK_CONTAINS(daemon_log(served), "resume_login");
    restart();
    CHECK_EQ(client_state(session), CKS_RW_PUBLIC_SESSION);
    CHECK(!strstr(daemon_log(served) + before, "resume_login"));
    client_login(session);
    check_signs();
}

static struct gpuhsm_backup backup;

static void back_up(void *unused)
{
    (void)unused;
    client_initialize();
    CHECK_OK(p11->C_Login(session = client_open(READ_WRITE), CKU_SO, TEXT_ARGS(SO_PIN)));
    CHECK_OK(vendor->write_backup(session, &backup));
}

static void restore(void *unused)
{
    (void)unused;
    client_initialize();
    CHECK_OK(vendor->check_backup(&backup));
    CHECK_OK(vendor->restore_backup(0, NULL, 0, &backup));
}

static void make_another_token(void *unused)
{
    (void)unused;
    client_initialize();
    client_make_token(0, TOKEN_LABEL);
}

TEST(sessions_wait_for_their_token_until_the_application_turns_to_another)
{
    start();
    CK_OBJECT_HANDLE gap = client_create(session, STORED("gap"));
    CK_OBJECT_HANDLE moved = client_create(session, STORED("moved")); /* a restore gives it the gap's id */
    CHECK_OK(p11->C_DestroyObject(session, gap));
    client_create(session, STORED("takes its id"));
    backup = (struct gpuhsm_backup){ .size = sizeof backup,
                                     .descriptor = open(test_format("%s/backup", test_scratch_dir()),
                                                        O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR),
                                     .passphrase = (const CK_UTF8CHAR *)NEW_PIN,
                                     .passphrase_size = strlen(NEW_PIN) };
    in_another_client(back_up);

    served->store = test_format("%s/empty", served->store);
    restart();
    CHECK_EQ(try_sign_init(key), CKR_DEVICE_REMOVED);
    in_another_client(restore);
    CHECK_EQ(close(backup.descriptor), 0);
    check_signs();
    client_check_attrs(session, moved, LABELLED("moved"));

    served->store = test_format("%s/other", served->store);
    restart();
    in_another_client(make_another_token);
    CHECK_EQ(try_sign_init(key), CKR_DEVICE_REMOVED);
    CK_SESSION_HANDLE fresh = client_open(READ_WRITE);
    CHECK_EQ(client_state(fresh), CKS_RW_PUBLIC_SESSION);
    CHECK_EQ(try_sign_init(key), CKR_SESSION_HANDLE_INVALID);
    CHECK_EQ(client_try_get(fresh, moved, CKA_LABEL), CKR_OBJECT_HANDLE_INVALID);
}

TEST(calls_fail_after_the_timeout_and_work_when_the_daemon_is_back)
{
    test_setenv("GPUHSM_TIMEOUT", "1");
    served = serve_token();
    key = the_key(session = user_session());
    daemon_stop(served, SIGTERM);
    CHECK_EQ(try_sign_init(key), CKR_DEVICE_ERROR);
    daemon_start_again(served);
    check_signs();
}

static void sign_as_worker(void *unused)
{
    (void)unused;
    key = the_key(session = client_start_in_child());
    check_signs();
}

TEST(a_worker_that_is_forked_during_a_restart_waits_too)
{
    start();
    daemon_stop(served, SIGTERM);
    pid_t worker = test_fork(sign_as_worker, NULL);
    usleep(50000); /* so that it most likely finds no daemon */
    daemon_start_again(served);
    test_wait(worker);
}

/* ---- A relay for a client with one thread, which spoils the reply to the first call of some kind */

enum spoiling { REPLY_LOST, REPLY_TOO_LONG };

static struct {
    int listener;
    enum wire_id call;
    enum spoiling how;
} relay;

static bool read_frame(int socket, struct buffer *frame)
{
    wire_frame_begin(frame);
    if (recv(socket, frame->data, WIRE_HEADER_SIZE, MSG_WAITALL) != WIRE_HEADER_SIZE)
        return false;
    size_t size = reader_get_u32(&(struct reader){ .data = frame->data, .size = frame->size });
    return recv(socket, buffer_extend(frame, size), size, MSG_WAITALL) == (ssize_t)size;
}

static void write_frame(int socket, struct buffer *frame)
{
    CHECK(wire_frame_end(frame));
    CHECK_EQ(send(socket, frame->data, frame->size, MSG_NOSIGNAL), frame->size);
}

static void relay_calls(int client, int daemon)
{
    struct buffer frame = { 0 };
    for (bool greeted = false; read_frame(client, &frame); greeted = true) {
        bool spoils = greeted && frame.data[WIRE_HEADER_SIZE + WIRE_ID_SIZE] == relay.call;
        write_frame(daemon, &frame);
        CHECK(read_frame(daemon, &frame));
        if (spoils) {
            relay.call = WIRE_IDS;
            if (relay.how == REPLY_LOST)
                break;
            buffer_put_u8(&frame, 0);
        }
        write_frame(client, &frame);
    }
    buffer_clear(&frame);
}

static void run_relay(void *unused)
{
    (void)unused;
    for (int client; (client = accept(relay.listener, NULL, NULL)) >= 0; close(client)) {
        int daemon = daemon_connect(served);
        relay_calls(client, daemon);
        close(daemon);
    }
}

/* Runs the body in a new client, which has a session. */
static void through_relay(enum wire_id call, enum spoiling how, void (*body)(void))
{
    struct sockaddr_un address;
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK(transport_address(test_format("%s/relay", test_scratch_dir()), &address));
    relay.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    relay.call = call;
    relay.how = how;
    CHECK_EQ(bind(relay.listener, (struct sockaddr *)&address, sizeof address), 0);
    CHECK_EQ(listen(relay.listener, 1), 0);
    pid_t child = test_fork(run_relay, NULL);
    test_setenv("GPUHSM_SOCKET", address.sun_path);
    client_initialize();
    session = client_open(READ_WRITE);
    body();
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK(shutdown(relay.listener, SHUT_RDWR) == 0 && close(relay.listener) == 0);
    test_wait(child);
    CHECK_EQ(unlink(address.sun_path), 0);
    client_initialize();
}

static void sign_into_little_room(void)
{
    struct bytes out = bytes_filled(USUAL_SIZE, 0);
    key = the_key(client_login(session));
    CHECK_OK(try_sign_init(key));
    CHECK_EQ(p11->C_Sign(session, TEXT_ARGS("message"), out.data, &(CK_ULONG){ 1 }), CKR_DEVICE_ERROR);
    CHECK_SAME(out, bytes_filled(USUAL_SIZE, 0));
    check_signs();
}

TEST(a_size_in_a_malformed_reply_does_not_become_the_room_for_another_try)
{
    start();
    through_relay(WIRE_C_Sign, REPLY_TOO_LONG, sign_into_little_room);
}

static void derive_for_the_token(void)
{
    struct attrs imposed = ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, "derived"));
    CK_OBJECT_HANDLE base =
        secret_import(client_login(session), CKK_GENERIC_SECRET, bytes_random(32),
                      ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_DERIVE), A_NESTED(CKA_DERIVE_TEMPLATE, imposed)));
    struct made made = client_derive(session, mech_hkdf(CKM_HKDF_DERIVE, TEXT("salt"), TEXT("info")), base,
                                     secret_attrs(CKK_GENERIC_SECRET, ATTRS(A_ULONG(CKA_VALUE_LEN, 32))));
    CHECK_EQ(client_count(session, imposed), 1);
    CHECK_EQ(made.rv, CKR_DEVICE_ERROR);
}

TEST(a_key_that_its_parents_template_puts_on_the_token_is_not_made_twice)
{
    start();
    through_relay(WIRE_C_DeriveKey, REPLY_LOST, derive_for_the_token);
}

static void log_in_rightly(void)
{
    key = the_key(client_login(session));
    check_signs();
}

static void log_in_wrongly(void)
{
    CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS(NEW_PIN)), CKR_DEVICE_ERROR);
    CHECK_EQ(daemon_metrics().wrong_pins, 1);
}

TEST(a_login_whose_reply_is_lost_is_repeated_unless_it_has_been_counted)
{
    start();
    through_relay(WIRE_C_Login, REPLY_LOST, log_in_rightly);
    through_relay(WIRE_C_Login, REPLY_LOST, log_in_wrongly);
}

TEST(a_write_over_tls_is_not_in_doubt_if_the_daemon_was_killed_before_it)
{
    served = daemon_start_for_remote_client(prepare_token(), TOKEN_LABEL);
    client_initialize();
    session = user_session();
    restart();
    client_create(session, STORED("made"));
}

/* ---- Clients that stop after each step, so that the case can act in between */

static void await_stop(pid_t child)
{
    int status = 0;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
}

static void log_in_as_child(void)
{
    key = the_key(session = client_start_in_child());
}

static void become_guest(void)
{
    CHECK(setgroups(0, NULL) == 0 && setgid(GUEST) == 0 && setuid(GUEST) == 0);
}

static void drop_rights_after_login(void *unused)
{
    (void)unused;
    log_in_as_child();
    become_guest();
    for (int round = 0; round < 2; round++) {
        raise(SIGSTOP);
        check_signs();
        CHECK_EQ(p11->C_OpenSession(1, READ_ONLY, NULL, NULL, &(CK_SESSION_HANDLE){ 0 }),
                 CKR_SLOT_ID_INVALID);
        CHECK_OK(p11->C_Logout(session));
        key = the_key(client_login(session));
    }
}

static void lose_the_rule(void *unused)
{
    (void)unused;
    become_guest();
    log_in_as_child();
    raise(SIGSTOP);
    check_signs();
    raise(SIGSTOP);
    CHECK_EQ(client_try_get(session, key, CKA_LABEL), CKR_DEVICE_ERROR);
    raise(SIGSTOP);
    CHECK_EQ(client_state(session), CKS_RW_PUBLIC_SESSION);
}

/* Restarts the daemon under each rule in turn, whenever the child has stopped. */
static void follow(void (*body)(void *), const char *const *rules, size_t count)
{
    pid_t child = test_fork(body, NULL);
    for (size_t i = 0; i < count; i++) {
        await_stop(child);
        test_setenv("GPUHSM_ALLOW", rules[i]);
        restart();
        CHECK_EQ(kill(child, SIGCONT), 0);
    }
    test_wait(child);
}

TEST(a_login_goes_by_the_rule_for_the_user_who_made_it)
{
    const char *guest = "61001: " TOKEN_LABEL, *other = "61002: " TOKEN_LABEL;
    if (geteuid() != 0)
        SKIP("only root can become other users");
    test_setenv("GPUHSM_ALLOW", guest);
    start();
    client_make_token(1, "second");
    follow(lose_the_rule, (const char *[]){ guest, other, guest }, 3);
    follow(drop_rights_after_login, (const char *[]){ other, other }, 2);
}

static int pin_pipe[2];

static void log_in_and_stop(void *unused)
{
    (void)unused;
    CK_BYTE pin[16];
    client_initialize();
    CHECK_EQ(read(pin_pipe[0], pin, sizeof pin), sizeof pin);
    CHECK_OK(p11->C_Login(session = client_open(READ_ONLY), CKU_USER, pin, sizeof pin));
    explicit_bzero(pin, sizeof pin);
    raise(SIGSTOP);
    ref_check_signs(session, the_key(session), ref_usual_key());
}

TEST(the_client_keeps_no_pin)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitizer's own memory is too large to search");
#endif
    start();
    CHECK_EQ(pipe(pin_pipe), 0);
    pid_t child = test_fork(log_in_and_stop, NULL);
    struct bytes pin = bytes_random(16);
    struct memory_search *search = memory_search_new();
    memory_search_add(search, "the PIN", pin.data, pin.size);
    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), pin.data, pin.size));
    CHECK_EQ(write(pin_pipe[1], pin.data, pin.size), pin.size);
    CHECK(close(pin_pipe[0]) == 0 && close(pin_pipe[1]) == 0);
    await_stop(child);
    CHECK(!memory_search_run(search, child)->anywhere);
    restart();
    CHECK_EQ(kill(child, SIGCONT), 0);
    test_wait(child);
}

/* ---- Kills under load. Only a write, and an operation in several parts, may fail. */

enum { SIGNERS = 3, BATCH = 24, MOST_WRITES = 1 << 16 };

static struct signer {
    CK_OBJECT_HANDLE key;
    struct bytes signature;
} signers[SIGNERS];

static CK_MECHANISM signing = { CKM_SHA256_RSA_PKCS, NULL, 0 };
static CK_RV writes[MOST_WRITES];
static atomic_size_t writes_made, parts_lost;

static void sign_in(CK_FLAGS flags)
{
    CK_SESSION_HANDLE own = client_open(flags);
    for (const struct signer *signer = signers; signer < signers + SIGNERS; signer++) {
        CK_BYTE out[USUAL_SIZE] = { 0 };
        CK_ULONG size = sizeof out;
        CHECK_OK(p11->C_SignInit(own, &signing, signer->key));
        CK_RV rv = p11->C_Sign(own, TEXT_ARGS("message"), out, &size);
        CHECK_OK(rv == CKR_PENDING ? request_await(own, "C_Sign", &(CK_ASYNC_DATA){ 0 }) : rv);
        CHECK_MEM(out, signer->signature.data, signer->signature.size);
    }
    CHECK_OK(p11->C_CloseSession(own));
}

static void sign_blocking(void)
{
    sign_in(READ_ONLY);
}

static void sign_asynchronously(void)
{
    sign_in(READ_ONLY | CKF_ASYNC_SESSION);
}

/* Each output overwrites its input. */
static void sign_batch(void)
{
    CK_BYTE data[BATCH][USUAL_SIZE];
    struct gpuhsm_request requests[BATCH];
    for (size_t i = 0; i < BATCH; i++)
        requests[i] = (struct gpuhsm_request){ .mechanism = &signing,
                                               .key = signers[i % SIGNERS].key,
                                               .input = memcpy(data[i], MESSAGE.data, MESSAGE.size),
                                               .input_size = MESSAGE.size,
                                               .output = data[i],
                                               .output_size = USUAL_SIZE };
    CHECK_OK(vendor->sign_batch(session, requests, BATCH, sizeof *requests, 0));
    for (size_t i = 0; i < BATCH; i++)
        CHECK_SAME(request_output(&requests[i]), signers[i % SIGNERS].signature);
}

static void sign_in_parts(void)
{
    CK_BYTE out[USUAL_SIZE];
    struct bytes got = { out, sizeof out };
    CK_RV rv = CKR_OK;
    CHECK_OK(p11->C_SignInit(session, &signing, signers[0].key));
    for (size_t i = 0; i < MESSAGE.size && rv == CKR_OK; i++)
        rv = p11->C_SignUpdate(session, MESSAGE.data + i, 1);
    if (rv == CKR_OK && (rv = p11->C_SignFinal(session, got.data, &got.size)) == CKR_OK)
        CHECK_SAME(got, signers[0].signature);
    CHECK_ONE_OF(rv, CKR_OK, CKR_OPERATION_NOT_INITIALIZED);
    parts_lost += rv != CKR_OK;
}

static void list(void)
{
    check_listed(session, NULL);
}

static void write_one(void)
{
    size_t index = writes_made++;
    CHECK(index < MOST_WRITES);
    writes[index] = client_try_create(session, STORED(test_format("write %zu", index)));
    CHECK_ONE_OF(writes[index], CKR_OK, CKR_DEVICE_ERROR);
}

TEST(kills_under_load_leave_no_wrong_result_no_lost_or_doubled_write_and_no_hung_call)
{
    void (*const loads[])(void) = { sign_blocking, sign_asynchronously, sign_batch, sign_in_parts, list,
                                    write_one };
    struct thread_group *groups[TEST_COUNT(loads)];
    const char *wanted = getenv("TEST_KILLS");
    size_t kills = wanted ? strtoul(wanted, NULL, 10) : 4, rounds = 0, doubtful = 0, doubtful_made = 0;
    start();
    make_listed();
    for (unsigned i = 0; i < SIGNERS; i++) {
        const struct ref_key *each = ref_key_new(512, 512, "10001", i);
        signers[i] =
            (struct signer){ client_create(session, ref_private_attrs(each, ATTRS(A_TRUE(CKA_TOKEN)))),
                             ref_sign(each, &signing, MESSAGE) };
    }
    signers[1].key = client_copy(session, signers[1].key, ATTRS(A_FALSE(CKA_TOKEN)));
    for (size_t i = 0; i < TEST_COUNT(loads); i++)
        groups[i] = thread_group_start(i == 0 ? 8 : 1, SIZE_MAX, loads[i]);
    for (size_t done = 0; done <= kills; done++) {
        for (size_t i = 0; i < TEST_COUNT(loads); i++)
            thread_group_await(groups[i], 1);
        usleep((useconds_t)test_random_below(10000));
        if (done < kills)
            restart();
    }
    for (size_t i = 0; i < TEST_COUNT(loads); i++)
        rounds += thread_group_stop(groups[i]);

    for (size_t i = 0; i < writes_made; i++) {
        size_t count = client_count(session, LABELLED(test_format("write %zu", i)));
        CHECK_MSG(count == 1 || (count == 0 && writes[i] != CKR_OK), "write %zu is there %zu times", i,
                  count);
        doubtful += writes[i] != CKR_OK;
        doubtful_made += writes[i] != CKR_OK && count;
    }
    CHECK(doubtful <= kills && parts_lost <= kills);
    test_note(
        "%zu kills, %zu rounds, %zu writes of which %zu were in doubt and %zu of those made, %zu operations "
        "in parts lost",
        kills, rounds, (size_t)writes_made, doubtful, doubtful_made, (size_t)parts_lost);
}
