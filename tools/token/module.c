#include "tools/token/module.h"

#include "tools/io/output.h"

#include <stdio.h>
#include <stdlib.h>

/* Why the last call failed, in the thread that opened the module. */
static _Thread_local char reason[1024];

/* Messages name the store, which is the daemon's. */
static bool find_daemon(struct module *module)
{
    struct gpuhsm_status status = { .size = sizeof(status) };
    CK_RV rv = module->vendor->get_status(0, &status);

    if (rv == CKR_OK) {
        snprintf(module->config.store, sizeof(module->config.store), "%s", status.store);
        return true;
    }
    output_error("%s", module_error(rv));
    return false;
}

bool module_open(struct module *module, bool explain)
{
    CK_C_INITIALIZE_ARGS arguments = { .flags = CKF_OS_LOCKING_OK };
    CK_VERSION version = { GPUHSM_INTERFACE_MAJOR, GPUHSM_INTERFACE_MINOR };
    CK_UTF8CHAR name[] = GPUHSM_INTERFACE_NAME;
    CK_INTERFACE *interface;
    CK_FUNCTION_LIST *p11;
    char problem[CONFIG_PROBLEM_SIZE];

    /* The module reads the same settings, but can answer only with a code. */
    if (!config_read(&module->config, problem)) {
        output_error("%s", problem);
        return false;
    }
    if (explain && module->config.log == LOG_LEVEL_OFF)
        setenv("GPUHSM_LOG", "error", 1);

    CK_RV rv = C_GetInterface(name, &version, &interface, 0);
    if (rv != CKR_OK || C_GetFunctionList(&p11) != CKR_OK ||
        !GPUHSM_HAS((const struct gpuhsm_functions *)interface->pFunctionList, migrate_token)) {
        output_error("the installed libgpuhsm.so does not belong to this command");
        return false;
    }
    module->p11 = p11;
    module->vendor = interface->pFunctionList;

    if ((rv = module->vendor->keep_reasons(reason, sizeof(reason))) != CKR_OK ||
        (rv = C_Initialize(&arguments)) != CKR_OK)
        output_error("the module cannot start: %s", module_error(rv));
    return rv == CKR_OK && (config_daemon(&module->config)[0] == '\0' || find_daemon(module));
}

bool module_check_in_process(const struct module *module, const char *refusal)
{
    if (config_daemon(&module->config)[0] == '\0')
        return true;
    output_error("the daemon %s; as the owner of the store, run this with %s=none GPUHSM_STORE=%s", refusal,
                 config_daemon_setting(&module->config), module->config.store);
    return false;
}

void module_close(void)
{
    C_Finalize(NULL);
}

CK_SLOT_ID *module_list_slots(const struct module *module, size_t *count)
{
    CK_SLOT_ID *slots = NULL;
    CK_ULONG found = 0;
    CK_RV rv;

    /* Another process may add a token between the two calls. */
    do {
        free(slots);
        slots = NULL;
        if ((rv = module->p11->C_GetSlotList(CK_FALSE, NULL, &found)) != CKR_OK)
            break;
        slots = calloc(found + 1, sizeof(*slots));
        rv = slots != NULL ? module->p11->C_GetSlotList(CK_FALSE, slots, &found) : CKR_HOST_MEMORY;
    } while (rv == CKR_BUFFER_TOO_SMALL);

    if (rv != CKR_OK) {
        output_error("cannot read the store %s: %s", module->config.store, module_error(rv));
        free(slots);
        return NULL;
    }
    *count = found;
    return slots;
}

size_t module_text_size(const CK_UTF8CHAR *text, size_t size)
{
    while (size > 0 && (text[size - 1] == ' ' || text[size - 1] == '\0'))
        size--;
    return size;
}

const char *module_error(CK_RV rv)
{
    /* A code with several causes is explained by the module's own reason, if it gave one. */
    static const struct {
        CK_RV rv;
        const char *text;
        const char *before_reason; /* NULL if the text says all */
    } meanings[] = {
        { CKR_HOST_MEMORY, "out of memory", NULL },
        { CKR_DEVICE_ERROR, "the store, the engine or the daemon failed; GPUHSM_LOG=error says how", "" },
        { CKR_DEVICE_MEMORY, "no room in the token, on its disk or in the daemon", "no room: " },
        { CKR_DEVICE_REMOVED, "the token is gone", "" },
        { CKR_TOKEN_WRITE_PROTECTED, "the token is read-only", "the token is read-only: " },
        { CKR_PIN_INCORRECT, "the PIN is wrong", NULL },
        { CKR_PIN_LOCKED, "the PIN is locked", NULL },
        { CKR_PIN_LEN_RANGE, "the PIN is too short or too long", NULL },
        { CKR_USER_PIN_NOT_INITIALIZED, "the token has no user PIN", NULL },
        { CKR_USER_NOT_LOGGED_IN, "a login is needed", "" },
        { CKR_ACTION_PROHIBITED, "the object's attributes forbid it", "" },
        { CKR_KEY_FUNCTION_NOT_PERMITTED, "the key's attributes forbid this use", NULL },
        { CKR_KEY_HANDLE_INVALID, "the key is gone", NULL },
        { CKR_KEY_SIZE_RANGE, "the key's size is not supported", NULL },
        { CKR_KEY_TYPE_INCONSISTENT, "the key is of the wrong type", NULL },
        { CKR_MECHANISM_INVALID, "the mechanism is not allowed for this key", "" },
        { CKR_MECHANISM_PARAM_INVALID, "the mechanism's parameters do not fit the key", "" },
        { CKR_DATA_LEN_RANGE, "the data's length does not fit the key", "" },
        { CKR_SIGNATURE_INVALID, "the signature is wrong", NULL },
        { CKR_SIGNATURE_LEN_RANGE, "the signature's length is wrong", NULL },
    };
    static _Thread_local char message[sizeof(reason) + 40];
    const char *text = NULL, *before_reason = "";

    for (size_t i = 0; i < sizeof(meanings) / sizeof(*meanings); i++) {
        if (meanings[i].rv == rv) {
            text = meanings[i].text;
            before_reason = meanings[i].before_reason;
        }
    }
    if (before_reason != NULL && reason[0] != '\0')
        snprintf(message, sizeof(message), "%s%s", before_reason, reason);
    else if (text == NULL)
        snprintf(message, sizeof(message), "PKCS#11 error %#lx", rv);
    else
        return text;
    return message;
}
