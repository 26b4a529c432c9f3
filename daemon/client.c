#include "daemon/client.h"

#include "common/quota.h"
#include "common/secret.h"
#include "crypto/random.h"
#include "daemon/audit/keys.h"
#include "daemon/resumption/logins.h"
#include "daemon/supervisor.h"
#include "store/removals.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One thread at a time serves a connection, so a client may have one for every two cores. */
static uint32_t most_connections(const struct server *server)
{
    return (uint32_t)wire_at_most(wire_at_most(server->cores / 2 + 1, WIRE_MAX_CONNECTIONS),
                                  server->config->client_calls);
}

static void free_former_peers(struct former_peer *former)
{
    for (struct former_peer *next = NULL; former; former = next) {
        next = former->next;
        peer_clear(&former->peer);
        free(former);
    }
}

static void client_free(struct client *client)
{
    if (client->application)
        application_free(client->application);
    audit_client_end(client);
    quota_close(client->quota);
    peer_clear(&client->peer);
    free_former_peers(client->former_peers);
    secret_free(client);
}

static struct client *client_new(struct server *server, const struct peer *peer)
{
    struct client *client = secret_alloc(sizeof *client);
    if (!client)
        return NULL;
    uint64_t memory = (uint64_t)server->config->client_mebibytes << 20;
    *client = (struct client){ .server = server,
                               .quota = quota_new(wire_at_most(memory, PTRDIFF_MAX)),
                               .connections = 1,
                               .holders = 1 };
    struct application_limits limits = { .sessions = server->config->client_sessions };
    bool has_peer = peer_copy(&client->peer, peer);
    supervisor_set_limits(client, &limits);
    if (client->quota && has_peer && random_bytes(client->ticket, sizeof client->ticket) == CKR_OK &&
        application_new(server->backend, &limits, &client->application) == CKR_OK)
        return client;
    client_free(client);
    return NULL;
}

static struct client *create(struct server *server, const struct peer *peer)
{
    struct client *client = client_new(server, peer);
    if (!client)
        return NULL;
    pthread_mutex_lock(&server->clients_lock);
    client->number = ++server->clients_created;
    LIST_INSERT_HEAD(&server->clients, client, in_server);
    pthread_mutex_unlock(&server->clients_lock);
    server->metrics.clients++;
    log_info("client %ju is %s of %s", (uintmax_t)client->number, peer->origin, peer_name(peer));
    return client;
}

/* A ticket is no use to another process. The process's id alone would not do: it is 0 across namespaces. */
static bool is_creator(const struct client *client, const struct peer *peer, const uint8_t *ticket)
{
    return client->peer.pid == peer->pid && strcmp(peer_name(&client->peer), peer_name(peer)) == 0 &&
           CRYPTO_memcmp(client->ticket, ticket, sizeof client->ticket) == 0;
}

/* A client that has been cut off lasts until its calls have ended, and must not come back meanwhile. */
static struct client *join(struct server *server, const struct peer *peer, const uint8_t *ticket)
{
    pthread_mutex_lock(&server->clients_lock);
    struct client *client = LIST_FIRST(&server->clients);
    while (client && !is_creator(client, peer, ticket))
        client = LIST_NEXT(client, in_server);
    if (client && client->connections > 0 && client->connections < most_connections(server) &&
        client_is_allowed(client)) {
        client->connections++;
        client->holders++;
    } else {
        client = NULL;
    }
    pthread_mutex_unlock(&server->clients_lock);
    return client;
}

struct client *client_admit(struct server *server, const struct peer *peer,
                            const struct wire_greeting *greeting, struct wire_welcome *welcome)
{
    bool joins = greeting->purpose == WIRE_JOIN;
    struct former_peer *former = NULL;
    CK_RV rv = joins || access_allows(&server->access, peer, NULL)
                   ? CKR_OK
                   : resumption_vouch(server, peer,
                                      (struct bytes){ greeting->credential.data, greeting->credential.size },
                                      &former);
    if (rv != CKR_OK) {
        *welcome = (struct wire_welcome){ .rv = CKR_DEVICE_ERROR, .denied = rv == CKR_USER_NOT_LOGGED_IN };
        snprintf(welcome->reason, sizeof welcome->reason, "its settings allow %s no token",
                 peer->is_remote ? peer_name(peer) : "this user");
        return NULL;
    }
    struct client *client = joins ? join(server, peer, greeting->ticket) : create(server, peer);
    if (client)
        client_add_former_peer(client, former);
    else
        free_former_peers(former);
    *welcome = (struct wire_welcome){ .rv = client ? CKR_OK : CKR_DEVICE_ERROR,
                                      .connections = most_connections(server) };
    if (client)
        memcpy(welcome->ticket, client->ticket, sizeof welcome->ticket);
    else
        snprintf(welcome->reason, sizeof welcome->reason, "%s",
                 joins ? "this process has no such client with room for a connection"
                       : "it is out of memory");
    return client;
}

bool client_is_allowed(struct client *client)
{
    struct access *access = &client->server->access;
    for (const struct former_peer *former = client->former_peers; former; former = former->next)
        if (access_permission(access, &former->peer, former->label) != PERMIT_NOTHING)
            return true;
    return access_allows(access, &client->peer, NULL);
}

const struct peer *client_peer_for(const struct client *client, const uint8_t *label)
{
    for (const struct former_peer *former = client->former_peers; former; former = former->next)
        if (label && memcmp(former->label, label, sizeof former->label) == 0)
            return &former->peer;
    return &client->peer;
}

void client_add_former_peer(struct client *client, struct former_peer *former)
{
    if (!former || client_peer_for(client, former->label) != &client->peer) {
        free_former_peers(former);
        return;
    }
    former->next = client->former_peers;
    while (!atomic_compare_exchange_weak(&client->former_peers, &former->next, former))
        continue;
}

static void release(struct client *client, uint32_t connections)
{
    struct server *server = client->server;
    pthread_mutex_lock(&server->clients_lock);
    client->connections -= connections;
    bool last = --client->holders == 0;
    if (last)
        LIST_REMOVE(client, in_server);
    pthread_mutex_unlock(&server->clients_lock);
    if (!last)
        return;
    log_info("client %ju has gone", (uintmax_t)client->number);
    client_free(client);
    server->metrics.clients--;
}

void client_leave(struct client *client)
{
    release(client, 1);
}

/* The first client, or the one after this. */
static struct client *hold_next(struct server *server, const struct client *client)
{
    pthread_mutex_lock(&server->clients_lock);
    struct client *next = client ? LIST_NEXT(client, in_server) : LIST_FIRST(&server->clients);
    if (next)
        next->holders++;
    pthread_mutex_unlock(&server->clients_lock);
    return next;
}

void client_visit_all(struct server *server, void (*visit)(struct client *client, void *context),
                      void *context)
{
    for (struct client *client = hold_next(server, NULL), *next = NULL; client; client = next) {
        visit(client, context);
        next = hold_next(server, client);
        release(client, 0);
    }
}

static void refresh(struct client *client, void *unused)
{
    (void)unused;
    application_refresh(client->application);
}

void client_refresh_all(struct server *server)
{
    client_visit_all(server, refresh, NULL);
}

static bool has_lost_anything_inlock(struct server *server)
{
    struct store *store = server->backend->store;
    uint64_t ids[REMOVALS_AT_ONCE];
    bool lost = false;
    for (size_t count = 1; count > 0; lost |= count > 0)
        if (store_removals(store, &server->removals_seen, ids, &count) != CKR_OK)
            return true;
    for (uint32_t slot = 0; slot < STORE_MAX_TOKENS; slot++) {
        struct store_token token = { 0 }, *seen = &server->tokens_seen[slot];
        CK_RV rv = store_token_read(store, slot, &token);
        lost |= token.last_reset != seen->last_reset ||
                memcmp(token.id.instance, seen->id.instance, sizeof token.id.instance) != 0;
        *seen = token;
        if (rv == CKR_TOKEN_NOT_PRESENT)
            break;
    }
    return lost;
}

void client_refresh_if_due(struct server *server)
{
    pthread_mutex_lock(&server->refresh_lock);
    if (has_lost_anything_inlock(server))
        client_refresh_all(server);
    pthread_mutex_unlock(&server->refresh_lock);
}
