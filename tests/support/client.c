/* The client's modules, stores, tokens and sessions. */
#include "tests/support/client.h"

#include "tests/support/daemon.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

CK_FUNCTION_LIST *p11;
CK_SLOT_ID client_slot;

/* The files of a store with a new token. Laying them out again saves a case three runs of Argon2. */
static struct saved_file {
    char name[NAME_MAX + 1];
    void *data;
    size_t size;
} saved_files[8];
static size_t saved_count;

static void store_save(const char *path)
{
    DIR *folder = opendir(path);
    CHECK(folder);
    for (struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        struct stat status;
        CHECK_EQ(fstatat(dirfd(folder), entry->d_name, &status, 0), 0);
        if (!S_ISREG(status.st_mode))
            continue;
        CHECK(saved_count < TEST_COUNT(saved_files));
        struct saved_file *file = &saved_files[saved_count++];
        memcpy(file->name, entry->d_name, strlen(entry->d_name) + 1);
        file->size = (size_t)status.st_size;
        file->data = malloc(file->size + 1);
        int descriptor = openat(dirfd(folder), file->name, O_RDONLY);
        CHECK_EQ(read(descriptor, file->data, file->size), file->size);
        close(descriptor);
    }
    closedir(folder);
}

static void store_restore(const char *path)
{
    for (struct saved_file *file = saved_files; file < saved_files + saved_count; file++) {
        int descriptor = creat(test_format("%s/%s", path, file->name), S_IRUSR | S_IWUSR);
        CHECK_EQ(write(descriptor, file->data, file->size), file->size);
        close(descriptor);
    }
}

static void finalize(void *functions)
{
    CHECK_ONE_OF(((CK_FUNCTION_LIST *)functions)->C_Finalize(NULL), CKR_OK, CKR_CRYPTOKI_NOT_INITIALIZED);
}

void *client_load(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK_MSG(library, "%s", dlerror());
    CK_C_GetFunctionList get_functions = (CK_C_GetFunctionList)dlsym(library, "C_GetFunctionList");
    CHECK(get_functions);
    CHECK_OK(get_functions(&p11));
    test_defer(finalize, p11);
    return library;
}

CK_FUNCTION_LIST_3_0 *client_functions_3_0(void)
{
    CK_C_GetInterface get = (CK_C_GetInterface)dlsym(client_load(test_module_path()), "C_GetInterface");
    CHECK(get);
    CK_INTERFACE *interface = NULL;
    CHECK_OK(get((CK_UTF8CHAR *)"PKCS 11", &(CK_VERSION){ 3, 0 }, &interface, 0));
    return interface->pFunctionList;
}

void client_need_own_store(void)
{
    if (daemon_is_wanted())
        SKIP("it is about a token in process");
}

const char *client_prepare_blank(void)
{
    const char *store = test_scratch_dir();
    test_setenv("GPUHSM_STORE", store);
    test_setenv("GPUHSM_CONF", NULL);
    test_setenv("GPUHSM_SOCKET", NULL);
    test_setenv("GPUHSM_SERVERS", NULL);
    if (daemon_is_wanted()) {
        test_setenv("GPUHSM_CLIENT_SESSIONS", "262144"); /* the limits in process */
        test_setenv("GPUHSM_CLIENT_WRONG_PINS", "1000");
        daemon_start(store);
    }
    client_slot = 0;
    client_load(test_module_path());
    return store;
}

const char *client_prepare(void)
{
    const char *store = client_prepare_blank();
    if (saved_count > 0) {
        store_restore(store);
        return store;
    }
    client_initialize();
    client_make_token(0, TOKEN_LABEL);
    CHECK_OK(p11->C_Finalize(NULL));
    store_save(store);
    return store;
}

CK_SESSION_HANDLE client_start_public(void)
{
    client_prepare();
    client_initialize();
    return client_open(READ_WRITE);
}

CK_SESSION_HANDLE client_start(void)
{
    return client_login(client_start_public());
}

void client_initialize(void)
{
    CHECK_OK(p11->C_Initialize(&(CK_C_INITIALIZE_ARGS){ .flags = CKF_OS_LOCKING_OK }));
}

CK_SESSION_HANDLE client_restart(void)
{
    CHECK_OK(p11->C_Finalize(NULL));
    client_initialize();
    return client_open(READ_WRITE);
}

CK_SESSION_HANDLE client_start_in_child(void)
{
    test_setenv("GPUHSM_ENGINE", "auto");
    client_initialize();
    return client_login(client_open(READ_WRITE));
}

CK_RV client_init_token(CK_SLOT_ID slot, const char *so_pin, const char *label)
{
    struct bytes padded = bytes_join(TEXT(label), bytes_filled(32 - strlen(label), ' '));
    return p11->C_InitToken(slot, TEXT_ARGS(so_pin), padded.data);
}

void client_make_token(CK_SLOT_ID slot, const char *label)
{
    CK_SESSION_HANDLE session = CK_INVALID_HANDLE;
    CHECK_OK(client_init_token(slot, SO_PIN, label));
    CHECK_OK(p11->C_OpenSession(slot, READ_WRITE, NULL, NULL, &session));
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    CHECK_OK(p11->C_InitPIN(session, TEXT_ARGS(USER_PIN)));
    CHECK_OK(p11->C_CloseSession(session));
}

CK_TOKEN_INFO client_token_info(CK_SLOT_ID slot)
{
    CK_TOKEN_INFO info;
    CHECK_OK(p11->C_GetTokenInfo(slot, &info));
    return info;
}

CK_SESSION_HANDLE client_open(CK_FLAGS flags)
{
    CK_SESSION_HANDLE session = CK_INVALID_HANDLE;
    CHECK_OK(p11->C_OpenSession(client_slot, flags, NULL, NULL, &session));
    CHECK(session != CK_INVALID_HANDLE);
    return session;
}

CK_STATE client_state(CK_SESSION_HANDLE session)
{
    CK_SESSION_INFO info;
    CHECK_OK(p11->C_GetSessionInfo(session, &info));
    return info.state;
}

CK_SESSION_HANDLE client_login(CK_SESSION_HANDLE session)
{
    CHECK_OK(p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN)));
    return session;
}

void client_check_one_of(const char *file, int line, const char *what, CK_RV got, const CK_RV *allowed)
{
    for (const CK_RV *code = allowed; *code != CK_UNAVAILABLE_INFORMATION; code++)
        if (got == *code)
            return;
    test_fail(file, line, "%s is %#lx, not %#lx or its like", what, got, allowed[0]);
}
