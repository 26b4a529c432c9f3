/* The audit log and the metrics: what they say of the use of keys, and what a failing disk does to them. */
#include "tests/daemon/settings.h"
#include "tests/support/reference_curves.h"
#include "tests/support/secrets.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define LOG_EACH "audit_each = " TOKEN_LABEL "\n"
#define STORED(label) A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, label)
#define SIGNING MECH(CKM_SHA256_RSA_PKCS)

static CK_SESSION_HANDLE session;
static CK_OBJECT_HANDLE key;

static void start(const char *settings)
{
    serve_with(prepare_token(), settings);
    client_initialize();
    key = the_key(session = user_session());
}

static const char *sha256_of(struct bytes data)
{
    const uint8_t *sum = SHA256(data.data, data.size, test_alloc(SHA256_DIGEST_LENGTH));
    const char *digits = "";
    for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
        digits = test_format("%s%02x", digits, sum[i]);
    return digits;
}

/* Sums a member over the lines for the key with this label. */
static long uses(const char *label, const char *path)
{
    const json_t *lines = audit_lines("key_uses");
    long sum = 0;
    for (size_t i = 0; i < json_array_size(lines); i++)
        if (strcmp(member(json_array_get(lines, i), "object.label"), label) == 0)
            sum += strtol(member(json_array_get(lines, i), path), NULL, 10);
    return sum;
}

static uint64_t operations(const char *algorithm, const char *function)
{
    struct gpuhsm_daemon_status status = daemon_metrics();
    for (size_t i = 0; i < GPUHSM_OPERATION_KINDS; i++)
        if (!strcmp(status.operation_algorithms[i], algorithm) &&
            !strcmp(status.operation_functions[i], function))
            return status.operations[i];
    return 0;
}

static uint64_t errors(CK_RV code)
{
    struct gpuhsm_daemon_status status = daemon_metrics();
    for (size_t i = 0; i < GPUHSM_ERROR_CODES; i++)
        if (status.error_codes[i] == code)
            return status.errors[i];
    return 0;
}

static CK_RV try_to_sign(void)
{
    return request_call(session, TO_SIGN, requests_alike(key, 1));
}

/* Four signatures of "message". */
static void sign_in_every_way(void)
{
    CK_SESSION_HANDLE deferring = client_open(READ_ONLY | CKF_ASYNC_SESSION);
    CK_BYTE signature[USUAL_SIZE];
    CK_ULONG size = sizeof signature;
    client_sign(session, SIGNING, key, TEXT("message"));
    CHECK_OK(p11->C_SignInit(session, SIGNING, key));
    client_feed(p11->C_SignUpdate, session, TEXT("message"));
    client_final(p11->C_SignFinal, session);
    CHECK_OK(p11_3_2->C_MessageSignInit(session, SIGNING, key));
    CHECK_OK(p11_3_2->C_SignMessage(session, NULL, 0, TEXT_ARGS("message"), signature, &size));
    CHECK_OK(p11_3_2->C_MessageSignFinal(session));
    CHECK_OK(p11->C_SignInit(deferring, SIGNING, key));
    CHECK_EQ(p11->C_Sign(deferring, TEXT_ARGS("message"), signature, &size), CKR_PENDING);
    CHECK_OK(request_await(deferring, "C_Sign", &(CK_ASYNC_DATA){ 0 }));
}

TEST(every_use_of_a_key_is_counted_under_its_name)
{
    start("");
    struct curve_key ec = curve_key_new(P256);
    CK_OBJECT_HANDLE curve = client_copy(session, curve_import(session, ec).private_key, ATTRS(STORED("ec")));
    CK_OBJECT_HANDLE other = client_copy(session, key, ATTRS(STORED("other")));
    CK_OBJECT_HANDLE aes = secret_import(session, CKK_AES, bytes_filled(32, 1), ATTRS(STORED("aes")));
    CK_OBJECT_HANDLE kek = secret_import(session, CKK_AES, bytes_filled(32, 2),
                                         ATTRS(STORED("kek"), A_TRUE(CKA_WRAP), A_TRUE(CKA_UNWRAP)));
    struct bytes unique_id = client_get(session, key, CKA_UNIQUE_ID);
    sign_in_every_way();
    client_sign(session, SIGNING,
                client_copy(session, key, ATTRS(A_FALSE(CKA_TOKEN), A_TEXT(CKA_LABEL, "x"))),
                TEXT("message"));

    struct gpuhsm_request *requests = requests_alike(key, 9);
    requests[1].key = requests[5].key = other;
    requests[2].key = requests[3].key = requests[4].key = curve;
    requests[2].mechanism = requests[3].mechanism = MECH(CKM_ECDSA_SHA256);
    requests[8].mechanism = MECH(CKM_RSA_X_509);
    requests[8].input = bytes_filled(requests[8].input_size = USUAL_SIZE, 0xff).data;
    CHECK_EQ(vendor->sign_batch(session, requests, 9, sizeof *requests, 0), GPUHSM_REQUEST_FAILED);

    CK_MECHANISM *wrap = MECH(CKM_AES_KEY_WRAP), *ctr = mech_ctr(bytes_filled(16, 0), 32);
    CK_ECDH1_DERIVE_PARAMS peer = { .kdf = CKD_NULL,
                                    .ulPublicDataLen = ec.point.size,
                                    .pPublicData = ec.point.data };
    CK_OBJECT_HANDLE derived =
        key_of(client_derive(session, &(CK_MECHANISM){ CKM_ECDH1_DERIVE, &peer, sizeof peer }, curve,
                             secret_attrs(CKK_AES, NO_ATTRS)));
    client_encrypt(session, ctr, derived, TEXT("message"));
    key_of(client_unwrap(session, wrap, kek, ref_aes(wrap, bytes_filled(32, 2), bytes_filled(16, 3)),
                         secret_attrs(CKK_AES, NO_ATTRS)));
    CHECK_OK(p11->C_DecryptInit(session, ctr, aes));
    for (int i = 0; i < 2; i++)
        client_output(p11->C_DecryptUpdate, session, bytes_filled(16, 0)); /* and it is never finished */
    CHECK_OK(client_set(session, other, LABELLED("renamed")));
    client_sign(session, SIGNING, other, TEXT("message"));

    CHECK(operations("RSA", "C_Sign") == 11 && operations("EC", "C_Sign") == 2);
    CHECK(operations("EC", "C_DeriveKey") == 1 && operations("AES", "C_UnwrapKey") == 1);
    CHECK(errors(CKR_KEY_TYPE_INCONSISTENT) == 1 && errors(requests[8].status) == 1 &&
          errors(CKR_PENDING) == 0);
    CHECK(daemon_metrics().batch_requests == 9 && daemon_metrics().failed_batch_requests == 2);

    daemon_stop(server, SIGTERM);
    CHECK(uses("key", "counts.C_Sign") == 8 && uses("key", "failed") == 1);
    CHECK(uses("other", "counts.C_Sign") == 2 && uses("renamed", "counts.C_Sign") == 1);
    CHECK(uses("ec", "counts.C_Sign") == 2 && uses("ec", "counts.C_DeriveKey") == 1);
    CHECK(uses("aes", "counts.C_Decrypt") == 1 && uses("kek", "counts.C_UnwrapKey") == 1);
    CHECK_EQ(uses("", "counts.C_Encrypt"), 1);
    CHECK_EQ(json_array_size(audit_lines("C_Sign")), 0);
    CHECK_CONTAINS(audit_text(), test_format("\"unique_id\":\"%.32s\"},\"since\"", unique_id.data));
    CHECK_STR(member(last_line("key_uses"), "token"), TOKEN_LABEL);
    CHECK_STR(member(last_line("client_end"), "pid"), test_format("%d", getpid()));
}

TEST(a_failure_that_comes_late_counts_as_a_failure)
{
    CK_SESSION_HANDLE sessions[32];
    start("");
    CK_ULONG size = USUAL_SIZE;
    struct bytes wrong = bytes_filled(size, 1), plain = bytes_filled(size, 0);
    for (size_t i = 0; i < TEST_COUNT(sessions); i++) {
        sessions[i] = client_open(READ_ONLY | CKF_ASYNC_SESSION);
        CHECK_OK(p11->C_DecryptInit(sessions[i], mech_oaep(SHA256_HASH, SHA256_HASH, TEXT("")), key));
    }
    for (size_t i = 0; i < TEST_COUNT(sessions); i++)
        CHECK_EQ(p11->C_Decrypt(sessions[i], wrong.data, wrong.size, plain.data, &size), CKR_PENDING);
    for (size_t i = 0; i < TEST_COUNT(sessions); i++)
        CHECK_EQ(request_await(sessions[i], "C_Decrypt", &(CK_ASYNC_DATA){ 0 }), CKR_ENCRYPTED_DATA_INVALID);
    CHECK(operations("RSA", "C_Decrypt") == 0 && errors(CKR_ENCRYPTED_DATA_INVALID) == TEST_COUNT(sessions));

    CK_OBJECT_HANDLE aes = secret_import(session, CKK_AES, bytes_filled(32, 1), ATTRS(STORED("aes")));
    CHECK_OK(p11->C_DecryptInit(session, mech_gcm(bytes_filled(12, 0), TEXT(""), 128), aes));
    CHECK_OK(client_try_output(p11->C_DecryptUpdate, session, wrong));
    CHECK(client_try_final(p11->C_DecryptFinal, session) != CKR_OK);
    daemon_stop(server, SIGTERM);
    CHECK(uses("key", "failed") == TEST_COUNT(sessions) && uses("key", "counts.C_Decrypt") == 0);
    CHECK(uses("aes", "failed") == 1 && uses("aes", "counts.C_Decrypt") == 0);
}

TEST(counts_are_written_while_the_client_lives)
{
    start("");
    CHECK_OK(try_to_sign());
    while (!strstr(audit_text(), "key_uses"))
        usleep(200000);
    CHECK_EQ(uses("key", "counts.C_Sign"), 1);
    CHECK_EQ(json_array_size(audit_lines("client_end")), 0);
}

TEST(a_program_built_with_the_first_header_gets_no_more_metrics_than_fit)
{
    start("");
    const size_t size = offsetof(struct gpuhsm_daemon_status, failed_batch_requests);
    struct gpuhsm_daemon_status status = { .size = size, .failed_batch_requests = 77 };
    CHECK_OK(vendor->get_daemon_status(&status));
    CHECK(status.size == size && status.clients == 1 && status.failed_batch_requests == 77);
}

TEST(a_token_can_log_each_operation_with_the_hash_of_its_input)
{
    start("");
    CHECK_CONTAINS(reload(LOG_EACH "audit_each = misspelt"), "no token has the label \"misspelt\"");
    sign_in_every_way();
    struct gpuhsm_request *requests = requests_alike(key, 2);
    requests[1].key = requests_ec_pair(session).private_key;
    requests[1].mechanism = MECH(CKM_ECDSA_SHA256);
    for (size_t i = 0; i < 2; i++) {
        requests[i].input = (const CK_BYTE *)"message";
        requests[i].input_size = strlen("message");
    }
    CHECK_OK(vendor->sign_batch(session, requests, 2, sizeof *requests, 0));
    const json_t *lines = audit_lines("C_Sign");
    CHECK_EQ(json_array_size(lines), 6);
    for (size_t i = 0; i < 6; i++) {
        CHECK_STR(member(json_array_get(lines, i), "sha256"), sha256_of(TEXT("message")));
        CHECK_STR(member(json_array_get(lines, i), "object.label"), i < 5 ? "key" : "");
    }
    CHECK_STR(member(last_line("C_Sign"), "mechanism"), "CKM_ECDSA_SHA256");
    client_encrypt(session, mech_ctr(bytes_filled(16, 0), 32),
                   secret_import(session, CKK_AES, bytes_filled(32, 1), NO_ATTRS), TEXT("secret"));
    CHECK_STR(member(last_line("C_Encrypt"), "sha256"), "");
}

static void limit_file_size(rlim_t size)
{
    CHECK_EQ(prlimit(server->pid, RLIMIT_FSIZE, &(struct rlimit){ size, RLIM_INFINITY }, NULL), 0);
}

TEST(a_full_disk_withholds_the_signature_and_tears_no_line)
{
    struct stat status;
    start(LOG_EACH);
    CHECK_EQ(stat(audit_path, &status), 0);
    limit_file_size((rlim_t)status.st_size + 50);
    CHECK_EQ(try_to_sign(), CKR_DEVICE_ERROR);
    struct gpuhsm_request *requests = requests_alike(key, 2);
    CHECK_EQ(vendor->sign_batch(session, requests, 2, sizeof *requests, 0), GPUHSM_REQUEST_FAILED);
    CHECK(requests[1].status == CKR_DEVICE_ERROR && requests[1].output[0] == UNTOUCHED);
    CHECK_EQ(json_array_size(audit_lines("C_Sign")), 0);
    CHECK(daemon_metrics().lost_audit_records >= 3);
    limit_file_size(RLIM_INFINITY);
    CHECK_OK(try_to_sign());
    daemon_stop(server, SIGTERM);
    CHECK_EQ(json_array_size(audit_lines("C_Sign")), 1);
    CHECK(strtol(member(last_line("lost_lines"), "total"), NULL, 10) >= 3);
}

TEST(a_blocked_pipe_stops_only_the_tokens_that_log_each_operation)
{
    test_setenv("GPUHSM_TIMEOUT", "1");
    serve_with(prepare_token(), "");
    test_setenv("GPUHSM_TIMEOUT", NULL);
    const char *path = test_format("%s.fifo", audit_path), *settings = test_format("audit = %s\n", path);
    CHECK_EQ(mkfifo(path, S_IRUSR | S_IWUSR), 0);
    int fifo = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    while (write(fifo, "\n", 1) == 1)
        continue;
    reload(settings);
    client_initialize();
    key = the_key(session = user_session());
    CHECK_OK(try_to_sign());
    reload(test_format("%s" LOG_EACH, settings));
    CHECK_EQ(try_to_sign(), CKR_DEVICE_ERROR);
    daemon_stop(server, SIGTERM);
    close(fifo);
}

static void serve_with_a_full_pipe(void *store)
{
    int ends[2];
    CHECK(pipe2(ends, O_NONBLOCK) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
    while (write(ends[1], "\n", 1) == 1)
        continue;
    CHECK_EQ(fcntl(ends[1], F_SETFL, 0), 0);
    execl(server->program, "gpuhsmd", "--socket", server->socket, "--store", store, "--conf", settings_path,
          (char *)NULL);
}

TEST(a_blocked_standard_error_stops_neither_calls_nor_signals)
{
    serve_with(prepare_token(), "log = debug");
    daemon_stop(server, SIGTERM);
    server->pid = test_fork(serve_with_a_full_pipe, test_format("%s", server->store));
    client_initialize();
    WAIT_UNTIL(p11->C_GetSlotList(CK_TRUE, NULL, &(CK_ULONG){ 0 }) == CKR_OK);
    CHECK_EQ(kill(server->pid, SIGHUP), 0);
    WAIT_UNTIL(strstr(audit_text(), "reload"));
    key = the_key(session = user_session());
    CHECK_OK(try_to_sign());
    daemon_stop(server, SIGTERM);
}

TEST(a_line_torn_by_a_kill_is_kept_as_json_and_other_text_is_left_alone)
{
    serve_with(prepare_token(), "");
    write_file(audit_path, "a", "{\"time\":\"20\xc3");
    reload("");
    WAIT_UNTIL(json_array_size(audit_lines("torn_line")) > 0);
    CHECK_STR(member(last_line("torn_line"), "text"), "{\"time\":\"20\ufffd");
    CHECK_EQ(rename(audit_path, test_format("%s.1", audit_path)), 0);
    write_file(audit_path, "w", "a note");
    reload("");
    CHECK_CONTAINS(audit_text(), "a note\n{\"time\"");
}

TEST(lines_name_the_pin_the_backup_and_any_object)
{
    start("");
    struct bytes label = bytes_join(TEXT("\"\n\xff"), bytes_filled(70000, 'k'));
    secret_import(session, CKK_AES, bytes_filled(32, 1),
                  ATTRS(A_TRUE(CKA_TOKEN), A_TRUE(CKA_EXTRACTABLE), A_BYTES(CKA_LABEL, label)));
    const json_t *line = last_line("C_CreateObject");
    CHECK_STR(member(line, "made.label"), test_format("\"\n\ufffd%.1021s", label.data + 3));
    CHECK_STR(member(line, "made.label_size"), "70003");
    CHECK_STR(member(line, "made.extractable"), "true");

    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), TEXT_ARGS("new-pin")));
    CHECK_STR(member(last_line("C_SetPIN"), "pin"), "user");
    CHECK_OK(p11->C_Logout(session));
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    CHECK_OK(p11->C_SetPIN(session, TEXT_ARGS(SO_PIN), TEXT_ARGS("new-so-pin")));
    CHECK_STR(member(last_line("C_SetPIN"), "pin"), "so");

    struct gpuhsm_backup backup = { .size = sizeof backup,
                                    .descriptor = memfd_create("backup", MFD_CLOEXEC),
                                    .passphrase = (const CK_UTF8CHAR *)"passphrase",
                                    .passphrase_size = 10 };
    struct bytes file = bytes_filled(1 << 18, 0);
    CHECK_OK(vendor->write_backup(session, &backup));
    CHECK_OK(vendor->restore_backup(1, NULL, 0, &backup));
    file.size = (CK_ULONG)pread(backup.descriptor, file.data, file.size, 0);
    close(backup.descriptor);
    CHECK_STR(member(last_line("write_backup"), "backup.sha256"), sha256_of(file));
    CHECK_STR(member(last_line("restore_backup"), "backup.sha256"), sha256_of(file));
}
