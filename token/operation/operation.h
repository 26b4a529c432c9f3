/* The steps of a cryptographic operation in a session, which are the same for every mechanism. */
#ifndef TOKEN_OPERATION_OPERATION_H
#define TOKEN_OPERATION_OPERATION_H

#include "crypto/rsa/oaep.h"
#include "crypto/rsa/pss.h"
#include "token/mechanism/table.h"
#include "token/operation/grant.h"
#include "token/operation/usage.h"

struct detached_step;
struct session;

/* A session may run one operation of each function at a time. */
enum function {
    FUNCTION_SIGN,
    FUNCTION_SIGN_RECOVER,
    FUNCTION_VERIFY,
    FUNCTION_VERIFY_RECOVER,
    FUNCTION_ENCRYPT,
    FUNCTION_DECRYPT,
    FUNCTION_DIGEST,
    FUNCTIONS,
    /* Uses of a key that begin and end in one call. */
    FUNCTION_WRAP = FUNCTIONS,
    FUNCTION_UNWRAP,
    FUNCTION_DERIVE,
    FUNCTION_ENCAPSULATE,
    FUNCTION_DECAPSULATE,
    FUNCTION_RULES,
};

struct function_rule {
    const char *name;
    CK_FLAGS flag;            /* in a mechanism's flags and in C_SessionCancel's */
    CK_ATTRIBUTE_TYPE permit; /* the key's attribute that allows it; 0 if it takes no key */
    CK_RV wrong_length;       /* the code for input of the wrong length */
    bool output_varies;       /* its length is known only afterwards */
};

extern const struct function_rule function_rules[FUNCTION_RULES];

struct operation {
    const struct mechanism *mechanism; /* NULL while none is active */
    enum function function;
    struct grant grant;
    struct usage_state usage;
    size_t max_input; /* unless the mechanism hashes */
    size_t max_output;
    bool in_parts;
    struct buffer parts; /* the input so far, unless the mechanism hashes or has an update */
    void *state;         /* the scheme's own */
    size_t state_size;
    struct digest digest;
    struct async_step *pending; /* its last step, if that has answered CKR_PENDING */
    union {
        struct pss_params pss;
        struct oaep_params oaep;
    } parameters;
};

/* A call that moves an operation on. What it does not use is left zero. */
struct step {
    enum { STEP_WHOLE, STEP_UPDATE, STEP_FINAL } type;
    struct bytes input;
    struct bytes signature;
    struct output output;
    const char *defer_as; /* the entry point's name, if an asynchronous session may answer CKR_PENDING */
    struct detached_step *detached; /* in the daemon, instead: where an RSA step may go, with CKR_PENDING */
};

/* A null mechanism ends the active operation instead (PKCS#11 3.0). */
MUST_CHECK CK_RV operation_begin(struct session *session, enum function function, const CK_MECHANISM *given,
                                 CK_OBJECT_HANDLE key);
MUST_CHECK CK_RV operation_begin_inlock(struct session *session, enum function function,
                                        const CK_MECHANISM *given, CK_OBJECT_HANDLE key);

/* The operation survives only an update that succeeds,
 * a question about size, and a buffer that is too small. */
MUST_CHECK CK_RV operation_step(struct session *session, enum function function, const struct step *step);

/*
 * The same two on an operation that the caller keeps, and must reset in the end. It starts zeroed but for its
 * function. Neither needs the session's lock unless the step may be deferred.
 */
MUST_CHECK CK_RV operation_set_up(struct session *session, struct operation *operation,
                                  const CK_MECHANISM *given, CK_OBJECT_HANDLE key);
MUST_CHECK CK_RV operation_run_step(struct session *session, struct operation *operation,
                                    const struct step *step);

/* Finds the session's active operation of this function. */
MUST_CHECK CK_RV operation_get_inlock(struct session *session, enum function function,
                                      struct operation **operation);

/* For a use that begins and ends in one call, whatever else the session is doing. To wrap is to encrypt. */
MUST_CHECK CK_RV operation_run_once(struct session *session, enum function use, const CK_MECHANISM *given,
                                    CK_OBJECT_HANDLE key, struct bytes input, struct output output);

/* Runs the derive of the mechanism's scheme, if the key allows it. */
MUST_CHECK CK_RV operation_derive(struct session *session, const CK_MECHANISM *given, CK_OBJECT_HANDLE key,
                                  size_t size, struct buffer *secret);

/* Points operation->state at zeroed secret memory, which lasts as long as the operation. */
MUST_CHECK CK_RV operation_new_state(struct operation *operation, size_t size);

/* Makes an idle operation a copy of one that has had no input. The original's count covers the copy's grant.
 */
MUST_CHECK CK_RV operation_copy(struct operation *copy, const struct operation *original);

/* If its grant has lapsed, wipes what it made of its key. Its next step says so. NULL is ignored. */
void operation_wipe_if_lapsed(struct slot *slot, struct operation *operation);

/* Ends and wipes an operation. NULL is ignored. */
void operation_reset(struct operation *operation);

#endif
