/* One application. It lives as long as any of its connections, and is wiped with the last. */
#ifndef DAEMON_CLIENT_H
#define DAEMON_CLIENT_H

#include "daemon/server.h"
#include "daemon/workers.h"
#include "remote/wire/message.h"
#include "token/application.h"

/* What the audit log keeps for a client. It starts zeroed. */
struct audit_client {
    atomic_bool has_lines;
    /* Its session keys and public keys share a record for each token and kind. The list only grows. */
    _Atomic(struct key_record *) shared;
};

/* The user as whom a client logged in to a token, before its process became another. */
struct former_peer {
    struct former_peer *next;
    uint8_t label[STORE_LABEL_SIZE];
    struct peer peer;
};

struct client {
    struct server *server;
    uint64_t number; /* for the logs */
    struct peer peer;
    _Atomic(struct former_peer *) former_peers; /* the list only grows */
    uint8_t ticket[WIRE_TICKET_SIZE];
    struct application *application;
    struct audit_client audit;
    struct quota *quota;
    struct task_queues tasks;
    _Atomic uint32_t large_frames; /* under way */

    unsigned long wrong_pins; /* in a row. These two belong to its one task of WORK_PIN */
    uint64_t last_wrong_at;

    _Atomic uint32_t connections;
    uint32_t holders; /* its connections, and each client_visit_all that is at it */
    LIST_ENTRY(client) in_server;
};

/* Creates or joins a client as the greeting asks, and fills in the welcome. NULL if that is a refusal. */
struct client *client_admit(struct server *server, const struct peer *peer,
                            const struct wire_greeting *greeting, struct wire_welcome *welcome);

/* Whether the rules let it in. */
bool client_is_allowed(struct client *client);

/* Whose rules apply to the token with this padded label, which may be NULL. */
const struct peer *client_peer_for(const struct client *client, const uint8_t *label);

/* Takes it over. NULL is ignored. */
void client_add_former_peer(struct client *client, struct former_peer *former);

/* For each connection that was admitted, when it has ended. */
void client_leave(struct client *client);

void client_visit_all(struct server *server, void (*visit)(struct client *client, void *context),
                      void *context);

/* Wipes what every client, an idle one too, still holds of keys and logins that have ended. */
void client_refresh_all(struct server *server);

/* The same, if the store has lost a key, a token or a user's PIN since the last time. */
void client_refresh_if_due(struct server *server);

#endif
