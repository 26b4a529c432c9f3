/* Sends a call in the daemon's handles, and sends it again to the next daemon if that is safe. */
#ifndef REMOTE_CLIENT_SENDER_H
#define REMOTE_CLIENT_SENDER_H

#include "remote/client/state.h"

/* An operations_sender, whose context is the session. */
MUST_CHECK CK_RV sender_send_in_session(void *session, struct request *request);

/* session is NULL for a call that has none. */
MUST_CHECK CK_RV sender_call(struct remote *remote, struct remote_session *session, struct wire_call *call);

/* For a call without a session. After CKR_OK, *link is the one that answered, with a reference. */
MUST_CHECK CK_RV sender_call_on(struct remote *remote, struct wire_call *call, struct shared_link **link);

/*
 * For a call that only ends something which the client has forgotten already. A daemon that is gone has ended
 * it too, so this waits for none, and gives CKR_OK.
 */
MUST_CHECK CK_RV sender_call_to_end(struct remote *remote, struct remote_session *session,
                                    struct wire_call *call);

#endif
