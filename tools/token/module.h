/* The command's access to libgpuhsm.so, through its public interface alone. Failures are reported here. */
#ifndef TOOLS_TOKEN_MODULE_H
#define TOOLS_TOKEN_MODULE_H

#include "common/config.h"
#include "common/cryptoki.h"
#include "include/gpuhsm.h"

struct module {
    struct config config;
    const CK_FUNCTION_LIST *p11;
    const struct gpuhsm_functions *vendor;
};

/* Checks the settings and initialises the module. With explain, it logs its errors even if not set to. */
MUST_CHECK bool module_open(struct module *module, bool explain);

/* For what only the store's owner may do. The refusal goes on from "the daemon", as "unlocks no PIN" does. */
MUST_CHECK bool module_check_in_process(const struct module *module, const char *refusal);

/* Does nothing unless it is open. main calls it after each subcommand. */
void module_close(void);

/* All slots, in memory that the caller frees. NULL on failure. */
CK_SLOT_ID *module_list_slots(const struct module *module, size_t *count);

/* Why a call failed, to end a message with. Ask before the thread's next call, which also ends the text. */
const char *module_error(CK_RV rv);

/* The length of a blank-padded PKCS#11 string without its padding. */
size_t module_text_size(const CK_UTF8CHAR *text, size_t size);

#endif
