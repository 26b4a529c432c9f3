/* Who may use which token: the daemon's own user and root all of them, others what the ALLOW settings say. */
#ifndef DAEMON_ACCESS_H
#define DAEMON_ACCESS_H

#include "common/config.h"
#include "store/token.h"

#include <sys/types.h>

/* As the kernel recorded it when the peer connected. */
struct peer {
    pid_t pid;
    uid_t uid;
    gid_t *groups; /* the primary one too */
    size_t group_count;
};

/* False if the socket does not tell. */
bool peer_read(int socket, struct peer *peer);
bool peer_copy(struct peer *copy, const struct peer *peer);
void peer_clear(struct peer *peer);

struct access {
    uid_t owner;
    struct access_rule *rules;
    size_t count;
};

/* Looks up the names in the settings' rules. Clear it even on failure. */
bool access_init(struct access *access, const char *rules, char problem[CONFIG_PROBLEM_SIZE]);
void access_clear(struct access *access);

bool access_is_owner(const struct access *access, const struct peer *peer);

/* With a padded label, whether the peer may use that token. With NULL, whether it may use any. */
bool access_allows(const struct access *access, const struct peer *peer, const uint8_t *label);

#endif
