#include "daemon/access.h"

#include "common/clock.h"
#include "common/text.h"
#include "daemon/network/names.h"
#include "daemon/server.h"

#include <argz.h>
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_DOUBLINGS = 10 };

#define FIRST_LOCKOUT (60 * SECONDS)
#define SEPARATORS ", \t"

struct access_rule {
    enum config_rule kind;
    bool is_remote;
    char name[NAMES_SIZE];           /* empty for CONFIG_AUDIT_EACH */
    uint8_t label[STORE_LABEL_SIZE]; /* not for CONFIG_ALLOW_STATUS */
};

/* A use-only peer that has tried the PIN of a slot. */
struct guesser {
    LIST_ENTRY(guesser) in_access;
    CK_SLOT_ID slot;
    unsigned long wrong_pins; /* in a row */
    uint64_t locked_until;
    char name[];
};

/* ---- Peers */

static void write_name(char name[NAMES_SIZE], bool is_group, id_t id)
{
    snprintf(name, NAMES_SIZE, "%s=%u", is_group ? "gid" : "uid", id);
}

static bool add_name(struct peer *peer, bool is_group, id_t id)
{
    char name[NAMES_SIZE];
    write_name(name, is_group, id);
    return argz_add(&peer->names, &peer->names_size, name) == 0;
}

bool peer_read(int socket, struct peer *peer)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials, groups_size = 0;
    *peer = (struct peer){ 0 };
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
        return false;
    *peer = (struct peer){ .pid = credentials.pid, .uid = credentials.uid };
    snprintf(peer->origin, sizeof peer->origin, "process %d", peer->pid);
    /* This asks for the size. A kernel that cannot tell leaves it 0, and the primary group alone counts. */
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &groups_size) != 0 && errno != ERANGE)
        groups_size = 0;
    gid_t *groups = malloc(sizeof *groups + groups_size);
    bool known = groups && add_name(peer, false, credentials.uid) && add_name(peer, true, credentials.gid) &&
                 (!groups_size || getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &groups_size) == 0);
    for (size_t i = 0; known && i < groups_size / sizeof *groups; i++)
        known = add_name(peer, true, groups[i]);
    free(groups);
    if (!known)
        peer_clear(peer);
    return known;
}

bool peer_copy(struct peer *copy, const struct peer *peer)
{
    *copy = *peer;
    copy->names = NULL;
    copy->names_size = 0;
    return !peer->names || argz_append(&copy->names, &copy->names_size, peer->names, peer->names_size) == 0;
}

void peer_clear(struct peer *peer)
{
    free(peer->names);
    *peer = (struct peer){ .uid = (uid_t)-1 };
}

const char *peer_name(const struct peer *peer)
{
    return peer->names ? peer->names : "";
}

/* ---- Reading the rules */

static bool look_up(const char *given, char name[NAMES_SIZE])
{
    bool is_group = given[0] == '@';
    given += is_group;
    const struct group *group = is_group ? getgrnam(given) : NULL;
    const struct passwd *user = is_group ? NULL : getpwnam(given);
    unsigned long long number = group ? group->gr_gid : user ? user->pw_uid : strtoull(given, NULL, 10);
    write_name(name, is_group, (id_t)number);
    return group || user ||
           (given[0] != '\0' && given[strspn(given, "0123456789")] == '\0' && number < (id_t)-1);
}

static bool refuse(char *problem, const struct access_rule *rule, const char *text, const char *fault)
{
    snprintf(problem, CONFIG_PROBLEM_SIZE, "%s: \"%.100s\" %s", config_rule_names[rule->kind], text, fault);
    return false;
}

static bool append(struct access_rules *rules, const struct access_rule *rule, char *problem)
{
    struct access_rule *items = reallocarray(rules->items, rules->count + 1, sizeof *items);
    if (!items)
        return refuse(problem, rule, rule->name, "does not fit in memory");
    rules->items = items;
    items[rules->count++] = *rule;
    return true;
}

/* Reads the name at this place, and passes over it. */
static bool read_name(char **text, struct access_rule *rule, char *problem)
{
    char given[NAMES_SIZE];
    const char *start = *text, *fault = NULL;
    if ((rule->is_remote = names_is_remote(start)))
        return !(fault = names_parse(text, rule->name)) || refuse(problem, rule, start, fault);
    *text += strcspn(start, SEPARATORS ":");
    snprintf(given, sizeof given, "%.*s", (int)(*text - start), start);
    if (look_up(given, rule->name))
        return true;
    if (strchr(given, '='))
        return refuse(problem, rule, given,
                      "is no user; write a remote peer as cn=NAME or sha256=FINGERPRINT");
    return refuse(problem, rule, given,
                  given[0] == '@' ? "is no group" : "is no user; write a group as @NAME");
}

/* The first colon outside a fingerprint ends the names. A label may hold more. */
static bool add_rule(struct access_rules *rules, enum config_rule kind, char *text, char *problem)
{
    struct access_rule rule = { .kind = kind };
    size_t before = rules->count;
    char *at = text;
    while (kind != CONFIG_AUDIT_EACH && !strchr(":", *(at += strspn(at, SEPARATORS))))
        if (!read_name(&at, &rule, problem) || !append(rules, &rule, problem))
            return false;
    if (kind == CONFIG_AUDIT_EACH && !append(rules, &rule, problem))
        return false;
    if (kind == CONFIG_ALLOW_STATUS && *at == ':')
        return refuse(problem, &rule, text, "must name no token");
    const char *label = text_trim(at + (kind != CONFIG_AUDIT_EACH && *at == ':'));
    size_t size = strlen(label);
    if (kind != CONFIG_ALLOW_STATUS && (size == 0 || size > sizeof rule.label))
        return refuse(problem, &rule, label, "is no token's label, which has 1 to 32 bytes");
    for (size_t i = before; i < rules->count; i++) {
        memset(rules->items[i].label, ' ', sizeof rule.label);
        memcpy(rules->items[i].label, label, size);
    }
    return rules->count > before || refuse(problem, &rule, size ? label : text, "has no user or group");
}

bool access_read_rules(const struct config *config, struct access_rules *rules,
                       char problem[CONFIG_PROBLEM_SIZE])
{
    char text[sizeof config->rules], *rest = NULL;
    *rules = (struct access_rules){ 0 };
    memcpy(text, config->rules, sizeof text);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (!add_rule(rules, (enum config_rule)(line[0] - '0'), line + 1, problem)) {
            free(rules->items);
            *rules = (struct access_rules){ 0 };
            return false;
        }
    }
    return true;
}

bool access_init(struct access *access, const struct config *config, char problem[CONFIG_PROBLEM_SIZE])
{
    *access = (struct access){ .owner = geteuid(), .lock = PTHREAD_MUTEX_INITIALIZER };
    return access_read_rules(config, &access->rules, problem);
}

void access_replace(struct access *access, struct access_rules rules)
{
    pthread_mutex_lock(&access->lock);
    free(access->rules.items);
    access->rules = rules;
    for (struct guesser *guesser = LIST_FIRST(&access->guessers), *next = NULL; guesser; guesser = next) {
        next = LIST_NEXT(guesser, in_access);
        free(guesser);
    }
    LIST_INIT(&access->guessers);
    pthread_mutex_unlock(&access->lock);
}

void access_clear(struct access *access)
{
    access_replace(access, (struct access_rules){ 0 });
    pthread_mutex_destroy(&access->lock);
}

/* ---- Applying them */

static bool has_name(const struct peer *peer, const char *name)
{
    for (const char *own = NULL; (own = argz_next(peer->names, peer->names_size, own));)
        if (strcmp(own, name) == 0)
            return true;
    return false;
}

/* A bit for each kind of rule that there is for this peer and this label. NULL stands for any. */
static unsigned find_kinds(struct access *access, const struct peer *peer, const uint8_t *label)
{
    unsigned kinds = 0;
    pthread_mutex_lock(&access->lock);
    for (size_t i = 0; i < access->rules.count; i++) {
        const struct access_rule *rule = &access->rules.items[i];
        if ((!label || memcmp(label, rule->label, sizeof rule->label) == 0) &&
            (!peer || has_name(peer, rule->name)))
            kinds |= 1U << rule->kind;
    }
    pthread_mutex_unlock(&access->lock);
    return kinds;
}

bool access_is_owner(const struct access *access, const struct peer *peer)
{
    return peer->uid == access->owner || peer->uid == 0;
}

bool access_is_shared(struct access *access)
{
    bool shared = false;
    pthread_mutex_lock(&access->lock);
    for (size_t i = 0; i < access->rules.count; i++)
        shared |= access->rules.items[i].kind != CONFIG_AUDIT_EACH && !access->rules.items[i].is_remote;
    pthread_mutex_unlock(&access->lock);
    return shared;
}

bool access_allows(struct access *access, const struct peer *peer, const uint8_t *label)
{
    return access_is_owner(access, peer) || find_kinds(access, peer, label);
}

enum permission access_permission(struct access *access, const struct peer *peer, const uint8_t *label)
{
    unsigned kinds = find_kinds(access, peer, label);
    if (kinds & 1U << CONFIG_ALLOW || access_is_owner(access, peer))
        return PERMIT_ALL;
    return kinds & 1U << CONFIG_ALLOW_USE ? PERMIT_USE : PERMIT_NOTHING;
}

bool access_logs_each(struct access *access, const uint8_t *label)
{
    return find_kinds(access, NULL, label) & 1U << CONFIG_AUDIT_EACH;
}

static bool is_in_store(struct store *store, const uint8_t *label)
{
    struct store_token token;
    CK_RV rv = CKR_OK;
    for (uint32_t slot = 0; slot < STORE_MAX_TOKENS && rv != CKR_TOKEN_NOT_PRESENT; slot++)
        if ((rv = store_token_read(store, slot, &token)) == CKR_OK &&
            memcmp(token.label, label, sizeof token.label) == 0)
            return true;
    return false;
}

void access_warn_of_labels(const struct access_rules *rules, struct store *store)
{
    for (size_t i = 0; i < rules->count; i++) {
        char label[STORE_LABEL_SIZE + 1] = "";
        memcpy(label, rules->items[i].label, STORE_LABEL_SIZE);
        if (rules->items[i].kind == CONFIG_AUDIT_EACH && !is_in_store(store, rules->items[i].label))
            server_say("GPUHSM_AUDIT_EACH: no token has the label \"%s\" yet", text_trim(label));
    }
}

/* ---- Wrong PINs */

static struct guesser *find_guesser_inlock(struct access *access, const struct peer *peer, CK_SLOT_ID slot)
{
    struct guesser *guesser = LIST_FIRST(&access->guessers);
    while (guesser && (guesser->slot != slot || strcmp(guesser->name, peer_name(peer)) != 0))
        guesser = LIST_NEXT(guesser, in_access);
    return guesser;
}

/* The record is made here, so that no try goes uncounted for lack of memory. */
CK_RV access_may_try_pin(struct access *access, const struct peer *peer, CK_SLOT_ID slot)
{
    size_t name_size = strlen(peer_name(peer)) + 1;
    pthread_mutex_lock(&access->lock);
    struct guesser *guesser = find_guesser_inlock(access, peer, slot);
    if (!guesser && (guesser = calloc(1, sizeof *guesser + name_size))) {
        guesser->slot = slot;
        memcpy(guesser->name, peer_name(peer), name_size);
        LIST_INSERT_HEAD(&access->guessers, guesser, in_access);
    }
    uint64_t until = guesser ? guesser->locked_until : 0, now = clock_now();
    pthread_mutex_unlock(&access->lock);
    if (!guesser)
        return fail(CKR_HOST_MEMORY, "no memory to count a try of the PIN");
    if (now < until)
        return fail(CKR_PIN_LOCKED,
                    "after too many wrong PINs, %s must wait %ju s, or for a reload of the daemon",
                    peer_name(peer), (uintmax_t)((until - now) / SECONDS + 1));
    return CKR_OK;
}

void access_note_try(struct access *access, const struct peer *peer, CK_SLOT_ID slot, bool right)
{
    pthread_mutex_lock(&access->lock);
    struct guesser *guesser = find_guesser_inlock(access, peer, slot);
    if (guesser && right) {
        guesser->wrong_pins = guesser->locked_until = 0;
    } else if (guesser && ++guesser->wrong_pins >= STORE_PIN_TRIES) {
        unsigned long doublings = guesser->wrong_pins - STORE_PIN_TRIES;
        guesser->locked_until =
            clock_now() + (FIRST_LOCKOUT << (doublings < MOST_DOUBLINGS ? doublings : MOST_DOUBLINGS));
    }
    pthread_mutex_unlock(&access->lock);
}

size_t access_count_locked_out(struct access *access)
{
    size_t count = 0;
    uint64_t now = clock_now();
    pthread_mutex_lock(&access->lock);
    for (struct guesser *guesser = LIST_FIRST(&access->guessers); guesser;
         guesser = LIST_NEXT(guesser, in_access))
        count += now < guesser->locked_until;
    pthread_mutex_unlock(&access->lock);
    return count;
}
