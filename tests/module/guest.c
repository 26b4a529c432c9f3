/* The module as a guest: it says why calls fail when asked, and otherwise leaves its host alone. */
#include "tests/support/reference.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <openssl/err.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_OUTPUT = 1 << 20, NOBODY = 65534 };

struct capture {
    void (*body)(void);
    const char *path;
};

static void run_captured(void *argument)
{
    const struct capture *capture = argument;
    CHECK(dup2(creat(capture->path, S_IRUSR | S_IWUSR), STDERR_FILENO) >= 0);
    capture->body();
}

/* What body writes to standard error, in a child, with GPUHSM_LOG set to level. */
static const char *log_of(void (*body)(void), const char *level)
{
    struct capture capture = { body, test_format("%s/log", test_scratch_dir()) };
    test_setenv("GPUHSM_LOG", level);
    test_wait(test_fork(run_captured, &capture));
    char *text = test_alloc(MOST_OUTPUT);
    int descriptor = open(capture.path, O_RDONLY);
    CHECK(read(descriptor, text, MOST_OUTPUT - 1) >= 0);
    close(descriptor);
    return text;
}

static void work_and_blunder(void)
{
    const struct ref_key *key = ref_usual_key();
    CK_SESSION_HANDLE session = client_start_in_child();
    struct key_pair pair = ref_import(session, key);
    ref_check_signs(session, pair.private_key, key);
    CHECK_EQ(p11->C_SetPIN(session, TEXT_ARGS("a-mistyped-pin"), TEXT_ARGS("a-new-pin")), CKR_PIN_INCORRECT);
    CHECK_OK(p11->C_Finalize(NULL));
}

TEST(the_log_is_silent_unless_asked)
{
    client_prepare();
    CHECK_STR(log_of(work_and_blunder, NULL), "");
    CHECK_CONTAINS(log_of(work_and_blunder, "error"), "PIN");
}

TEST(the_fullest_log_holds_no_pin)
{
    client_prepare();
    const char *log = log_of(work_and_blunder, "debug");
    CHECK_CONTAINS(log, "PIN");
    CHECK(!strstr(log, USER_PIN) && !strstr(log, "a-mistyped-pin") && !strstr(log, "a-new-pin"));
}

/* Checks that the call fails, and that the log grows. */
#define CHECK_EXPLAINED(call)                                                                                \
    do {                                                                                                     \
        off_t before = lseek(STDERR_FILENO, 0, SEEK_CUR);                                                    \
        CHECK((call) != CKR_OK);                                                                             \
        CHECK_MSG(lseek(STDERR_FILENO, 0, SEEK_CUR) > before, "no word on %s", #call);                       \
    } while (0)

static void blunder_in_many_ways(void)
{
    CK_SESSION_HANDLE session = client_start_in_child();
    struct key_pair pair = ref_import(session, ref_usual_key());
    CHECK_EXPLAINED(p11->C_GetInfo(NULL));
    CHECK_EXPLAINED(p11->C_CloseAllSessions(99));
    CHECK_EXPLAINED(p11->C_CloseSession(CK_INVALID_HANDLE));
    CHECK_EXPLAINED(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    CHECK_EXPLAINED(p11->C_DestroyObject(session, CK_INVALID_HANDLE));
    CHECK_EXPLAINED(client_try_create(session, LABELLED("no class")));
    CHECK_EXPLAINED(
        client_try_create(session, ref_private_attrs(ref_usual_key(), ATTRS(A_TEXT(CKA_PRIME_1, "\7")))));
    CHECK_EXPLAINED(client_set(session, pair.private_key, ATTRS(A_FALSE(CKA_SENSITIVE))));
    CHECK_EXPLAINED(p11->C_SignInit(session, MECH(CKM_SKIPJACK_ECB64), pair.private_key));
    CHECK_EXPLAINED(p11->C_SignInit(session, MECH(CKM_RSA_PKCS_PSS), pair.private_key));
    CHECK_EXPLAINED(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), pair.public_key));
    CHECK_EXPLAINED(client_try_output(p11->C_Sign, session, TEXT("early")));
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), pair.private_key));
    CHECK_EXPLAINED(client_try_output(p11->C_Sign, session, bytes_random(300)));
}

TEST(every_refusal_is_explained)
{
    client_prepare();
    CHECK_CONTAINS(log_of(blunder_in_many_ways, "error"), "gpuhsm");
}

/* The module may refuse at any of these steps, but it must not pretend that the store is empty. */
static void fail_to_reach_the_token(void)
{
    CK_TOKEN_INFO info;
    CK_ULONG slots = 0;
    CHECK(p11->C_Initialize(NULL) != CKR_OK || p11->C_GetSlotList(CK_TRUE, NULL, &slots) != CKR_OK ||
          p11->C_GetTokenInfo(0, &info) != CKR_OK);
}

TEST(a_misspelt_setting_is_named)
{
    client_prepare();
    test_setenv("GPUHSM_ENGINE", "cdua");
    const char *log = log_of(fail_to_reach_the_token, "error");
    CHECK_CONTAINS(log, "GPUHSM_ENGINE");
    CHECK_CONTAINS(log, "cdua");
    CHECK_STR(log_of(fail_to_reach_the_token, NULL), "");
}

TEST(a_missing_settings_file_is_named)
{
    const char *path = test_format("%s/absent.conf", client_prepare());
    test_setenv("GPUHSM_CONF", path);
    CHECK_CONTAINS(log_of(fail_to_reach_the_token, "error"), path);
}

static void fail_without_permission(void)
{
    CHECK(geteuid() != 0 || setuid(NOBODY) == 0);
    fail_to_reach_the_token();
}

TEST(an_unreadable_store_is_named)
{
    client_need_own_store();
    const char *store = client_prepare();
    test_setenv("GPUHSM_ENGINE", "auto");
    CHECK_EQ(chmod(store, 0), 0);
    CHECK_CONTAINS(log_of(fail_without_permission, "error"), store);
}

TEST(a_garbled_store_is_named)
{
    const char *store = client_prepare();
    glob_t files;
    CHECK_EQ(glob(test_format("%s/*", store), 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        int descriptor = open(files.gl_pathv[i], O_WRONLY);
        CHECK_EQ(write(descriptor, bytes_random(4096).data, 4096), 4096);
        close(descriptor);
    }
    globfree(&files);
    test_setenv("GPUHSM_ENGINE", "auto");
    CHECK_CONTAINS(log_of(fail_to_reach_the_token, "error"), store);
}

static void fail_to_sign(void)
{
    if (p11->C_Initialize(NULL) != CKR_OK)
        return;
    CK_SESSION_HANDLE session = client_login(client_open(READ_ONLY));
    CK_OBJECT_HANDLE key = ref_import(session, ref_usual_key()).private_key;
    CHECK(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), key) != CKR_OK ||
          client_try_output(p11->C_Sign, session, TEXT("m")) != CKR_OK);
}

TEST(a_named_engine_that_cannot_run_is_an_error)
{
    client_need_own_store();
    client_prepare();
    test_setenv("GPUHSM_ENGINE", "cuda");
    test_setenv("CUDA_VISIBLE_DEVICES", "");
    CHECK(strcasestr(log_of(fail_to_sign, "error"), "cuda"));
}

TEST(the_hosts_openssl_errors_are_neither_added_to_nor_cleared)
{
    const struct ref_key *key = ref_usual_key();
    struct attrs broken = ref_private_attrs(key, ATTRS(A_BYTES(CKA_COEFFICIENT, ref_bytes(key->dp))));
    ERR_clear_error();
    ERR_raise(ERR_LIB_USER, 42);
    unsigned long hosts_error = ERR_peek_last_error();

    CK_SESSION_HANDLE session = client_start_public();
    CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS("not-the-pin")), CKR_PIN_INCORRECT);
    struct key_pair pair = ref_import(client_login(session), key);
    CHECK(client_try_create(session, broken) != CKR_OK);
    CHECK_EQ(client_verify(session, MECH(CKM_RSA_PKCS), pair.public_key, TEXT("m"), ref_bytes(key->n)),
             CKR_SIGNATURE_INVALID);
    CHECK_OK(p11->C_DecryptInit(session, mech_oaep(SHA256_HASH, SHA256_HASH, TEXT("")), pair.private_key));
    CHECK_EQ(client_try_output(p11->C_Decrypt, session, bytes_filled(key->size, 1)),
             CKR_ENCRYPTED_DATA_INVALID);
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK_EQ(ERR_get_error(), hosts_error);
    CHECK_EQ(ERR_get_error(), 0);
}

static size_t entries_in(const char *path)
{
    size_t count = 0;
    DIR *folder = opendir(path);
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void sign_and_leave_nothing(void)
{
    size_t threads = entries_in("/proc/self/task"), descriptors = entries_in("/proc/self/fd");
    CK_SESSION_HANDLE session = client_start_in_child();
    ref_check_signs(session, ref_import(session, ref_usual_key()).private_key, ref_usual_key());
    /* With no thread of its own, an idle module can use no CPU. CUDA would have started some. */
    CHECK_EQ(entries_in("/proc/self/task"), threads);
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK_EQ(entries_in("/proc/self/fd"), descriptors);
}

TEST(one_signature_starts_no_thread_and_leaks_no_descriptor)
{
    client_prepare();
    CHECK_STR(log_of(sign_and_leave_nothing, "error"), "");
}
