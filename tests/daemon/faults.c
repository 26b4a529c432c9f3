/* A daemon that is missing, dies or stops, and peers that speak nonsense to one. */
#include "remote/transport.h"
#include "remote/wire/message.h"
#include "tests/daemon/support.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

static CK_SESSION_HANDLE session;
static CK_OBJECT_HANDLE key;

static struct daemon *start(void)
{
    struct daemon *daemon = serve_token();
    key = the_key(session = user_session());
    return daemon;
}

TEST(a_client_may_start_before_its_daemon)
{
    struct daemon *daemon = daemon_start(prepare_token());
    daemon_stop(daemon, SIGTERM);
    CHECK(access(daemon->socket, F_OK) != 0);
    client_initialize();
    CHECK_OK(p11->C_GetInfo(&(CK_INFO){ 0 }));
    CHECK_EQ(p11->C_GetSlotList(CK_TRUE, NULL, &(CK_ULONG){ 0 }), CKR_DEVICE_ERROR);
    daemon_start_again(daemon);
    session = user_session();
    ref_check_signs(session, the_key(session), ref_usual_key());
}

TEST(a_frozen_daemon_is_an_error_and_no_hang)
{
    test_setenv("GPUHSM_TIMEOUT", "2");
    const struct daemon *daemon = start();
    CHECK_EQ(kill(daemon->pid, SIGSTOP), 0);
    CHECK_EQ(waitpid(daemon->pid, NULL, WUNTRACED), daemon->pid);
    CHECK_EQ(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key), CKR_DEVICE_ERROR);
    CHECK_EQ(kill(daemon->pid, SIGCONT), 0);
    ref_check_signs(session, key, ref_usual_key());
}

/* ---- With a batch in flight. Its first part signs, and the rest only ask for sizes, which is quick. */

enum { SIGNED = 1500, BATCH = 3 * 16384 };

static struct gpuhsm_request *requests;
static CK_RV batch_rv;

static void *run_batch(void *unused)
{
    batch_rv = vendor->sign_batch(session, requests, BATCH, sizeof *requests, 0);
    return unused;
}

static void interrupt_batch(int signal)
{
    pthread_t thread;
    test_setenv("GPUHSM_ENGINE", "cpu");
    struct daemon *daemon = start();
    requests = requests_alike(key, BATCH);
    for (size_t i = SIGNED; i < BATCH; i++)
        requests[i] =
            (struct gpuhsm_request){ .mechanism = requests[0].mechanism, .key = key, .status = CKR_CANCEL };
    CHECK_EQ(pthread_create(&thread, NULL, run_batch, NULL), 0);
    WAIT_UNTIL(signatures_made() > 0);
    daemon_stop(daemon, signal);
    if (signal == SIGKILL)
        daemon_start_again(daemon);
    pthread_join(thread, NULL);
    CHECK_OK(batch_rv);
    CHECK_SAME(request_output(&requests[SIGNED - 1]), requests_usual_signature());
    CHECK(requests[BATCH - 1].status == CKR_OK && requests[BATCH - 1].output_size == USUAL_SIZE);
}

TEST(sigterm_finishes_the_work_in_flight)
{
    interrupt_batch(SIGTERM);
}

TEST(the_next_daemon_finishes_the_batch_of_a_killed_one)
{
    interrupt_batch(SIGKILL);
}

/* ---- Peers that are no module */

static void close_socket(void *socket)
{
    close(*(int *)socket);
}

static int connect_raw(const struct daemon *daemon)
{
    int *socket = test_alloc(sizeof *socket);
    CHECK((*socket = daemon_connect(daemon)) >= 0);
    test_defer(close_socket, socket);
    return *socket;
}

static void say(int socket, struct bytes bytes)
{
    CHECK_EQ(send(socket, bytes.data, bytes.size, MSG_NOSIGNAL), bytes.size);
}

/* The body of the next frame. */
static struct reader hear(int socket)
{
    uint8_t header[WIRE_HEADER_SIZE];
    CHECK_EQ(recv(socket, header, sizeof header, MSG_WAITALL), sizeof header);
    size_t size = reader_get_u32(&(struct reader){ .data = header, .size = sizeof header });
    uint8_t *body = test_alloc(size);
    CHECK_EQ(recv(socket, body, size, MSG_WAITALL), size);
    return (struct reader){ .data = body, .size = size };
}

static struct bytes greeting_of(struct wire_greeting greeting)
{
    struct buffer frame = { 0 };
    wire_frame_begin(&frame);
    wire_put_greeting(&frame, &greeting);
    CHECK(wire_frame_end(&frame));
    struct bytes copy = bytes_copy(frame.data, frame.size);
    buffer_clear(&frame);
    return copy;
}

static struct wire_welcome greet(int socket, struct bytes greeting)
{
    struct wire_welcome welcome = { 0 };
    say(socket, greeting);
    CHECK_EQ(wire_get_welcome(hear(socket), &welcome), WIRE_VALID);
    return welcome;
}

static int connect_client(const struct daemon *daemon)
{
    int socket = connect_raw(daemon);
    CHECK_OK(greet(socket, greeting_of((struct wire_greeting){ .purpose = WIRE_CREATE })).rv);
    return socket;
}

static void check_closed(int socket)
{
    char byte = 0;
    CHECK(read(socket, &byte, 1) <= 0);
}

#define RAW(text) ((struct bytes){ (CK_BYTE *)(text), sizeof(text) - 1 })
#define ID "\0\0\0\7"
#define CLOSE_ALL "\x0b\0\0\0\0\0\0\0\0\0"

TEST(a_bad_message_closes_that_one_connection)
{
    const struct {
        const char *name;
        bool greets;
        struct bytes message;
    } faults[] = {
        { "silence", false, RAW("") },
        { "another protocol", false, RAW("GET / HTTP/1.1\r\n\r\n") },
        { "a request for a greeting", false, RAW("\0\0\0\x0e" ID CLOSE_ALL) },
        { "an empty frame", true, RAW("\0\0\0\0") },
        { "an id alone", true, RAW("\0\0\0\4" ID) },
        { "the id of a goodbye", true, RAW("\0\0\0\x0e\0\0\0\0" CLOSE_ALL) },
        { "a short argument", true, RAW("\0\0\0\7" ID "\x0b\0\0") },
        { "a flag that is neither", true, RAW("\0\0\0\x0e" ID "\x0b\2\0\0\0\0\0\0\0\0") },
        { "bytes after the arguments", true, RAW("\0\0\0\x12" ID CLOSE_ALL "more") },
        { "an oversized frame", true, RAW("\xff\xff\xff\xff") },
        { "half a header", true, RAW("\0\0") },
        { "half a body", true, RAW("\0\1\0\0half") },
    };
    int sockets[TEST_COUNT(faults)];
    test_setenv("GPUHSM_TIMEOUT", "2");
    const struct daemon *daemon = start();
    for (size_t i = 0; i < TEST_COUNT(faults); i++) {
        sockets[i] = faults[i].greets ? connect_client(daemon) : connect_raw(daemon);
        say(sockets[i], faults[i].message);
    }
    ref_check_signs(session, key, ref_usual_key());
    for (size_t i = 0; i < TEST_COUNT(faults); i++) {
        test_context("%s", faults[i].name);
        check_closed(sockets[i]);
    }
    CHECK_EQ(daemon_metrics().dropped_connections, TEST_COUNT(faults));
    WAIT_UNTIL(daemon_metrics().clients == 1);
    ref_check_signs(session, key, ref_usual_key());
}

static CK_RV hear_code(int socket, uint32_t id)
{
    struct reader reply = hear(socket);
    CHECK_EQ(reader_get_u32(&reply), id);
    return wire_get_number(&reply);
}

TEST(an_unknown_call_is_answered_and_so_is_the_next)
{
    int socket = connect_client(serve_token());
    say(socket, RAW("\0\0\0\x08\0\0\0\1\xffnew"
                    "\0\0\0\x0e" ID CLOSE_ALL));
    CHECK_EQ(hear_code(socket, 1), CKR_FUNCTION_NOT_SUPPORTED);
    CHECK_OK(hear_code(socket, 7));
}

/* How version 2 began, in both directions. */
#define OLD_PREAMBLE "gpuhsm\0\0\0\2\0\0\0\x08\4\3\2\1\0\0\0\0"

TEST(a_module_of_another_version_is_told_so_and_named_in_the_log)
{
    const struct daemon *daemon = serve_token();
    int socket = connect_raw(daemon);
    struct wire_welcome welcome = greet(socket, RAW("\0\0\0\x16" OLD_PREAMBLE));
    CHECK_EQ(welcome.rv, CKR_DEVICE_ERROR);
    CHECK_CONTAINS(welcome.reason, "version");
    check_closed(socket);
    CHECK_CONTAINS(daemon_log(daemon), "is of another version");
}

static void answer_as_an_old_daemon(void *listener)
{
    for (int socket; (socket = accept(*(int *)listener, NULL, NULL)) >= 0; close(socket)) {
        hear(socket);
        say(socket, RAW("\0\0\0\x16" OLD_PREAMBLE));
    }
}

TEST(a_daemon_of_another_version_is_reported_at_once)
{
    char reason[WIRE_REASON_SIZE];
    struct sockaddr_un address;
    struct daemon *daemon = daemon_start(prepare_token());
    daemon_stop(daemon, SIGTERM);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(transport_address(daemon->socket, &address));
    CHECK(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    pid_t child = test_fork(answer_as_an_old_daemon, &listener);
    client_initialize();
    CHECK_OK(vendor->keep_reasons(reason, sizeof reason));
    CK_RV rv = p11->C_GetSlotList(CK_TRUE, NULL, &(CK_ULONG){ 0 });
    CHECK_OK(vendor->keep_reasons(NULL, 0));
    CHECK(shutdown(listener, SHUT_RDWR) == 0 && close(listener) == 0);
    test_wait(child);
    CHECK_EQ(rv, CKR_DEVICE_ERROR);
    CHECK_CONTAINS(reason, "another version");
}

TEST(a_client_that_does_not_read_is_not_read_from_and_loses_nothing)
{
    static const char request[] = "\0\0\0\x0e" ID CLOSE_ALL;
    enum { SIZE = sizeof request - 1 };
    test_setenv("GPUHSM_CLIENT_CALLS", "16");
    int socket = connect_client(start());
    size_t sent = 0;
    for (struct pollfd room = { socket, POLLOUT, 0 }; poll(&room, 1, 200) == 1; sent++)
        CHECK(sent < 1000000 && send(socket, request, SIZE, 0) == SIZE);
    ref_check_signs(session, key, ref_usual_key());
    while (sent-- > 0)
        CHECK_OK(hear_code(socket, 7));
}

static struct wire_greeting joining = { .purpose = WIRE_JOIN };

static void fail_to_join(void *daemon)
{
    CHECK_EQ(greet(connect_raw(daemon), greeting_of(joining)).rv, CKR_DEVICE_ERROR);
}

TEST(a_ticket_serves_its_own_process_up_to_the_limit)
{
    test_setenv("GPUHSM_CLIENT_CALLS", "2");
    struct daemon *daemon = serve_token();
    struct wire_welcome created =
        greet(connect_raw(daemon), greeting_of((struct wire_greeting){ .purpose = WIRE_CREATE }));
    fail_to_join(daemon);
    memcpy(joining.ticket, created.ticket, sizeof joining.ticket);
    test_wait(test_fork(fail_to_join, daemon));
    CHECK_OK(greet(connect_raw(daemon), greeting_of(joining)).rv);
    fail_to_join(daemon);
}

/* ---- A call that waits for the store's lock, which docs/internals/store.md describes */

enum { LOCK_START = 1 << 30, LOCK_BYTES = 512 };

static void *create_slowly(void *rv)
{
    CK_OBJECT_CLASS class = CKO_DATA;
    CK_BBOOL yes = CK_TRUE;
    CK_ATTRIBUTE items[] = { { CKA_CLASS, &class, sizeof class }, { CKA_TOKEN, &yes, sizeof yes } };
    *(CK_RV *)rv = p11->C_CreateObject(session, items, TEST_COUNT(items), &(CK_OBJECT_HANDLE){ 0 });
    return NULL;
}

static bool lock_has_waiter(int file)
{
    struct flock next = { .l_type = F_WRLCK, .l_start = LOCK_START + LOCK_BYTES, .l_len = 1 };
    CHECK_EQ(fcntl(file, F_OFD_GETLK, &next), 0);
    return next.l_type != F_UNLCK;
}

/* Returns the file whose lock holds it up. */
static int begin_slow_write(const struct daemon *daemon, pthread_t *thread, CK_RV *rv)
{
    int file = open(test_format("%s/store.db", daemon->store), O_RDWR | O_CLOEXEC);
    struct flock all = { .l_type = F_WRLCK, .l_start = LOCK_START, .l_len = LOCK_BYTES };
    CHECK_EQ(fcntl(file, F_OFD_SETLKW, &all), 0);
    CHECK_EQ(pthread_create(thread, NULL, create_slowly, rv), 0);
    WAIT_UNTIL(lock_has_waiter(file));
    return file;
}

TEST(a_write_that_a_killed_daemon_had_begun_fails_and_is_not_sent_again)
{
    static CK_RV rv = CKR_CANCEL;
    pthread_t thread;
    test_setenv("GPUHSM_TIMEOUT", "86400"); /* so a call that waits for the next daemon hangs the case */
    struct daemon *daemon = start();
    int file = begin_slow_write(daemon, &thread, &rv);
    daemon_stop(daemon, SIGKILL);
    CHECK_EQ(close(file), 0);
    /* Before the fork: in a child, ThreadSanitizer sees races with a thread that has ended unjoined. */
    pthread_join(thread, NULL);
    daemon_start_again(daemon);
    CHECK_EQ(rv, CKR_DEVICE_ERROR);
    CHECK_EQ(client_count(session, NO_ATTRS), 1);
}

TEST(sigterm_finishes_a_call_that_outlasts_the_timeout_and_turns_others_away)
{
    static CK_RV rv = CKR_CANCEL;
    pthread_t thread;
    test_setenv("GPUHSM_TIMEOUT", "2");
    struct daemon *daemon = start();
    int idle = connect_client(daemon);
    int file = begin_slow_write(daemon, &thread, &rv);

    CHECK_EQ(kill(daemon->pid, SIGTERM), 0);
    struct reader goodbye = hear(idle);
    CHECK(reader_get_u32(&goodbye) == WIRE_GOODBYE && reader_done(&goodbye));
    check_closed(idle);
    CHECK_CONTAINS(greet(connect_raw(daemon), RAW("")).reason, "stopping");
    sleep(5); /* more than twice the timeout */
    CHECK_EQ(close(file), 0);
    pthread_join(thread, NULL);
    daemon_stop(daemon, 0);
    CHECK_OK(rv);
}
