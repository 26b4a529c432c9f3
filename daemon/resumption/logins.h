/* The calls with which a client gets back its sessions and its login (docs/internals/wire.md). */
#ifndef DAEMON_RESUMPTION_LOGINS_H
#define DAEMON_RESUMPTION_LOGINS_H

#include "daemon/client.h"
#include "token/session.h"

/*
 * Checks the credential of a peer whom no rule names. CKR_OK if its process logged in as a user who is named,
 * and then *former is for client_add_former_peer. CKR_USER_NOT_LOGGED_IN is a refusal.
 */
MUST_CHECK CK_RV resumption_vouch(struct server *server, const struct peer *peer, struct bytes credential,
                                  struct former_peer **former);

/* Given an identity, CKR_DEVICE_REMOVED unless the slot holds that token. */
MUST_CHECK CK_RV resumption_open_session(struct client *client, CK_SLOT_ID slot, CK_FLAGS flags,
                                         struct bytes identity, struct output opened);

/* The same, and logs the user in. If the credential is refused, CKR_USER_NOT_LOGGED_IN and no session. */
MUST_CHECK CK_RV resumption_log_in(struct client *client, CK_SLOT_ID slot, CK_FLAGS flags,
                                   struct bytes identity, struct bytes credential, struct output opened);

/* Gives the token's identity and the credential of the user's login. */
MUST_CHECK CK_RV resumption_keep_login(struct client *client, struct session *session, struct output kept);

/* The clients that are logged in to the slot's token with a former PIN of the user's. */
MUST_CHECK CK_RV resumption_count_stale(struct client *client, CK_SLOT_ID slot, CK_ULONG *count);

#endif
