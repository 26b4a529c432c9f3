/* The listening socket: one that systemd has passed, or one made at a path. */
#ifndef DAEMON_LISTENER_H
#define DAEMON_LISTENER_H

#include <stdbool.h>

struct listener {
    int socket; /* -1 if none was passed and the path is empty */
    int lock;   /* on a file beside it, which one daemon at a time holds; -1 for a socket that was passed */
    const char *path; /* NULL unless it has made the socket */
};

/* A shared socket lets anyone connect, and leaves the decision to their credentials.
 * False after saying why. */
bool listener_open(struct listener *listener, const char *path, bool shared);

/* Removes the socket that it made. */
void listener_close(const struct listener *listener);

#endif
