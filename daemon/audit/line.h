/* The members that lines of the audit log share (docs/reference/audit.md). NULL stands for lack of memory. */
#ifndef DAEMON_AUDIT_LINE_H
#define DAEMON_AUDIT_LINE_H

#include "daemon/access.h"
#include "token/object/rules.h"

#include <jansson.h>

/* How every line starts. */
#define LINE_START "{\"time\":"

json_t *line_new(const char *call, CK_RV rv);

/* Takes over the value. */
void line_set(json_t *line, const char *name, json_t *value);

void line_set_client(json_t *line, uint64_t number, const struct peer *peer);
void line_set_token(json_t *line, const struct store_token *token);

json_t *line_time(const struct timespec *time);
json_t *line_text(const void *text, size_t size);
json_t *line_hex(const uint8_t *bytes, size_t size);

/* Without attrs, it stands for any session object of the kind. */
json_t *line_object(const struct object_kind *kind, const struct attrs *attrs);

#endif
