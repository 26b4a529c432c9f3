/*
 * The wire format, from both ends. The first byte chooses what the rest is. With 0 it is requests, as fields,
 * from a client that is logged in; with 1 a greeting or its answer; with 2 the stream of frames that a daemon
 * reads; and with more the stream that a client reads while it waits for the reply to one of the examples.
 */
#include "common/clock.h"
#include "common/quota.h"
#include "daemon/acceptor.h"
#include "daemon/dispatch.h"
#include "remote/client/request.h"
#include "remote/transport.h"
#include "remote/wire/batch.h"
#include "tests/fuzz/support/token.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { REQUESTS, GREETING, STREAM, FIRST_REPLY };
enum { MAX_REQUESTS = 8, MAX_EXAMPLES = 64, ROOM = 128, KEY_SIZE = 32, LONGEST_STREAM = 1 << 16 };

/* A new client's first session, and the handles that its first search gives. */
#define SESSION 1UL
#define KEY(specimen) ((CK_ULONG)SPECIMEN_##specimen + 1)
#define TEXT(text) (text), (CK_ULONG)strlen(text)

static struct wire_call examples[MAX_EXAMPLES];
static size_t example_count, opening_count;
static struct config settings;
static char socket_path[CONFIG_PATH_SIZE];
static struct reader stream;
static struct quota *quota; /* or most of the time would go to wiping the room for frames that never come */

static void add(enum wire_id id, ...)
{
    va_list parameters;
    CHECK(example_count < MAX_EXAMPLES);
    va_start(parameters, id);
    wire_call_collect(&examples[example_count++], id, parameters);
    va_end(parameters);
}

/* In a block of just its size, which lasts. */
static void *lasting(const void *data, size_t size)
{
    return memcpy(test_alloc(size), data, size);
}

#define NEW(type, ...) ((type *)lasting(&(type){ __VA_ARGS__ }, sizeof(type)))
#define OUTPUT test_alloc(ROOM), NEW(CK_ULONG, ROOM)
#define PLACE NEW(CK_ULONG, 0)
#define MECHANISM(type) NEW(CK_MECHANISM, type, NULL, 0)
#define MECHANISM_WITH(type, kind, ...) NEW(CK_MECHANISM, type, NEW(kind, __VA_ARGS__), sizeof(kind))

static void add_objects(void)
{
    CK_ATTRIBUTE *label = NEW(CK_ATTRIBUTE, CKA_LABEL, TEXT("label"));
    CK_ATTRIBUTE *nested = NEW(CK_ATTRIBUTE, CKA_WRAP_TEMPLATE, label, sizeof *label);
    CK_ATTRIBUTE *room = NEW(CK_ATTRIBUTE, CKA_VALUE, test_alloc(ROOM), ROOM);
    struct gpuhsm_template data = fuzz_token_template(SPECIMEN_DATA);
    add(WIRE_C_CreateObject, SESSION, data.attributes, data.count, PLACE);
    add(WIRE_create_objects, SESSION, lasting(&data, sizeof data), 1UL, PLACE, NEW(CK_ULONG, 1));
    add(WIRE_C_CopyObject, SESSION, KEY(AES), label, 1UL, PLACE);
    add(WIRE_C_SetAttributeValue, SESSION, KEY(DATA), label, 1UL);
    add(WIRE_C_FindObjectsInit, SESSION, nested, 1UL);
    add(WIRE_C_GetAttributeValue, SESSION, KEY(AES), room, 1UL);
    add(WIRE_C_GetAttributeValue, SESSION, KEY(AES),
        NEW(CK_ATTRIBUTE, CKA_WRAP_TEMPLATE, lasting(room, sizeof *room), sizeof *room), 1UL);
    add(WIRE_C_WrapKey, SESSION, MECHANISM(CKM_AES_KEY_WRAP_KWP), KEY(AES_WRAPPING), KEY(AES), OUTPUT);
    add(WIRE_C_DestroyObject, SESSION, KEY(CERTIFICATE));
}

static void attach_init(void)
{
    struct buffer *encoded = fuzz_buffer();
    wire_put_mechanism(encoded, MECHANISM(CKM_SHA256_RSA_PKCS), NULL);
    examples[example_count - 1].init =
        (struct wire_init){ .present = true,
                            .encoded = { .data = lasting(encoded->data, encoded->size),
                                         .size = encoded->size },
                            .key = KEY(RSA_PRIVATE) };
}

static void add_operations(void)
{
    struct gpuhsm_request *request = NEW(struct gpuhsm_request, MECHANISM(CKM_RSA_PKCS), KEY(RSA_PRIVATE),
                                         (const CK_BYTE *)"m", 1, test_alloc(ROOM), ROOM, NULL, 0, 0);
    add(WIRE_C_SignInit, SESSION, MECHANISM(CKM_SHA256_RSA_PKCS), KEY(RSA_PRIVATE));
    add(WIRE_C_Sign, SESSION, TEXT("message"), OUTPUT);
    add(WIRE_check_init, SESSION, CKF_SIGN, test_alloc(sizeof(struct wire_approval)));
    attach_init();
    add(WIRE_C_Sign, SESSION, TEXT("message"), OUTPUT);
    attach_init();
    add(WIRE_C_EncryptInit, SESSION,
        MECHANISM_WITH(CKM_AES_GCM, CK_GCM_PARAMS, (CK_BYTE *)"twelve bytes", 12, 96, (CK_BYTE *)"more", 4,
                       128),
        KEY(AES));
    add(WIRE_C_Encrypt, SESSION, TEXT("message"), OUTPUT);
    add(WIRE_C_EncryptInit, SESSION,
        MECHANISM_WITH(CKM_RSA_PKCS_OAEP, CK_RSA_PKCS_OAEP_PARAMS, CKM_SHA_1, CKG_MGF1_SHA1,
                       CKZ_DATA_SPECIFIED, "label", 5),
        KEY(RSA_PUBLIC));
    add(WIRE_C_Encrypt, SESSION, TEXT("message"), OUTPUT);
    add(WIRE_batch, SESSION, 0UL,
        NEW(struct wire_batch, .function = FUNCTION_SIGN, .requests = { request, 1, sizeof *request }));
}

static void add_examples(void)
{
    add(WIRE_C_OpenSession, 0UL, CKF_SERIAL_SESSION | CKF_RW_SESSION | CKF_ASYNC_SESSION, NULL,
        (CK_NOTIFY)NULL, PLACE);
    add(WIRE_C_Login, SESSION, CKU_USER, TEXT(fuzz_user_pin));
    add(WIRE_C_FindObjectsInit, SESSION, NULL, 0UL);
    add(WIRE_C_FindObjects, SESSION, test_alloc(SPECIMENS * sizeof(CK_ULONG)), (CK_ULONG)SPECIMENS, PLACE);
    add(WIRE_C_FindObjectsFinal, SESSION);
    opening_count = example_count;
    add_operations();
    add_objects();
    add(WIRE_C_GetSlotList, CK_TRUE, test_alloc(2 * sizeof(CK_ULONG)), NEW(CK_ULONG, 2));
    add(WIRE_C_GetTokenInfo, 0UL, test_alloc(sizeof(CK_TOKEN_INFO)));
    add(WIRE_C_GenerateRandom, SESSION, test_alloc(ROOM), (CK_ULONG)ROOM);
    add(WIRE_check, 0UL, 0UL, test_alloc(ROOM), (CK_ULONG)ROOM, test_alloc(sizeof(struct gpuhsm_check)));
    add(WIRE_get_status, 0UL, test_alloc(sizeof(struct gpuhsm_status)));
    add(WIRE_get_daemon_status, test_alloc(sizeof(struct gpuhsm_daemon_status)));
    add(WIRE_C_InitToken, 1UL, TEXT("officer"), "second");
    add(WIRE_check_backup, TEXT("no backup"), TEXT("passphrase"), test_alloc(sizeof(struct gpuhsm_backup)));
}

static struct buffer *request_of(size_t example)
{
    struct buffer *request = fuzz_buffer();
    buffer_put_u32(request, 1);
    wire_put_request(request, &examples[example]);
    return request;
}

static _Atomic CK_RV job_outcome;

static void note_outcome(struct queue_job *job, CK_RV rv)
{
    (void)job;
    job_outcome = rv;
}

static void run(struct dispatch *dispatch)
{
    dispatch_plan(dispatch, true);
    dispatch_run(dispatch);
    if (!dispatch->detached)
        return;
    job_outcome = CKR_PENDING;
    CHECK_EQ(detached_submit(&dispatch->step, note_outcome), CKR_PENDING);
    while (job_outcome == CKR_PENDING)
        sched_yield();
    dispatch_finish(dispatch, job_outcome);
}

/* From a frame's body to the whole reply. */
static struct buffer *serve(struct client *client, const uint8_t *request, size_t size)
{
    struct buffer *reply = fuzz_buffer();
    struct dispatch dispatch = { .client = client, .id = 1 };
    buffer_put_field(&dispatch.frame, request, size);
    enum dispatch_verdict verdict = dispatch_read(&dispatch);
    if (verdict == DISPATCH_READY)
        run(&dispatch);
    else if (verdict != DISPATCH_MALFORMED)
        dispatch_refuse(&dispatch, verdict);
    CHECK(!dispatch.reply.failed && (verdict == DISPATCH_MALFORMED) == (dispatch.reply.size == 0));
    buffer_put(reply, dispatch.reply.data, dispatch.reply.size);
    dispatch_clear(&dispatch);
    for (size_t at = 0; at + KEY_SIZE < reply->size; at++)
        if (reply->data[at] == KEY_SIZE)
            fuzz_token_check_output(reply->data + at + 1, KEY_SIZE);
    return reply;
}

static CK_RV code_of(const struct buffer *reply)
{
    struct reader body = wire_frame_body(reply);
    reader_get_u32(&body);
    return wire_get_number(&body);
}

static void leave(void *client)
{
    client_leave(client);
}

static void free_server(void *server)
{
    server_free(server);
}

static struct server *start_server(void)
{
    char problem[CONFIG_PROBLEM_SIZE];
    fuzz_token_reset();
    CHECK(config_read(&settings, problem));
    struct server *server = server_new(&settings, problem);
    CHECK(server);
    test_defer(free_server, server);
    return server;
}

static struct client *start_client(void)
{
    struct server *server = start_server();
    struct client *client =
        client_admit(server, &(struct peer){ .uid = server->access.owner },
                     &(struct wire_greeting){ .purpose = WIRE_CREATE }, &(struct wire_welcome){ 0 });
    CHECK(client);
    test_defer(leave, client);
    for (size_t i = 0; i < opening_count; i++) {
        const struct buffer *request = request_of(i);
        CHECK_EQ(code_of(serve(client, request->data, request->size)), CKR_OK);
    }
    return client;
}

static void seed(uint8_t direction, const struct buffer *bytes)
{
    struct buffer *whole = fuzz_buffer();
    buffer_put_u8(whole, direction);
    buffer_put(whole, bytes->data, bytes->size);
    fuzz_seed(whole->data, whole->size);
}

/* A seed has an example after the two before it, which may have begun its operation. */
static void make_seeds(void)
{
    struct client *client = start_client();
    for (size_t i = opening_count; i < example_count; i++) {
        struct buffer *requests = fuzz_buffer();
        for (size_t j = i - 2; j <= i; j++) {
            const struct buffer *each = request_of(j);
            buffer_put_field(requests, each->data, each->size);
        }
        const struct buffer *request = request_of(i);
        seed(REQUESTS, requests);
        seed(STREAM, requests);
        const struct buffer *reply = serve(client, request->data, request->size);
        CHECK_MSG(code_of(reply) == CKR_OK || examples[i].id == WIRE_check_backup, "%s gives %#lx",
                  examples[i].row->name, code_of(reply));
        seed((uint8_t)(FIRST_REPLY + i), reply);
    }
    struct buffer *greeting = fuzz_buffer(), *welcome = fuzz_buffer();
    wire_put_greeting(greeting, &(struct wire_greeting){ .purpose = WIRE_JOIN });
    seed(GREETING, greeting);
    wire_put_welcome(welcome, &(struct wire_welcome){ .reason = "why" });
    seed(GREETING, welcome);
}

void fuzz_set_up(void)
{
    test_setenv("GPUHSM_AUDIT", test_format("%s/audit", test_scratch_dir()));
    test_setenv("GPUHSM_CLIENT_MIB", "8");
    CHECK(quota = quota_new(2 << 20));
    fuzz_token_set_up();
    add_examples();
    snprintf(socket_path, sizeof socket_path, "%s/socket", test_scratch_dir());
    make_seeds();
}

static bool is_well_formed(struct reader frames)
{
    enum wire_verdict verdict = WIRE_VALID;
    quota_use(quota);
    while (frames.size > 0 && verdict != WIRE_MALFORMED) {
        struct arena arena = { 0 };
        struct reader body = { 0 };
        body.data = reader_get_field(&frames, &body.size);
        reader_get_u32(&body);
        verdict = wire_get_request(body, &arena, &(struct wire_call){ 0 });
        if (arena.exhausted)
            verdict = WIRE_VALID;
        arena_clear(&arena);
    }
    quota_use(NULL);
    return verdict != WIRE_MALFORMED;
}

/* A daemon costs far more than decoding, and does the same with all that is malformed. So few of those get
 * one. */
static bool needs_daemon(struct reader frames)
{
    unsigned sum = 0;
    for (size_t i = 0; i < frames.size; i++)
        sum += frames.data[i];
    return is_well_formed(frames) || sum % 32 == 0;
}

static void send_requests(struct reader *input)
{
    struct client *client = start_client();
    for (size_t i = 0, size = 0; i < MAX_REQUESTS && input->size > 0; i++) {
        const uint8_t *request = reader_get_field(input, &size);
        if (!request)
            return;
        serve(client, request, size);
    }
}

static void read_greeting(struct reader input)
{
    struct wire_greeting greeting;
    struct wire_welcome welcome;
    if (wire_get_greeting(input, &greeting) == WIRE_VALID)
        CHECK(greeting.purpose < WIRE_PURPOSES && greeting.credential.size <= WIRE_MAX_CREDENTIAL);
    if (wire_get_welcome(input, &welcome) == WIRE_VALID)
        CHECK(strnlen(welcome.reason, sizeof welcome.reason) < sizeof welcome.reason);
}

/* ---- Whole connections */

static void close_descriptor(void *descriptor)
{
    close(*(int *)descriptor);
}

static int *kept_open(int descriptor)
{
    int *kept = NEW(int, descriptor);
    CHECK(descriptor >= 0);
    test_defer(close_descriptor, kept);
    return kept;
}

static int *listen_at(const char *path)
{
    struct sockaddr_un address;
    int *listener = kept_open(socket(AF_UNIX, SOCK_STREAM, 0));
    unlink(path);
    CHECK(transport_address(path, &address) &&
          bind(*listener, (struct sockaddr *)&address, sizeof address) == 0);
    CHECK_EQ(listen(*listener, 1), 0);
    return listener;
}

static void send_frame_and_stream(int socket, const struct buffer *body)
{
    struct buffer bytes = { 0 };
    buffer_put_field(&bytes, body->data, body->size);
    buffer_put(&bytes, stream.data, wire_at_most(stream.size, LONGEST_STREAM));
    send(socket, bytes.data, bytes.size, MSG_NOSIGNAL);
    buffer_clear(&bytes);
}

/* Whatever it is sent, the daemon must answer or close, and then stop cleanly. */
static void send_stream(void)
{
    struct buffer *greeting = fuzz_buffer();
    uint8_t answer[ROOM];
    int *listener = listen_at(socket_path), *peer = kept_open(socket(AF_UNIX, SOCK_STREAM, 0));
    CHECK(fcntl(*listener, F_SETFL, O_NONBLOCK) == 0 && transport_connect(*peer, socket_path, SECONDS));
    wire_put_greeting(greeting, &(struct wire_greeting){ .purpose = WIRE_CREATE });
    send_frame_and_stream(*peer, greeting);
    struct acceptor *acceptor = acceptor_start(start_server(), *listener);
    CHECK(acceptor && recv(*peer, answer, sizeof answer, 0) > 0);
    while (poll(&(struct pollfd){ *peer, POLLIN, 0 }, 1, 2) == 1 && recv(*peer, answer, sizeof answer, 0) > 0)
        continue;
    shutdown(*peer, SHUT_RDWR);
    acceptor_stop(acceptor);
}

static void *pose_as_daemon(void *listener)
{
    struct buffer welcome = { 0 };
    uint8_t heard[ROOM];
    int peer = accept(*(int *)listener, NULL, NULL);
    wire_put_welcome(&welcome, &(struct wire_welcome){ .connections = 1 });
    send_frame_and_stream(peer, &welcome);
    buffer_clear(&welcome);
    shutdown(peer, SHUT_WR);
    while (recv(peer, heard, sizeof heard, 0) > 0)
        continue;
    close(peer);
    return NULL;
}

/* A reply changes the lengths that tell the room, so the examples are made anew, and put back afterwards. */
static void read_stream(size_t example)
{
    static struct wire_call saved[MAX_EXAMPLES];
    struct request request = { .call = &examples[example] };
    struct wire_welcome welcome;
    pthread_t thread;
    memcpy(saved, examples, sizeof saved);
    memcpy(settings.socket, socket_path, sizeof socket_path);
    example_count = 0;
    add_examples();
    CHECK_EQ(pthread_create(&thread, NULL, pose_as_daemon, listen_at(socket_path)), 0);
    struct connection *connection =
        connection_open(&(struct destination){ &settings, .patience = settings.timeout * SECONDS },
                        &(struct wire_greeting){ .purpose = WIRE_CREATE }, &welcome);
    CHECK(connection && request_begin(&request, connection, SEND_NOW) == CKR_PENDING);
    quota_use(quota);
    CK_RV rv = request_finish(&request);
    quota_use(NULL);
    CHECK(rv != CKR_PENDING && (request.delivery == DELIVERY_ANSWERED || connection_is_broken(connection)));
    request_clear(&request);
    connection_close(connection);
    pthread_join(thread, NULL);
    memcpy(examples, saved, sizeof saved);
}

void fuzz_one(struct reader *input)
{
    uint8_t direction = reader_get_u8(input);
    stream = *input;
    if ((direction == REQUESTS || direction == STREAM) && !needs_daemon(stream))
        return;
    if (direction == REQUESTS)
        send_requests(input);
    else if (direction == GREETING)
        read_greeting(*input);
    else if (direction == STREAM)
        send_stream();
    else
        read_stream((size_t)(direction - FIRST_REPLY) % example_count);
}
