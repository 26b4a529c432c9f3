/* Who may do what: the daemon's own user and root everything, others what the rules in the settings say. */
#ifndef DAEMON_ACCESS_H
#define DAEMON_ACCESS_H

#include "common/config.h"
#include "daemon/network/sockets.h"
#include "token/application.h"

#include <pthread.h>
#include <sys/queue.h>
#include <sys/types.h>

/* As the transport vouched for it when the peer connected. */
struct peer {
    pid_t pid; /* 0 for a remote peer */
    uid_t uid; /* and this is -1 */
    bool is_remote;
    char origin[SOCKETS_NAME_SIZE]; /* for logs: "process 7", or the address */
    char *names; /* an argz vector of what rules match: its own, as "uid=33", and then others, as "gid=4" */
    size_t names_size;
};

/* False if the socket does not tell. */
bool peer_read(int socket, struct peer *peer);
bool peer_copy(struct peer *copy, const struct peer *peer);
void peer_clear(struct peer *peer);

/* Who the peer is, whatever its process or connection. */
const char *peer_name(const struct peer *peer);

struct access_rules {
    struct access_rule *items;
    size_t count;
};

/* Looks up the names in the settings' rules. On failure there is nothing to free. */
bool access_read_rules(const struct config *config, struct access_rules *rules,
                       char problem[CONFIG_PROBLEM_SIZE]);

/* Any thread may call the functions below, and none of them waits for I/O. */
struct access {
    uid_t owner;
    pthread_mutex_t lock; /* guards the rest; the one thread that replaces the rules reads them without */
    struct access_rules rules;
    LIST_HEAD(, guesser) guessers;
};

/* Clear it even on failure. */
bool access_init(struct access *access, const struct config *config, char problem[CONFIG_PROBLEM_SIZE]);
void access_clear(struct access *access);

/* Takes over the rules in one step, and forgives all wrong PINs. */
void access_replace(struct access *access, struct access_rules rules);

bool access_is_owner(const struct access *access, const struct peer *peer);

/* Whether some rule lets in a local peer other than the owner. */
bool access_is_shared(struct access *access);

/* Whether some rule names the peer for the token with this padded label. With NULL, whether it may connect.
 */
bool access_allows(struct access *access, const struct peer *peer, const uint8_t *label);

/* For the token with this padded label. With NULL, the most that the peer may do to any token. */
enum permission access_permission(struct access *access, const struct peer *peer, const uint8_t *label);

bool access_logs_each(struct access *access, const uint8_t *label);

/* Says which audit_each rules name no token, since a misspelt one would quietly log nothing. */
void access_warn_of_labels(const struct access_rules *rules, struct store *store);

/* A use-only peer's wrong PINs lock out that peer alone, and for a time that doubles with each. */
MUST_CHECK CK_RV access_may_try_pin(struct access *access, const struct peer *peer, CK_SLOT_ID slot);
void access_note_try(struct access *access, const struct peer *peer, CK_SLOT_ID slot, bool right);
size_t access_count_locked_out(struct access *access);

#endif
