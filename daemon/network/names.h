/* The names of a remote peer, cn=NAME and sha256=FINGERPRINT, from its certificate and from a rule. */
#ifndef DAEMON_NETWORK_NAMES_H
#define DAEMON_NETWORK_NAMES_H

#include "daemon/access.h"

#include <openssl/types.h>

#define NAMES_CN "cn="
#define NAMES_SHA256 "sha256="

enum { NAMES_SIZE = sizeof NAMES_CN + 256 }; /* a common name has at most 64 characters */

/* It has no process and no user. False if memory ran out. */
bool names_read_peer(const X509 *certificate, const char *address, struct peer *peer);

/* Of such a peer, in hexadecimal. */
const char *names_fingerprint(const struct peer *peer);

/* Whether this place in a rule has a remote peer's name, and not a user's or a group's. */
bool names_is_remote(const char *text);

/* Reads that name, as a peer would have it, and passes over it. Returns NULL, or what is wrong. */
const char *names_parse(char **text, char name[NAMES_SIZE]);

#endif
