/*
 * A PKCS#11 client for tests. It loads the module with dlopen and knows nothing of its insides.
 * A function that returns no CK_RV fails the case if the module does.
 */
#ifndef TESTS_SUPPORT_CLIENT_H
#define TESTS_SUPPORT_CLIENT_H

#include "tests/support/values.h"

#define USER_PIN "user-pin-1234"
#define SO_PIN "so-pin-87654321"
#define TOKEN_LABEL "test token"
#define READ_ONLY CKF_SERIAL_SESSION
#define READ_WRITE (CKF_SERIAL_SESSION | CKF_RW_SESSION)

#define CHECK_OK(call) CHECK_EQ(call, CKR_OK)
/* Where the specification allows more than one code. */
#define CHECK_ONE_OF(call, ...)                                                                              \
    client_check_one_of(__FILE__, __LINE__, #call, call,                                                     \
                        (const CK_RV[]){ __VA_ARGS__, CK_UNAVAILABLE_INFORMATION })

/* The module that the functions below call, and the slot that they use. */
extern CK_FUNCTION_LIST *p11;
extern CK_SLOT_ID client_slot;

/*
 * Each case starts with one of these. All give it a store of its own, and finalise the module at its end.
 * GPUHSM_ENGINE, GPUHSM_KERNEL and GPUHSM_LOG are inherited. With TEST_DAEMON, a daemon serves the store.
 */
const char *client_prepare_blank(void);      /* an empty store, whose path is returned; no C_Initialize */
const char *client_prepare(void);            /* the same with a token in slot 0, both PINs set */
CK_SESSION_HANDLE client_start_public(void); /* also initialised, with a read-write session */
CK_SESSION_HANDLE client_start(void);        /* also logged in as the user */

/* Comes first in a case that has no meaning through a daemon, and skips it then. */
void client_need_own_store(void);

/* Sets p11, and returns dlopen's handle. */
void *client_load(const char *path);
/* The 3.0 function table of the module under test. */
CK_FUNCTION_LIST_3_0 *client_functions_3_0(void);
void client_initialize(void);
/* C_Finalize and C_Initialize, then a read-write session. */
CK_SESSION_HANDLE client_restart(void);
/* C_Initialize in a forked child, which cannot use CUDA if its parent has; then the user's session. */
CK_SESSION_HANDLE client_start_in_child(void);

CK_RV client_init_token(CK_SLOT_ID slot, const char *so_pin, const char *label);
/* Initialises the token and its user's PIN. */
void client_make_token(CK_SLOT_ID slot, const char *label);
CK_TOKEN_INFO client_token_info(CK_SLOT_ID slot);
CK_SESSION_HANDLE client_open(CK_FLAGS flags);
CK_STATE client_state(CK_SESSION_HANDLE session);
/* Logs the user in, and returns session. */
CK_SESSION_HANDLE client_login(CK_SESSION_HANDLE session);

CK_OBJECT_HANDLE client_create(CK_SESSION_HANDLE session, struct attrs attrs);
CK_RV client_try_create(CK_SESSION_HANDLE session, struct attrs attrs);
CK_OBJECT_HANDLE client_copy(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct attrs changes);
CK_RV client_try_copy(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct attrs changes);
CK_RV client_set(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct attrs changes);
struct bytes client_get(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type);
CK_RV client_try_get(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type);
/* Checks that the object has all of these values. */
void client_check_attrs(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct attrs want);
size_t client_count(CK_SESSION_HANDLE session, struct attrs match);
/* The one match. */
CK_OBJECT_HANDLE client_find(CK_SESSION_HANDLE session, struct attrs match);
#define LABELLED(label) ATTRS(A_TEXT(CKA_LABEL, label))

struct key_pair {
    CK_OBJECT_HANDLE public_key, private_key;
};

CK_RV client_generate(CK_SESSION_HANDLE session, struct attrs public_attrs, struct attrs private_attrs,
                      struct key_pair *pair);

/* Whole operations in one part. */
struct bytes client_digest(CK_SESSION_HANDLE session, CK_MECHANISM_TYPE type, struct bytes data);
struct bytes client_sign(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                         struct bytes data);
struct bytes client_encrypt(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                            struct bytes data);
struct bytes client_decrypt(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                            struct bytes data);
CK_RV client_verify(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                    struct bytes data, struct bytes signature);

/* The steps of an operation. C_Sign's type fits C_Digest, C_Encrypt and C_Decrypt too, and so on. */
struct bytes client_output(CK_C_Sign call, CK_SESSION_HANDLE session, struct bytes data);
CK_RV client_try_output(CK_C_Sign call, CK_SESSION_HANDLE session, struct bytes data);
/* In parts of random sizes, some of them empty. */
void client_feed(CK_C_SignUpdate call, CK_SESSION_HANDLE session, struct bytes data);
struct bytes client_final(CK_C_SignFinal call, CK_SESSION_HANDLE session);
CK_RV client_try_final(CK_C_SignFinal call, CK_SESSION_HANDLE session);

void client_check_one_of(const char *file, int line, const char *what, CK_RV got, const CK_RV *allowed);

#endif
