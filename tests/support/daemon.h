/* A gpuhsmd for one case, from beside the module under test. It inherits the settings in the environment. */
#ifndef TESTS_SUPPORT_DAEMON_H
#define TESTS_SUPPORT_DAEMON_H

#include "tests/support/identity.h"

struct daemon {
    pid_t pid; /* 0 while it is not running */
    const char *program, *store, *socket;
    const char *log;     /* its standard error, and so its audit log */
    const char *address; /* where it serves TLS, or NULL */
    const struct identity *identity, *authority;
};

/* Whether TEST_DAEMON asks for the module's tests to go through a daemon. */
bool daemon_is_wanted(void);

/* Starts one and points GPUHSM_SOCKET at it. If it still runs when the case ends, it must stop cleanly. */
struct daemon *daemon_start(const char *store);

/* The same, but it also listens at HOST:0, and GPUHSM_SERVERS points there. */
struct daemon *daemon_start_tls(const char *store, const char *address, const struct identity *identity,
                                const struct identity *authority);

/* The same on loopback, with new certificates for both ends, and a rule that gives the client this token. */
struct daemon *daemon_start_for_remote_client(const char *store, const char *label);

/* Where it says that it listens for "TLS" or "HTTP". */
const char *daemon_address(const struct daemon *daemon, const char *protocol);

/* Sends the signal and waits. After any but SIGKILL, it must end with status 0. */
void daemon_stop(struct daemon *daemon, int signal);

/* On the same store and socket. */
void daemon_start_again(struct daemon *daemon);

const char *daemon_log(const struct daemon *daemon);

/* A socket that is connected to it and has said nothing, or -1. */
int daemon_connect(const struct daemon *daemon);

#endif
