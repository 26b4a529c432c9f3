/* A token with an object of each kind, in the module that is linked in. */
#ifndef TESTS_FUZZ_SUPPORT_TOKEN_H
#define TESTS_FUZZ_SUPPORT_TOKEN_H

#include "common/cryptoki.h"
#include "include/gpuhsm.h"
#include "tests/fuzz/support/fuzz.h"

/* In the order in which they are stored. No call may ever reveal the value of the last. */
enum specimen {
    SPECIMEN_RSA_PRIVATE,
    SPECIMEN_RSA_PUBLIC,
    SPECIMEN_EC_PRIVATE,
    SPECIMEN_EC_PUBLIC,
    SPECIMEN_EDWARDS_PRIVATE,
    SPECIMEN_EDWARDS_PUBLIC,
    SPECIMEN_AES,
    SPECIMEN_GENERIC,
    SPECIMEN_RSA_UNWRAPPING,
    SPECIMEN_RSA_WRAPPING,
    SPECIMEN_AES_WRAPPING,
    SPECIMEN_DATA,
    SPECIMEN_CERTIFICATE,
    SPECIMEN_RSA_PSS,
    SPECIMEN_GUARDED,
    SPECIMENS
};

extern const struct gpuhsm_functions *fuzz_vendor;
extern CK_FUNCTION_LIST_3_2 *fuzz_p11;
extern const char *const fuzz_user_pin;
/* The store's folder and its file. */
extern const char *fuzz_store, *fuzz_store_file;
/* Their handles since the last fuzz_token_start. */
extern CK_OBJECT_HANDLE specimens[SPECIMENS];

/* Makes the store, and leaves the module finalised. */
void fuzz_token_set_up(void);
/* Puts the store back as it was made. The module must be finalised. */
void fuzz_token_reset(void);
/* C_Initialize, with C_Finalize when the case ends. */
void fuzz_token_initialize(void);
/* The same, then the user's read-write session on a store as it was made. */
CK_SESSION_HANDLE fuzz_token_start(void);

/* The template that made a specimen, less CKA_TOKEN. */
struct gpuhsm_template fuzz_token_template(enum specimen specimen);

/* Fails if these bytes are the value of SPECIMEN_GUARDED. */
void fuzz_token_check_output(const void *data, size_t size);
/* Reads all that an object has and tries it as a key. Any call may fail. */
void fuzz_token_use(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object);
/* Does so with all the objects in a slot, before and after the user's login. The login is left open. */
void fuzz_token_use_all(CK_SLOT_ID slot);
/* The vendor interface's check. */
CK_RV fuzz_token_check(CK_SLOT_ID slot, CK_FLAGS flags, uint64_t *faults);

#endif
