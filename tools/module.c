#include "tools/module.h"

#include "tools/output.h"

#include <stdlib.h>

bool module_open(struct module *module, bool explain)
{
    CK_C_INITIALIZE_ARGS arguments = { .flags = CKF_OS_LOCKING_OK };
    CK_VERSION version = { GPUHSM_INTERFACE_MAJOR, GPUHSM_INTERFACE_MINOR };
    CK_UTF8CHAR name[] = GPUHSM_INTERFACE_NAME;
    CK_INTERFACE *interface;
    char problem[CONFIG_PROBLEM_SIZE];

    /* The module reads the same settings, but can answer only with a code. */
    if (!config_read(&module->config, problem)) {
        output_error("%s", problem);
        return false;
    }
    if (explain && module->config.log == LOG_LEVEL_OFF)
        setenv("GPUHSM_LOG", "error", 1);

    CK_RV rv = C_GetInterface(name, &version, &interface, 0);
    if (rv != CKR_OK) {
        output_error("the installed libgpuhsm.so does not belong to this command");
        return false;
    }
    module->vendor = interface->pFunctionList;

    if ((rv = C_Initialize(&arguments)) != CKR_OK)
        output_error("the module cannot start (PKCS#11 error %#lx)", rv);
    return rv == CKR_OK;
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
        if ((rv = C_GetSlotList(CK_FALSE, NULL, &found)) != CKR_OK)
            break;
        slots = calloc(found + 1, sizeof(*slots));
        rv = slots != NULL ? C_GetSlotList(CK_FALSE, slots, &found) : CKR_HOST_MEMORY;
    } while (rv == CKR_BUFFER_TOO_SMALL);

    if (rv != CKR_OK) {
        output_error("cannot read the store %s (PKCS#11 error %#lx)", module->config.store, rv);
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
