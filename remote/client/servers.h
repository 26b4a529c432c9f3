/* The daemons that a client may use, and its choice among them: those of GPUHSM_SERVERS, or the one socket.
 */
#ifndef REMOTE_CLIENT_SERVERS_H
#define REMOTE_CLIENT_SERVERS_H

#include "remote/client/link.h"

struct servers;

/* Loads any certificates, and borrows the settings. Free it even on failure. A process has one at a time. */
MUST_CHECK CK_RV servers_new(const struct config *config, struct servers **servers);

/* Its links must be closed. NULL is ignored. */
void servers_free(struct servers *servers);

/*
 * For one thread at a time. Tries each once, until one takes the client. The last link counts as failed.
 * A server that has only some of our tokens is the last resort, once no other can come back by the deadline.
 */
struct link *servers_connect(struct servers *servers, const struct wire_greeting *greeting, uint64_t deadline,
                             struct wire_welcome *welcome);

/* From now on this process and its children use no other token in the slot. */
void servers_note_token(struct servers *servers, CK_SLOT_ID slot, const uint8_t *identity);

#endif
