#include "remote/client/servers.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/network/address.h"
#include "crypto/random.h"
#include "remote/tls/certificates.h"
#include "remote/wire/resumption.h"
#include "store/token.h"

#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* With another server to turn to, a client waits for only this part of the timeout. */
enum { IMPATIENCE = 5 };

struct listed_server {
    struct address address;
    struct addrinfo *resolved; /* kept for a time when the name does not resolve */
    uint32_t turn;             /* which of those addresses comes next */
    uint64_t tried_at;
};

struct servers {
    const struct config *config;
    struct certificates *certificates; /* NULL for the socket */
    pthread_mutex_t lock;              /* guards `known` */
    size_t count;
    struct listed_server items[];
};

/* Not in the structure, so that a forked child, which chooses a server of its own, expects the same tokens.
 */
static struct {
    char servers[CONFIG_LIST_SIZE];
    uint8_t identities[STORE_MAX_TOKENS][WIRE_IDENTITY_SIZE];
} known;

/* In a random order, so that processes spread evenly, both at first and when their server has gone. */
static CK_RV list_servers(struct servers *servers)
{
    struct address address;
    for (const char *list = servers->config->servers; address_next(&list, false, &address);
         servers->count++) {
        uint32_t draws[2];
        CK_RV rv = random_bytes(draws, sizeof draws);
        if (rv != CKR_OK)
            return rv;
        struct listed_server *place = &servers->items[draws[0] % (servers->count + 1)];
        servers->items[servers->count] = *place;
        *place = (struct listed_server){ .address = address, .turn = draws[1] };
    }
    return CKR_OK;
}

CK_RV servers_new(const struct config *config, struct servers **servers)
{
    char problem[CONFIG_PROBLEM_SIZE];
    bool uses_tls = config->servers[0] != '\0';
    struct servers *made = *servers =
        calloc(1, sizeof *made + (uses_tls ? ADDRESS_MOST * sizeof *made->items : 0));
    if (!made)
        return fail(CKR_HOST_MEMORY, "no memory for a client of the daemon");
    made->config = config;
    pthread_mutex_init(&made->lock, NULL);
    if (!uses_tls)
        return CKR_OK;
    if (strcmp(known.servers, config->servers) != 0) {
        memset(&known, 0, sizeof known);
        memcpy(known.servers, config->servers, sizeof known.servers);
    }
    made->certificates = certificates_load(config, true, problem);
    return made->certificates ? list_servers(made) : fail(CKR_GENERAL_ERROR, "%s", problem);
}

void servers_free(struct servers *servers)
{
    if (!servers)
        return;
    for (size_t i = 0; i < servers->count; i++)
        if (servers->items[i].resolved)
            freeaddrinfo(servers->items[i].resolved);
    certificates_free(servers->certificates);
    known.servers[0] = '\0';
    pthread_mutex_destroy(&servers->lock);
    free(servers);
}

/* ---- Tokens */

void servers_note_token(struct servers *servers, CK_SLOT_ID slot, const uint8_t *identity)
{
    pthread_mutex_lock(&servers->lock);
    memcpy(known.identities[slot], identity, WIRE_IDENTITY_SIZE);
    pthread_mutex_unlock(&servers->lock);
}

static CK_RV send_once(struct link *link, struct wire_call *call)
{
    struct request request = { .call = call };
    CK_RV rv = link_send(link, &request);
    request_clear(&request);
    return rv;
}

/*
 * Before the server is given any PIN or resumption secret. Unless it has all our tokens, the welcome says why
 * not. Returns whether it is of any use, as it is when one of several has been initialised again.
 */
static bool check_tokens(struct servers *servers, struct link *link, struct wire_welcome *welcome)
{
    bool has_one = false;
    for (CK_SLOT_ID slot = 0; slot < STORE_MAX_TOKENS; slot++) {
        uint8_t identity[WIRE_IDENTITY_SIZE], opened[WIRE_OPENED_SIZE];
        struct wire_call call;
        pthread_mutex_lock(&servers->lock);
        memcpy(identity, known.identities[slot], sizeof identity);
        pthread_mutex_unlock(&servers->lock);
        if (memcmp(identity, (uint8_t[WIRE_IDENTITY_SIZE]){ 0 }, sizeof identity) == 0)
            continue;
        wire_call_make(&call, WIRE_open_session, slot, (CK_FLAGS)CKF_SERIAL_SESSION, identity,
                       (CK_ULONG)sizeof identity, opened, &(CK_ULONG){ sizeof opened });
        CK_RV rv = send_once(link, &call);
        wire_call_make(&call, WIRE_C_CloseAllSessions, slot);
        if (rv == CKR_OK)
            rv = send_once(link, &call);
        has_one |= rv == CKR_OK;
        if (rv == CKR_OK || rv == CKR_SLOT_ID_INVALID) /* the second: no rule gives us the token any more */
            continue;
        *welcome = (struct wire_welcome){ .rv = CKR_DEVICE_ERROR, .passing = rv != CKR_DEVICE_REMOVED };
        snprintf(welcome->reason, sizeof welcome->reason, "%s in slot %lu",
                 welcome->passing ? "it cannot open the token"
                                  : "it holds a different token from the one that was used",
                 slot);
        if (welcome->passing)
            return false;
        link_bar_slot(link, slot);
    }
    return has_one || welcome->rv == CKR_OK;
}

/* ---- Connecting */

/* Returns how many addresses it has. */
static uint32_t resolve(struct listed_server *server, struct wire_welcome *welcome)
{
    const struct addrinfo wanted = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    struct addrinfo *found = NULL;
    uint32_t count = 0;
    int error = getaddrinfo(server->address.host, server->address.port, &wanted, &found);
    if (!error && server->resolved)
        freeaddrinfo(server->resolved);
    if (!error)
        server->resolved = found;
    for (found = server->resolved; found; found = found->ai_next)
        count++;
    *welcome = (struct wire_welcome){ .rv = CKR_DEVICE_ERROR, .passing = true };
    if (count == 0)
        snprintf(welcome->reason, sizeof welcome->reason, "its name does not resolve: %s",
                 gai_strerror(error));
    return count;
}

/* The first link to a server that has only some of our tokens goes in *last_resort. */
static struct link *try_server(struct servers *servers, struct listed_server *server,
                               struct destination *destination, struct link **last_resort,
                               struct wire_welcome *welcome)
{
    struct wire_welcome answer;
    destination->host = server->address.host;
    for (uint32_t count = resolve(server, welcome), left = count; left > 0; left--) {
        const struct addrinfo *each = server->resolved;
        for (uint32_t skip = server->turn++ % count; skip > 0; skip--)
            each = each->ai_next;
        memcpy(&destination->address, each->ai_addr, destination->address_size = each->ai_addrlen);
        /* A credential in the greeting serves only a local process. */
        struct link *link =
            link_open(destination, &(struct wire_greeting){ .purpose = WIRE_CREATE }, &answer);
        bool useful = link && check_tokens(servers, link, &answer);
        if (answer.rv == CKR_OK || welcome->passing) /* a firm refusal says more than a port that is closed */
            *welcome = answer;
        if (answer.rv == CKR_OK)
            return link;
        if (useful && !*last_resort)
            *last_resort = link;
        else
            link_close(link);
    }
    return NULL;
}

/* The one that has been left alone for longest. */
static struct listed_server *next_server(struct servers *servers)
{
    struct listed_server *next = servers->items;
    for (size_t i = 1; i < servers->count; i++)
        if (servers->items[i].tried_at < next->tried_at)
            next = &servers->items[i];
    next->tried_at = clock_now();
    return next;
}

__attribute__((format(printf, 2, 3))) static void add_reason(struct wire_welcome *welcome, const char *format,
                                                             ...)
{
    size_t used = strlen(welcome->reason);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(welcome->reason + used, sizeof welcome->reason - used, format, arguments);
    va_end(arguments);
}

struct link *servers_connect(struct servers *servers, const struct wire_greeting *greeting, uint64_t deadline,
                             struct wire_welcome *welcome)
{
    struct link *last_resort = NULL;
    const struct config *config = servers->config;
    struct destination destination = { config, servers->certificates, .patience = config->timeout * SECONDS };
    char problem[CONFIG_PROBLEM_SIZE];
    if (!servers->certificates)
        return link_open(&destination, greeting, welcome);
    if (servers->count > 1)
        destination.patience = config->timeout > IMPATIENCE ? destination.patience / IMPATIENCE : SECONDS;

    *welcome = (struct wire_welcome){ .rv = CKR_DEVICE_ERROR, .denied = true };
    for (size_t left = servers->count; left > 0; left--) {
        struct listed_server *server = next_server(servers);
        struct wire_welcome answer;
        struct link *link = try_server(servers, server, &destination, &last_resort, &answer);
        if (link) {
            log_info("using the daemon at %s", server->address.text);
            link_close(last_resort);
            *welcome = answer;
            return link;
        }
        welcome->passing |= answer.passing;
        welcome->denied &= answer.denied;
        if (servers->count > 1) {
            log_write(answer.passing ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR, "passing over the daemon at %s: %s",
                      server->address.text, answer.reason);
            add_reason(welcome, "%s%s: ", left < servers->count ? "; " : "", server->address.text);
        }
        add_reason(welcome, "%s", answer.reason);
    }
    if (last_resort && (!welcome->passing || clock_now() >= deadline)) {
        log_error("using a daemon that has only some of our tokens: %s", welcome->reason);
        *welcome = (struct wire_welcome){ .rv = CKR_OK };
        return last_resort;
    }
    link_close(last_resort);
    if (!certificates_are_current(servers->certificates, problem))
        add_reason(welcome, "; %s", problem);
    return NULL;
}
