/* The audit log: a line of JSON for each login and each change to a token (docs/reference/daemon.md). */
#ifndef DAEMON_AUDIT_H
#define DAEMON_AUDIT_H

#include "daemon/client.h"

enum { AUDIT_VALUE_SIZE = 256 };

/* What is shown of an object. A longer value is left out. */
struct audit_object {
    bool on_token;
    CK_OBJECT_CLASS class;
    uint8_t label[AUDIT_VALUE_SIZE], id[AUDIT_VALUE_SIZE], unique_id[AUDIT_VALUE_SIZE];
    CK_ULONG label_size, id_size, unique_id_size;
};

struct audit_entry {
    const struct audit_rule *rule; /* NULL if the call is of no interest */
    const struct wire_call *call;
    bool has_subject;
    struct audit_object subject; /* as it was before the call */
};

/* Whether the log can be written. On failure errno says why. */
bool audit_is_writable(const struct config *config);

/* Around a call, in a thread that serves the client's application. What is written is on disk on return. */
void audit_begin(struct audit_entry *entry, const struct wire_call *call);
void audit_end(const struct audit_entry *entry, struct client *client, CK_RV rv);

#endif
