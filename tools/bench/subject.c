#include "tools/bench/subject.h"

#include "common/threads.h"
#include "tools/io/output.h"
#include "tools/io/signals.h"
#include "tools/token/key_attributes.h"

#include <dlfcn.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>

typedef CK_RV get_interface_function(CK_UTF8CHAR *, CK_VERSION *, CK_INTERFACE **, CK_FLAGS);

static void *find_interface(get_interface_function *get, const char *name, CK_VERSION version)
{
    CK_INTERFACE *found;

    return get != NULL && get((CK_UTF8CHAR *)name, &version, &found, 0) == CKR_OK ? found->pFunctionList
                                                                                  : NULL;
}

static void find_interfaces(struct subject *subject, get_interface_function *get)
{
    subject->p11_3_2 = find_interface(get, "PKCS 11", (CK_VERSION){ 3, 2 });
    subject->module.vendor = find_interface(get, GPUHSM_INTERFACE_NAME,
                                            (CK_VERSION){ GPUHSM_INTERFACE_MAJOR, GPUHSM_INTERFACE_MINOR });
}

static bool open_other(struct subject *subject, const char *path)
{
    CK_C_INITIALIZE_ARGS arguments = { .flags = CKF_OS_LOCKING_OK };
    CK_C_GetFunctionList get_functions;
    get_interface_function *get_interface;
    CK_FUNCTION_LIST *p11;
    CK_INFO info;
    CK_RV rv;
    /* Without RTLD_DEEPBIND, its table could point at the C_* functions of our own module. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);

    if (library == NULL) {
        output_error("cannot load the module: %s", dlerror());
        return false;
    }
    *(void **)&get_functions = dlsym(library, "C_GetFunctionList");
    *(void **)&get_interface = dlsym(library, "C_GetInterface");
    if (get_functions == NULL || get_functions(&p11) != CKR_OK) {
        output_error("%s: this is no PKCS#11 module", path);
        return false;
    }
    subject->module.p11 = p11;
    subject->initialised = (rv = p11->C_Initialize(&arguments)) == CKR_OK;
    if (rv != CKR_OK || (rv = p11->C_GetInfo(&info)) != CKR_OK) {
        output_error("%s: the module cannot start: %s", path, module_error(rv));
        return false;
    }
    find_interfaces(subject, get_interface);
    snprintf(subject->module.config.store, sizeof(subject->module.config.store), "of %s", path);
    memcpy(subject->name, info.manufacturerID,
           module_text_size(info.manufacturerID, sizeof(info.manufacturerID)));
    return true;
}

/* The token never holds an object, so its PIN is no secret. */
static bool make_token(struct subject *subject)
{
    CK_UTF8CHAR pin[] = "scratch-pin", label[] = "bench                           ";
    struct target *target = &subject->target;
    CK_TOKEN_INFO info;
    CK_RV rv = C_GetTokenInfo(0, &info);

    if (rv == CKR_OK && (info.flags & CKF_TOKEN_INITIALIZED)) {
        output_error("the settings lead to tokens outside the scratch store; to use one, name it with "
                     "--module and --token");
        return false;
    }
    if (rv == CKR_OK && (rv = C_InitToken(0, pin, sizeof(pin) - 1, label)) == CKR_OK) {
        if (!target_open(target, &subject->module, "bench", NULL, CKF_RW_SESSION) ||
            !target_login_with(target, CKU_SO, (char *)pin))
            return false;
        if ((rv = C_InitPIN(target->session, pin, sizeof(pin) - 1)) == CKR_OK)
            rv = C_Logout(target->session);
    }
    if (rv != CKR_OK)
        output_error("cannot make a token in %s: %s", subject->scratch, module_error(rv));
    return rv == CKR_OK && target_login_with(target, CKU_USER, (char *)pin);
}

static bool open_scratch(struct subject *subject)
{
    static char database[sizeof(subject->scratch) + sizeof("/store.db")];
    static char journal[sizeof(database) + sizeof("-journal")];
    static const char *drafts[] = { journal, database, NULL, NULL };
    const char *parent = getenv("TMPDIR");

    parent = parent != NULL && parent[0] == '/' ? parent : "/tmp";
    snprintf(subject->scratch, sizeof(subject->scratch), "%s/gpuhsm-bench-XXXXXX", parent);
    if (mkdtemp(subject->scratch) == NULL) {
        output_error("cannot make a scratch store in %s: %m", parent);
        subject->scratch[0] = '\0';
        return false;
    }
    snprintf(database, sizeof(database), "%s/store.db", subject->scratch);
    snprintf(journal, sizeof(journal), "%s-journal", database);
    drafts[2] = subject->scratch;
    signals_set_drafts(drafts);
    if (setenv("GPUHSM_STORE", subject->scratch, 1) != 0 || setenv("GPUHSM_SOCKET", "none", 1) != 0 ||
        setenv("GPUHSM_SERVERS", "none", 1) != 0) {
        output_error("out of memory");
        return false;
    }
    if (!(subject->initialised = module_open(&subject->module, false)))
        return false;
    find_interfaces(subject, C_GetInterface);
    snprintf(subject->name, sizeof(subject->name), "gpuhsm");
    return make_token(subject);
}

bool subject_open(struct subject *subject, const char *path, const char *token, const char *pin_file)
{
    struct target *target = &subject->target;
    struct gpuhsm_status status;

    if (path == NULL
            ? !open_scratch(subject)
            : !open_other(subject, path) || !target_open(target, &subject->module, token, NULL, 0) ||
                  ((target->info.flags & CKF_LOGIN_REQUIRED) && !target_login(target, CKU_USER, pin_file)))
        return false;
    subject_status(subject, GPUHSM_START_GPU, &status);
    if (subject->module.vendor != NULL && status.engine[0] == '\0') {
        output_error("no engine can run: %s", status.problem);
        return false;
    }
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void subject_close(struct subject *subject)
{
    if (subject->initialised)
        subject->module.p11->C_Finalize(NULL);
    if (subject->scratch[0] != '\0' && nftw(subject->scratch, remove_entry, 4, FTW_DEPTH | FTW_PHYS) != 0)
        output_error("cannot remove the scratch store %s: %m", subject->scratch);
    signals_set_drafts(NULL);
}

bool subject_offers(const struct subject *subject, enum interface interface)
{
    const struct gpuhsm_functions *vendor = subject->module.vendor;
    bool offered = true;

    if (interface == INTERFACE_BATCH)
        offered = vendor != NULL && GPUHSM_HAS(vendor, decrypt_batch) && vendor->sign_batch != NULL;
    else if (interface == INTERFACE_ASYNC)
        offered = subject->p11_3_2 != NULL && (subject->target.info.flags & CKF_ASYNC_SESSION_SUPPORTED);
    if (!offered)
        output_error("%s has no %s interface", subject->name, interface_names[interface]);
    return offered;
}

void subject_status(const struct subject *subject, CK_FLAGS flags, struct gpuhsm_status *status)
{
    *status = (struct gpuhsm_status){ .size = sizeof(*status) };
    if (subject->module.vendor == NULL || subject->module.vendor->get_status(flags, status) != CKR_OK)
        memset(status, 0, sizeof(*status));
}

static CK_RV create_key(const CK_FUNCTION_LIST *p11, CK_SESSION_HANDLE session, struct key *key,
                        CK_OBJECT_CLASS class)
{
    bool private = class == CKO_PRIVATE_KEY;
    struct template template = { 0 };

    template_add_number(&template, CKA_CLASS, class);
    template_add_bool(&template, CKA_TOKEN, false);
    template_add_bool(&template, private ? CKA_SIGN : CKA_VERIFY, true);
    if (key_attributes_key_type(key->pair) == CKK_RSA)
        template_add_bool(&template, private ? CKA_DECRYPT : CKA_ENCRYPT, true);
    key_attributes_add_key(&template, key->pair, private);
    CK_OBJECT_HANDLE *made = private ? &key->private_key : &key->public_key;
    CK_RV rv = template.failed ? CKR_HOST_MEMORY
                               : p11->C_CreateObject(session, template.items, template.count, made);
    template_clear(&template);
    return rv;
}

struct import {
    struct subject *subject;
    struct key *keys;
    size_t count;
    bool with_public;
    atomic_size_t next_session, next_key;
    _Atomic CK_RV rv;
};

/* Each thread has a session of its own. */
static void *import_keys(void *argument)
{
    struct import *import = argument;
    const CK_FUNCTION_LIST *p11 = import->subject->module.p11;
    CK_SESSION_HANDLE *session = &import->subject->importers[import->next_session++];
    CK_RV rv = p11->C_OpenSession(import->subject->target.slot, CKF_SERIAL_SESSION, NULL, NULL, session);

    for (size_t i; rv == CKR_OK && import->rv == CKR_OK && (i = import->next_key++) < import->count;) {
        rv = create_key(p11, *session, &import->keys[i], CKO_PRIVATE_KEY);
        if (rv == CKR_OK && import->with_public)
            rv = create_key(p11, *session, &import->keys[i], CKO_PUBLIC_KEY);
    }
    if (rv != CKR_OK)
        import->rv = rv;
    return NULL;
}

bool subject_add_keys(struct subject *subject, struct key *keys, size_t count, bool with_public)
{
    struct import import = { .subject = subject, .keys = keys, .count = count, .with_public = with_public };
    uint32_t most = count < SUBJECT_MAX_IMPORTERS ? (uint32_t)count : SUBJECT_MAX_IMPORTERS;
    uint32_t cores = threads_count_cores();

    threads_run_together(cores < most ? cores : most, import_keys, &import);
    if (import.rv != CKR_OK)
        output_error("%s does not take a session key: %s", subject->name, module_error(import.rv));
    return import.rv == CKR_OK;
}

void subject_drop_keys(struct subject *subject)
{
    for (size_t i = 0; i < SUBJECT_MAX_IMPORTERS; i++) {
        if (subject->importers[i] != CK_INVALID_HANDLE)
            subject->module.p11->C_CloseSession(subject->importers[i]);
        subject->importers[i] = CK_INVALID_HANDLE;
    }
}
