/* The audit log's lines for logins and for changes to tokens (docs/reference/audit.md). */
#ifndef DAEMON_AUDIT_CALLS_H
#define DAEMON_AUDIT_CALLS_H

#include "daemon/client.h"
#include "token/slot.h"

#include <jansson.h>

struct audit_entry {
    const struct audit_rule *rule; /* NULL if the call is of no interest; the rest is then not set */
    struct client *client;
    const struct wire_call *call;
    /* As they were before the call. */
    json_t *subject;
    bool subject_is_known, subject_is_on_token;
    enum role role;
};

/* Whether the call, or audit_end after it, may wait for the log. */
bool audit_may_wait(const struct client *client, const struct wire_call *call);

/* Around a call, and always as a pair. The call's lines are on disk on return, unless the log has failed. */
void audit_begin(struct audit_entry *entry, struct client *client, const struct wire_call *call);
void audit_end(struct audit_entry *entry, CK_RV rv);

#endif
