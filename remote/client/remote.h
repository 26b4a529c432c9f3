/* An application whose token is in the daemon. It holds no key, decides no policy and starts no thread. */
#ifndef REMOTE_CLIENT_REMOTE_H
#define REMOTE_CLIENT_REMOTE_H

#include "common/config.h"
#include "remote/wire/message.h"

struct remote;

/* Succeeds without the daemon too. See recovery.h for how calls then reach it. */
MUST_CHECK CK_RV remote_open(const struct config *config, struct remote **remote);

/* No call may be in progress. NULL is ignored. */
void remote_close(struct remote *remote);

/* From any thread. */
MUST_CHECK CK_RV remote_call(struct remote *remote, struct wire_call *call);

/* C_AsyncComplete, or without `collects` only whether that entry point has a step pending. */
MUST_CHECK CK_RV remote_poll(struct remote *remote, CK_SESSION_HANDLE session, const char *name,
                             bool collects, CK_ASYNC_DATA *result);

#endif
