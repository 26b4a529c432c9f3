/* The vendor interface's status, and the gpuhsm command that shows it. */
#include "common/cryptoki.h"
#include "include/gpuhsm.h"
#include "tests/support/harness.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static CK_UTF8CHAR pin[] = "12345678";
enum { PIN_SIZE = sizeof(pin) - 1, OUTPUT_SIZE = 16384 };

static const char *use_new_store(void)
{
    const char *store = test_format("%s/store", test_scratch_dir());

    test_setenv("GPUHSM_STORE", store);
    test_setenv("GPUHSM_ENGINE", "cpu");
    test_setenv("GPUHSM_CONF", NULL);
    test_setenv("GPUHSM_LOG", NULL);
    return store;
}

static void finalize(void *unused)
{
    C_Finalize(unused);
}

static void initialize(void)
{
    CHECK_EQ(C_Initialize(NULL), CKR_OK);
    test_defer(finalize, NULL);
}

static void make_token(CK_SLOT_ID slot, const char *label)
{
    CK_ULONG count;

    CHECK_EQ(C_GetSlotList(CK_FALSE, NULL, &count), CKR_OK);
    CHECK_EQ(C_InitToken(slot, pin, PIN_SIZE, (CK_UTF8CHAR *)test_format("%-32s", label)), CKR_OK);
}

static CK_SESSION_HANDLE set_user_pin(CK_SLOT_ID slot)
{
    CK_SESSION_HANDLE session;

    CHECK_EQ(C_OpenSession(slot, CKF_SERIAL_SESSION | CKF_RW_SESSION, NULL, NULL, &session), CKR_OK);
    CHECK_EQ(C_Login(session, CKU_SO, pin, PIN_SIZE), CKR_OK);
    CHECK_EQ(C_InitPIN(session, pin, PIN_SIZE), CKR_OK);
    CHECK_EQ(C_Logout(session), CKR_OK);
    return session;
}

static const struct gpuhsm_functions *find_vendor(void)
{
    CK_VERSION version = { GPUHSM_INTERFACE_MAJOR, GPUHSM_INTERFACE_MINOR };
    CK_INTERFACE *found;

    CHECK_EQ(C_GetInterface((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, &version, &found, 0), CKR_OK);
    return found->pFunctionList;
}

TEST(status_checks_its_arguments_and_suits_a_newer_caller)
{
    const char *store = use_new_store();
    const struct gpuhsm_functions *vendor = find_vendor();
    struct {
        struct gpuhsm_status status;
        uint64_t later_member;
    } newer = { .status.size = sizeof(newer), .later_member = 7 };

    CHECK(GPUHSM_HAS(vendor, get_status));
    CHECK_EQ(vendor->get_status(0, &newer.status), CKR_CRYPTOKI_NOT_INITIALIZED);
    initialize();
    CHECK_EQ(vendor->get_status(0, NULL), CKR_ARGUMENTS_BAD);
    CHECK_EQ(vendor->get_status(2, &newer.status), CKR_ARGUMENTS_BAD);
    CHECK_EQ(vendor->get_status(0, &newer.status), CKR_OK);
    CHECK(newer.status.size == sizeof(newer.status) && newer.later_member == 7);
    CHECK(GPUHSM_HAS(&newer.status, store));
    CHECK_STR(newer.status.store, store);
    CHECK_STR(newer.status.engine, "cpu");

    newer.status.size = offsetof(struct gpuhsm_status, wide_operations);
    CHECK(!GPUHSM_HAS(&newer.status, wide_operations));
    CHECK_EQ(vendor->get_status(0, &newer.status), CKR_OK);
    newer.status.size--;
    CHECK(!GPUHSM_HAS(&newer.status, store));
    CHECK_EQ(vendor->get_status(0, &newer.status), CKR_ARGUMENTS_BAD);
}

TEST(status_counts_signatures_by_engine)
{
    struct gpuhsm_status status = { .size = sizeof(status) };
    CK_ULONG bits = 1024;
    CK_OBJECT_HANDLE public_key;
    CK_OBJECT_HANDLE private_key;

    use_new_store();
    initialize();
    make_token(0, "counting");
    CK_SESSION_HANDLE session = set_user_pin(0);
    CHECK_EQ(C_Login(session, CKU_USER, pin, PIN_SIZE), CKR_OK);
    CHECK_EQ(C_GenerateKeyPair(session, &(CK_MECHANISM){ .mechanism = CKM_RSA_PKCS_KEY_PAIR_GEN },
                               &(CK_ATTRIBUTE){ CKA_MODULUS_BITS, &bits, sizeof(bits) }, 1, NULL, 0,
                               &public_key, &private_key),
             CKR_OK);
    for (int i = 0; i < 3; i++) {
        CK_BYTE signature[128];

        CHECK_EQ(C_SignInit(session, &(CK_MECHANISM){ .mechanism = CKM_SHA256_RSA_PKCS }, private_key),
                 CKR_OK);
        CHECK_EQ(C_Sign(session, pin, PIN_SIZE, signature, &(CK_ULONG){ sizeof(signature) }), CKR_OK);
    }
    CHECK_EQ(find_vendor()->get_status(0, &status), CKR_OK);
    CHECK(status.cpu_operations == 3 && status.gpu_operations == 0);
}

static const char *read_text(const char *path)
{
    char *text = test_alloc(OUTPUT_SIZE);
    int descriptor = open(path, O_RDONLY);

    CHECK(descriptor >= 0 && read(descriptor, text, OUTPUT_SIZE - 1) >= 0);
    close(descriptor);
    return text;
}

struct output {
    const char *out;
    const char *err;
};

static struct output gpuhsm(int expected_status, const char *first, const char *second)
{
    const char *program = test_format("%s/../gpuhsm", dirname(test_format("%s", test_module_path())));
    const char *out = test_format("%s/out", test_scratch_dir());
    const char *err = test_format("%s.err", out);
    int status;
    pid_t child = fork();

    if (child == 0) {
        if (dup2(creat(out, 0600), STDOUT_FILENO) >= 0 && dup2(creat(err, 0600), STDERR_FILENO) >= 0)
            execl(program, program, first, second, (char *)NULL);
        _exit(127);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
    CHECK_MSG(WEXITSTATUS(status) == expected_status, "exit %d: %s", WEXITSTATUS(status), read_text(err));
    return (struct output){ read_text(out), read_text(err) };
}

TEST(the_command_explains_itself)
{
    CHECK_STR(gpuhsm(0, "--version", NULL).out, "gpuhsm " PACKAGE_VERSION "\n");
    CHECK_CONTAINS(gpuhsm(0, "--help", NULL).out, "\n  status ");
    CHECK_CONTAINS(gpuhsm(0, "status", "--help").out, "--json");
    CHECK_CONTAINS(gpuhsm(2, NULL, NULL).err, "Usage: gpuhsm COMMAND");
    CHECK_CONTAINS(gpuhsm(2, "stat\x1b", NULL).err, "unknown command \"stat\\x1b\"");
    CHECK_CONTAINS(gpuhsm(2, "status", "--jsno").err, "unknown option \"--jsno\"");
    CHECK_CONTAINS(gpuhsm(2, "status", "-xy").err, "unknown option \"-x\"");
    CHECK_CONTAINS(gpuhsm(2, "status", "extra").err, "unexpected argument \"extra\"");
}

TEST(the_command_shows_a_store_that_does_not_exist_and_leaves_it_so)
{
    const char *store = use_new_store();
    struct output output = gpuhsm(0, "status", NULL);

    CHECK_CONTAINS(output.out, test_format("Store:   %s\n", store));
    CHECK_CONTAINS(output.out, "Engine:  cpu\n");
    CHECK_CONTAINS(output.out, "   0  blank\n");
    CHECK_STR(output.err, "");
    CHECK(access(store, F_OK) != 0);
}

TEST(the_command_lists_tokens_with_safe_labels)
{
    use_new_store();
    initialize();
    make_token(0, "鍵 \"one\"");
    make_token(1, "two\x1b[2J");
    set_user_pin(0);

    const char *text = gpuhsm(0, "status", NULL).out;
    CHECK_CONTAINS(text, "   0  ready ");
    CHECK_CONTAINS(text, "  鍵 \"one\"\n   1  no user PIN ");
    CHECK_CONTAINS(text, "  two\\x1b[2J\n   2  blank\n");

    const char *json = gpuhsm(0, "status", "--json").out;
    CHECK_CONTAINS(json, "\"gpu\": null,\n  \"engine\": \"cpu\",\n");
    CHECK_CONTAINS(json, "\"label\": \"鍵 \\\"one\\\"\",\n      \"pin\": \"ready\",\n");
    CHECK_CONTAINS(json, "\"label\": \"two\\u001B[2J\",\n      \"pin\": \"unset\",\n");
    CHECK_CONTAINS(json, "\"slot\": 2,\n      \"state\": \"blank\"\n    }\n  ]\n}\n");
}

TEST(a_nul_and_invalid_utf8_in_a_label_give_valid_json_and_an_exact_uri)
{
    CK_ATTRIBUTE data[] = { { CKA_CLASS, &(CK_OBJECT_CLASS){ CKO_DATA }, sizeof(CK_OBJECT_CLASS) },
                            { CKA_TOKEN, &(CK_BBOOL){ CK_TRUE }, sizeof(CK_BBOOL) },
                            { CKA_PRIVATE, &(CK_BBOOL){ CK_FALSE }, sizeof(CK_BBOOL) },
                            { CKA_LABEL, (char[]){ "a\0b\xff" }, 4 } };

    use_new_store();
    initialize();
    make_token(0, "one");
    CHECK_EQ(C_CreateObject(set_user_pin(0), data, TEST_COUNT(data), &(CK_OBJECT_HANDLE){ 0 }), CKR_OK);

    const char *json = gpuhsm(0, "list", "--json").out;
    CHECK_CONTAINS(json, "\"label\": \"a\\u0000b\ufffd\",");
    CHECK_CONTAINS(json, ";object=a%00b%FF;type=data\"");
}

TEST(the_command_names_a_bad_setting_and_an_unreadable_store)
{
    const char *store = use_new_store();

    test_setenv("GPUHSM_ENGIN", "cuda");
    CHECK_CONTAINS(gpuhsm(0, "status", NULL).err, "GPUHSM_ENGIN is not a setting");
    test_setenv("GPUHSM_KERNEL", "narow");
    CHECK_CONTAINS(gpuhsm(1, "status", NULL).err, "GPUHSM_KERNEL is \"narow\"");
    test_setenv("GPUHSM_KERNEL", NULL);
    CHECK_EQ(close(creat(store, 0600)), 0);
    CHECK_CONTAINS(gpuhsm(1, "status", NULL).err, store);
}

TEST(the_command_fails_when_the_named_engine_cannot_run)
{
    use_new_store();
    test_setenv("GPUHSM_ENGINE", "cuda");
    test_setenv("CUDA_VISIBLE_DEVICES", "");

    struct output output = gpuhsm(1, "status", NULL);
    CHECK(strstr(output.out, "Engine:  cpu") == NULL);
    CHECK_MSG(strstr(output.out, "Engine:  none can run\nReason:  ") != NULL ||
                  strstr(output.err, "GPUHSM_ENGINE") != NULL,
              "no reason in: %s%s", output.out, output.err);
}
