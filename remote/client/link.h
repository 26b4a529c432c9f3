/* One life as a client of one daemon. It has one connection, adds a few under load, and never reconnects. */
#ifndef REMOTE_CLIENT_LINK_H
#define REMOTE_CLIENT_LINK_H

#include "remote/client/request.h"

struct link;

/* One try, which logs nothing. On failure returns NULL, with the reason in the welcome. */
struct link *link_open(const struct destination *destination, const struct wire_greeting *greeting,
                       struct wire_welcome *welcome);

/* No thread may be in link_send. Detached requests may be under way, and are lost. NULL is ignored. */
void link_close(struct link *link);

/* Before the link is shared. No session is then opened in the slot, and no PIN or secret is sent for it. */
void link_bar_slot(struct link *link, CK_SLOT_ID slot);

/* Makes no system call, and so knows only what calls have found. */
bool link_is_broken(const struct link *link);

/*
 * From any thread. Returns the answer, or for a detached request CKR_PENDING, which calls for request_finish.
 * A request that was not answered can be sent again. A batch then goes on after the parts that were.
 */
MUST_CHECK CK_RV link_send(struct link *link, struct request *request);

#endif
