/* Reaching a daemon, and giving it the sessions and logins that the one before had. */
#ifndef REMOTE_CLIENT_RECOVERY_H
#define REMOTE_CLIENT_RECOVERY_H

#include "remote/client/state.h"

/* The present link with a reference for the caller, or NULL if there is none or it is broken. */
struct shared_link *recovery_hold_link(struct remote *remote);

/* NULL is ignored. */
void recovery_release_link(struct shared_link *link);

/*
 * Waits for a daemon until the deadline, unless this process has never had one, and opens all sessions again.
 * session may be NULL; if not, its refusal is returned. The link may break again at any time, also meanwhile.
 */
MUST_CHECK CK_RV recovery_run(struct remote *remote, struct remote_session *session, uint64_t deadline);

/* Tries again the sessions that the present daemon has refused. */
void recovery_retry(struct remote *remote);

/* For C_Finalize. Until then a forked child waits for the daemon as its parent would. */
void recovery_forget_daemon(void);

/* Gives up the resumption secret. */
void recovery_end_login(struct remote *remote, struct remote_token *token);

#endif
