#include "daemon/audit/keys.h"

#include "common/clock.h"
#include "common/threads.h"
#include "daemon/client.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define INTERVAL (5 * SECONDS)

enum { MOST_SHARDS = 32 };

struct key_record {
    struct usage usage;
    struct client *client;
    struct audit_keys *keys;
    size_t algorithm; /* for the metrics */

    /* Only for one that is shared. */
    const struct object_kind *kind;
    struct store_token_id token;
    struct key_record *next_shared;

    /* Written under the lock. An operation adds to a count and then reads this; a flush does the reverse. */
    atomic_bool is_due;
    TAILQ_ENTRY(key_record) in_due;
    uint64_t due_at;
    struct timespec since;
    json_t *members; /* that name the client, the token and the key */

    struct key_counts {
        alignas(64) _Atomic uint64_t failed;
        _Atomic uint64_t done[FUNCTION_RULES];
    } shards[]; /* for each CPU */
};

struct audit_keys {
    struct audit_log *log;
    uint32_t shards;
    pthread_t flusher;

    pthread_mutex_t lock; /* guards the rest. A record takes it once in an interval */
    pthread_cond_t work;
    TAILQ_HEAD(, key_record) due; /* the earliest first */
    bool stopping;
};

static struct key_record *record_of(struct usage *usage)
{
    return (struct key_record *)(void *)usage;
}

static json_t *new_line_inlock(const struct key_record *record, const char *call)
{
    json_t *line = line_new(call, CKR_OK), *members = json_deep_copy(record->members);
    if (json_object_update(line, members) != 0) {
        json_decref(line);
        line = NULL;
    }
    json_decref(members);
    return line;
}

/* ---- Counting */

static void flush_inlock(struct key_record *record)
{
    struct audit_keys *keys = record->keys;
    if (!atomic_exchange(&record->is_due, false))
        return;
    TAILQ_REMOVE(&keys->due, record, in_due);
    json_t *counts = json_object();
    uint64_t failed = 0, total = 0;
    for (size_t use = 0; use < FUNCTION_RULES; use++) {
        uint64_t done = 0;
        for (size_t i = 0; i < keys->shards; i++)
            done += atomic_exchange(&record->shards[i].done[use], 0);
        if (done > 0)
            line_set(counts, function_rules[use].name, json_integer((json_int_t)done));
        total += done;
    }
    for (size_t i = 0; i < keys->shards; i++)
        failed += atomic_exchange(&record->shards[i].failed, 0);
    if (total + failed == 0) { /* the last flush took what made it due */
        json_decref(counts);
        return;
    }
    json_t *line = new_line_inlock(record, "key_uses");
    line_set(line, "since", line_time(&record->since));
    line_set(line, "counts", counts);
    line_set(line, "failed", json_integer((json_int_t)failed));
    audit_log_add(keys->log, line);
}

static void make_due(struct key_record *record)
{
    struct audit_keys *keys = record->keys;
    pthread_mutex_lock(&keys->lock);
    if (!atomic_exchange(&record->is_due, true)) {
        record->client->audit.has_lines = true;
        record->due_at = clock_now() + INTERVAL;
        clock_gettime(CLOCK_REALTIME, &record->since);
        if (TAILQ_EMPTY(&keys->due))
            pthread_cond_signal(&keys->work);
        TAILQ_INSERT_TAIL(&keys->due, record, in_due);
    }
    pthread_mutex_unlock(&keys->lock);
}

void audit_keys_count(struct usage *usage, enum function use, size_t done, size_t failed)
{
    struct key_record *record = record_of(usage);
    metrics_count_operations(&record->client->server->metrics, record->algorithm, use, done);
    if (!usage->has_secrets)
        return;
    struct key_counts *counts = &record->shards[(unsigned)sched_getcpu() % record->keys->shards];
    counts->done[use] += done;
    if (failed > 0)
        counts->failed += failed;
    if (!record->is_due)
        make_due(record);
}

static void *run_flusher(void *argument)
{
    struct audit_keys *keys = argument;
    pthread_mutex_lock(&keys->lock);
    while (!keys->stopping) {
        struct key_record *first = TAILQ_FIRST(&keys->due);
        if (!first) {
            pthread_cond_wait(&keys->work, &keys->lock);
        } else if (clock_now() < first->due_at) {
            struct timespec until = { (time_t)(first->due_at / SECONDS), (long)(first->due_at % SECONDS) };
            pthread_cond_clockwait(&keys->work, &keys->lock, CLOCK_MONOTONIC, &until);
        } else {
            flush_inlock(first);
            pthread_mutex_unlock(&keys->lock);
            audit_log_wait_for_room(keys->log);
            pthread_mutex_lock(&keys->lock);
        }
    }
    pthread_mutex_unlock(&keys->lock);
    return NULL;
}

uint64_t audit_keys_log(struct usage *usage, enum function use, const char *mechanism, const uint8_t *sha256)
{
    struct key_record *record = record_of(usage);
    struct audit_keys *keys = record->keys;
    audit_log_wait_for_room(keys->log);
    pthread_mutex_lock(&keys->lock);
    json_t *line = new_line_inlock(record, function_rules[use].name);
    pthread_mutex_unlock(&keys->lock);
    line_set(line, "mechanism", json_string(mechanism));
    if (sha256)
        line_set(line, "sha256", line_hex(sha256, digest_sha256.size));
    return audit_log_add(keys->log, line);
}

/* ---- Records */

static struct key_record *record_new(struct client *client, const struct store_token *token,
                                     const struct object_kind *kind, const struct attrs *attrs)
{
    struct audit_keys *keys = client->server->audit_keys;
    size_t size = sizeof(struct key_record) + keys->shards * sizeof(struct key_counts);
    struct key_record *record = aligned_alloc(alignof(struct key_record), size);
    if (!record)
        return NULL;
    memset(record, 0, size);
    record->usage = (struct usage){ client->application->limits.supervisor, kind->has_secrets };
    record->client = client;
    record->keys = keys;
    record->algorithm = metrics_find_algorithm(&client->server->metrics, kind);
    record->members = json_object();
    line_set_client(record->members, client->number, &client->peer);
    line_set_token(record->members, token);
    if (json_object_set_new(record->members, "object", line_object(kind, attrs)) == 0)
        return record;
    json_decref(record->members);
    free(record);
    return NULL;
}

static void record_free(struct key_record *record)
{
    pthread_mutex_lock(&record->keys->lock);
    flush_inlock(record);
    pthread_mutex_unlock(&record->keys->lock);
    json_decref(record->members);
    free(record);
}

/* Threads that race may add the same twice, which only splits its counts. */
static struct key_record *find_shared(struct client *client, const struct store_token *token,
                                      const struct object_kind *kind)
{
    struct key_record *record = client->audit.shared;
    while (record && (record->kind != kind || memcmp(&record->token, &token->id, sizeof token->id) != 0))
        record = record->next_shared;
    if (record || !(record = record_new(client, token, kind, NULL)))
        return record;
    record->kind = kind;
    record->token = token->id;
    while (!atomic_compare_exchange_weak(&client->audit.shared, &record->next_shared, record))
        continue;
    return record;
}

/* A server may make a session key for each request, and a line for each would drown the rest. */
struct usage *audit_keys_open(void *context, const struct store_token *token, const struct object_kind *kind,
                              const struct attrs *attrs)
{
    struct key_record *record = kind->has_secrets && attrs_get_bool(attrs, CKA_TOKEN, false)
                                    ? record_new(context, token, kind, attrs)
                                    : find_shared(context, token, kind);
    return record ? &record->usage : NULL;
}

void audit_keys_rename(struct usage *usage, const struct object_kind *kind, const struct attrs *attrs)
{
    struct key_record *record = record_of(usage);
    if (record->kind)
        return;
    json_t *object = line_object(kind, attrs);
    pthread_mutex_lock(&record->keys->lock);
    flush_inlock(record);
    line_set(record->members, "object", object);
    pthread_mutex_unlock(&record->keys->lock);
}

void audit_keys_close(struct usage *usage)
{
    if (!record_of(usage)->kind)
        record_free(record_of(usage));
}

/* A client that has only looked, as a monitor does, leaves no line. */
void audit_client_end(struct client *client)
{
    for (struct key_record *record = client->audit.shared, *next = NULL; record; record = next) {
        next = record->next_shared;
        record_free(record);
    }
    if (!client->audit.has_lines)
        return;
    json_t *line = line_new("client_end", CKR_OK);
    line_set_client(line, client->number, &client->peer);
    audit_log_add(client->server->audit_log, line);
}

struct audit_keys *audit_keys_start(struct audit_log *log, uint32_t cores)
{
    struct audit_keys *keys = malloc(sizeof *keys);
    if (!keys)
        return NULL;
    *keys = (struct audit_keys){ .log = log,
                                 .shards = cores < MOST_SHARDS ? cores : MOST_SHARDS,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .work = PTHREAD_COND_INITIALIZER,
                                 .due = TAILQ_HEAD_INITIALIZER(keys->due) };
    if (threads_create(&keys->flusher, run_flusher, keys))
        return keys;
    free(keys);
    return NULL;
}

void audit_keys_stop(struct audit_keys *keys)
{
    if (!keys)
        return;
    pthread_mutex_lock(&keys->lock);
    keys->stopping = true;
    pthread_cond_signal(&keys->work);
    pthread_mutex_unlock(&keys->lock);
    pthread_join(keys->flusher, NULL);
    pthread_cond_destroy(&keys->work);
    pthread_mutex_destroy(&keys->lock);
    free(keys);
}
