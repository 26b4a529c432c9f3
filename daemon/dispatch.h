/* Answers one request. This is all that a client's bytes can reach, and it needs no socket and no thread. */
#ifndef DAEMON_DISPATCH_H
#define DAEMON_DISPATCH_H

#include "daemon/audit/calls.h"
#include "token/operation/detached.h"

/* Start from { 0 }, and set the first three. Only one thread at a time may use it. */
struct dispatch {
    struct client *client;
    uint32_t id;
    struct buffer frame; /* failed if it did not fit in the client's memory */
    struct buffer reply; /* a whole frame, or failed */
    bool detached;       /* the step is to be submitted, and the reply comes with dispatch_finish */
    struct detached_step step;

    struct wire_call call;
    struct arena arena;
    bool may_detach;
    uint64_t started_at;
    struct audit_entry audit;
    struct wire_reply answer;
};

enum dispatch_verdict { DISPATCH_READY, DISPATCH_UNKNOWN, DISPATCH_NO_MEMORY, DISPATCH_MALFORMED };

/* After DISPATCH_NO_MEMORY it can be tried again. */
enum dispatch_verdict dispatch_read(struct dispatch *dispatch);

/* Writes the reply to a call that is unknown or has no memory. */
void dispatch_refuse(struct dispatch *dispatch, enum dispatch_verdict verdict);

/* Where the call is to run. Only under load will it be detached. */
enum work_class dispatch_plan(struct dispatch *dispatch, bool loaded);

void dispatch_run(struct dispatch *dispatch);

/* Takes the outcome of the detached step's job. */
void dispatch_finish(struct dispatch *dispatch, CK_RV rv);

/* From another thread than the one that runs it: ends a batch early, and its session with it. */
void dispatch_interrupt(const struct dispatch *dispatch);

/* Both wipe. The first keeps a little memory for the next request. */
void dispatch_reset(struct dispatch *dispatch);
void dispatch_clear(struct dispatch *dispatch);

#endif
