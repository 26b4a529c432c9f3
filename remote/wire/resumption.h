/* What the calls open_session, resume_login and keep_login carry in their strings. */
#ifndef REMOTE_WIRE_RESUMPTION_H
#define REMOTE_WIRE_RESUMPTION_H

#include "remote/wire/message.h"

enum {
    WIRE_IDENTITY_SIZE = 32, /* a token's instance and serial number; zeroes for the blank one */
    /* The session's handle, and the identity. */
    WIRE_OPENED_SIZE = sizeof(uint64_t) + WIRE_IDENTITY_SIZE,
    /* The identity, and a credential that only a daemon reads. */
    WIRE_MAX_KEPT = WIRE_IDENTITY_SIZE + WIRE_MAX_CREDENTIAL,
};

#endif
