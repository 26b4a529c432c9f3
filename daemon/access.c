#include "daemon/access.h"

#include "common/text.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct access_rule {
    bool is_group;
    id_t id;
    uint8_t label[STORE_LABEL_SIZE];
};

bool peer_read(int socket, struct peer *peer)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials, groups_size = 0;
    *peer = (struct peer){ 0 };
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
        return false;
    /* This asks for the size. A kernel that cannot tell leaves it 0, and the primary group alone counts. */
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &groups_size) != 0 && errno != ERANGE)
        groups_size = 0;
    gid_t *groups = malloc(sizeof *groups + groups_size);
    if (!groups ||
        (groups_size > 0 && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups + 1, &groups_size) != 0)) {
        free(groups);
        return false;
    }
    groups[0] = credentials.gid;
    *peer = (struct peer){ credentials.pid, credentials.uid, groups, 1 + groups_size / sizeof *groups };
    return true;
}

bool peer_copy(struct peer *copy, const struct peer *peer)
{
    *copy = *peer;
    copy->groups = calloc(peer->group_count + 1, sizeof *copy->groups);
    for (size_t i = 0; copy->groups && i < peer->group_count; i++)
        copy->groups[i] = peer->groups[i];
    return copy->groups != NULL;
}

void peer_clear(struct peer *peer)
{
    free(peer->groups);
    *peer = (struct peer){ 0 };
}

static bool look_up(const char *name, struct access_rule *rule)
{
    rule->is_group = name[0] == '@';
    name += rule->is_group;
    const struct group *group = rule->is_group ? getgrnam(name) : NULL;
    const struct passwd *user = rule->is_group ? NULL : getpwnam(name);
    if (group || user) {
        rule->id = group ? group->gr_gid : user->pw_uid;
        return true;
    }
    unsigned long long number = strtoull(name, NULL, 10);
    rule->id = (id_t)number;
    return name[0] != '\0' && name[strspn(name, "0123456789")] == '\0' && number < (id_t)-1;
}

static bool refuse(char *problem, const char *text, const char *fault)
{
    snprintf(problem, CONFIG_PROBLEM_SIZE, "GPUHSM_ALLOW: \"%.100s\" %s", text, fault);
    return false;
}

/* The settings have seen to the colon. No name holds one, though a label may. */
static bool add_rule(struct access *access, char *text, char *problem)
{
    struct access_rule rule;
    char *names = strsep(&text, ":"), *rest = NULL;
    const char *label = text_trim(text);
    size_t before = access->count, size = strlen(label);
    if (size == 0 || size > sizeof rule.label)
        return refuse(problem, label, "is no token's label, which has 1 to 32 bytes");
    memset(rule.label, ' ', sizeof rule.label);
    memcpy(rule.label, label, size);
    for (char *name = strtok_r(names, ", \t", &rest); name; name = strtok_r(NULL, ", \t", &rest)) {
        if (!look_up(name, &rule))
            return refuse(problem, name,
                          rule.is_group ? "is no group" : "is no user; write a group as @NAME");
        struct access_rule *rules = realloc(access->rules, (access->count + 1) * sizeof *rules);
        if (!rules)
            return refuse(problem, name, "does not fit in memory");
        access->rules = rules;
        rules[access->count++] = rule;
    }
    return access->count > before || refuse(problem, label, "has no user or group before its colon");
}

bool access_init(struct access *access, const char *rules, char problem[CONFIG_PROBLEM_SIZE])
{
    char text[CONFIG_ALLOW_SIZE], *rest = NULL;
    *access = (struct access){ .owner = geteuid() };
    snprintf(text, sizeof text, "%s", rules);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (!add_rule(access, line, problem))
            return false;
    return true;
}

void access_clear(struct access *access)
{
    free(access->rules);
    *access = (struct access){ 0 };
}

bool access_is_owner(const struct access *access, const struct peer *peer)
{
    return peer->uid == access->owner || peer->uid == 0;
}

static bool names_peer(const struct access_rule *rule, const struct peer *peer)
{
    for (size_t i = 0; rule->is_group && i < peer->group_count; i++)
        if (peer->groups[i] == rule->id)
            return true;
    return !rule->is_group && peer->uid == rule->id;
}

bool access_allows(const struct access *access, const struct peer *peer, const uint8_t *label)
{
    for (size_t i = 0; i < access->count; i++)
        if (names_peer(&access->rules[i], peer) &&
            (!label || memcmp(label, access->rules[i].label, STORE_LABEL_SIZE) == 0))
            return true;
    return access_is_owner(access, peer);
}
