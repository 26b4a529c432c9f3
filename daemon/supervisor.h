/* Binds a client's application to the access rules and the audit log. token/ enforces what they say. */
#ifndef DAEMON_SUPERVISOR_H
#define DAEMON_SUPERVISOR_H

#include "daemon/client.h"

/* Sets all but the sessions. The client needs its server and its peer. */
void supervisor_set_limits(struct client *client, struct application_limits *limits);

#endif
