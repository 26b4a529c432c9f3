/*
 * What the client knows of a session's operations. All handles here are the application's.
 *
 * An Init to sign, verify or decrypt is checked by the daemon, unless it has an approval, and then held here.
 * It travels with the first step, so an operation in one part takes one round trip and leaves nothing behind.
 *
 * In an asynchronous session, the last step is sent without waiting, and its reply is kept for the poll.
 */
#ifndef REMOTE_CLIENT_OPERATIONS_H
#define REMOTE_CLIENT_OPERATIONS_H

#include "remote/client/approvals.h"
#include "remote/client/request.h"

#include <pthread.h>

/* As link_send, but it logs a call that was not answered. It leaves the call's handles as they were. */
typedef CK_RV operations_sender(void *context, struct request *request);

enum {
    OPERATIONS_KNOWN = 4,
    OPERATIONS_MOST_REPEATS = 3, /* of a call that may have run. It might be what brings the daemon down */
};

struct operations {
    struct approvals *approvals;
    CK_SLOT_ID slot;
    bool asynchronous;
    operations_sender *send;
    void *context;
    pthread_mutex_t lock;                             /* guards the rest, and is held across the calls */
    struct remote_operation *known[OPERATIONS_KNOWN]; /* each is made on first use */
};

void operations_init(struct operations *operations, struct approvals *approvals, CK_SLOT_ID slot,
                     bool asynchronous, operations_sender *send, void *context);
void operations_clear(struct operations *operations);

/* Makes a call with WIRE_TOUCHES. */
MUST_CHECK CK_RV operations_call(struct operations *operations, struct wire_call *call);

/* C_AsyncComplete. */
MUST_CHECK CK_RV operations_complete(struct operations *operations, const char *name, CK_ASYNC_DATA *result);

/* CKR_OK if that entry point has a step pending. */
MUST_CHECK CK_RV operations_check_pending(struct operations *operations, const char *name);

#endif
