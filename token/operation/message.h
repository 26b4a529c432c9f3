/*
 * Message-based signing and verifying (PKCS#11 3.0): one key and mechanism, then any number of messages. Each
 * message is an ordinary operation, and its failure leaves the process active. function is FUNCTION_SIGN or
 * FUNCTION_VERIFY.
 */
#ifndef TOKEN_OPERATION_MESSAGE_H
#define TOKEN_OPERATION_MESSAGE_H

#include "token/session.h"

struct message_call {
    enum { MESSAGE_WHOLE, MESSAGE_BEGIN, MESSAGE_PART, MESSAGE_LAST_PART } type;
    struct bytes parameter;
    struct step step; /* all but its type */
};

/* The flags for these functions that follow from a mechanism's own. */
CK_FLAGS message_flags(const struct mechanism *mechanism);

MUST_CHECK CK_RV message_process_begin(struct session *session, enum function function,
                                       const CK_MECHANISM *given, CK_OBJECT_HANDLE key);
MUST_CHECK CK_RV message_step(struct session *session, enum function function,
                              const struct message_call *call);

/* Drops a message that is still in parts, but not one that is pending. */
MUST_CHECK CK_RV message_process_end(struct session *session, enum function function);

#endif
