#include "remote/client/link.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/secret.h"
#include "remote/wire/batch.h"
#include "store/token.h"

#include <sched.h>
#include <string.h>

/* A host that is out of descriptors, or has dropped its privileges, makes do with the connections it has. */
#define PAUSE_AFTER_REFUSAL (10 * SECONDS)

/* Detached requests that follow one another more slowly are each written at once. */
#define QUICK_SUCCESSION (20 * MICROSECONDS)

enum {
    BUSY = 64,         /* requests under way on a connection, past which another is worth having */
    RUN = 128,         /* detached requests that go to one connection, in one write */
    PARTS_AT_ONCE = 4, /* of a batch: enough that the GPU has work while others travel and are read */
};

struct link {
    struct destination destination;
    uint8_t ticket[WIRE_TICKET_SIZE];
    bool barred[STORE_MAX_TOKENS];
    uint32_t limit;
    _Atomic uint32_t count;
    struct connection *connections[WIRE_MAX_CONNECTIONS];
    _Atomic uint64_t next_join_at; /* UINT64_MAX while a thread is joining */
    uint8_t apart[64];             /* the rest changes often */
    _Atomic uint32_t turn;
    _Atomic uint64_t last_detached_at;
};

struct link *link_open(const struct destination *destination, const struct wire_greeting *greeting,
                       struct wire_welcome *welcome)
{
    struct link *link = secret_alloc(sizeof *link);
    if (!link) {
        *welcome = (struct wire_welcome){ .rv = CKR_HOST_MEMORY, .reason = "no memory for a client" };
        return NULL;
    }
    if (!(link->connections[0] = connection_open(destination, greeting, welcome))) {
        secret_free(link);
        return NULL;
    }
    link->destination = *destination;
    link->count = 1;
    link->limit = (uint32_t)wire_at_most(welcome->connections, WIRE_MAX_CONNECTIONS);
    memcpy(link->ticket, welcome->ticket, sizeof link->ticket);
    secret_wipe(welcome->ticket, sizeof welcome->ticket);
    return link;
}

void link_close(struct link *link)
{
    for (uint32_t i = 0; link && i < link->count; i++)
        connection_close(link->connections[i]);
    secret_free(link);
}

void link_bar_slot(struct link *link, CK_SLOT_ID slot)
{
    link->barred[slot] = true;
}

bool link_is_broken(const struct link *link)
{
    for (uint32_t i = 0; i < link->count; i++)
        if (connection_is_broken(link->connections[i]))
            return true;
    return false;
}

static void join(struct link *link)
{
    uint64_t due = link->next_join_at;
    if (clock_now() < due || !atomic_compare_exchange_strong(&link->next_join_at, &due, UINT64_MAX))
        return;
    struct wire_greeting greeting = { .purpose = WIRE_JOIN };
    struct wire_welcome welcome = { .reason = "it has enough" };
    memcpy(greeting.ticket, link->ticket, sizeof greeting.ticket);
    struct connection *connection =
        link->count < link->limit ? connection_open(&link->destination, &greeting, &welcome) : NULL;
    if (connection) {
        link->connections[link->count] = connection;
        link->count++;
    } else {
        log_info("calls will share %u connections to the daemon: %s", link->count, welcome.reason);
    }
    secret_wipe(&greeting, sizeof greeting);
    secret_wipe(&welcome, sizeof welcome);
    link->next_join_at = connection ? 0 : clock_now() + PAUSE_AFTER_REFUSAL;
}

/* Once any is broken, that one, on which nothing is sent. */
static struct connection *choose(struct link *link, uint32_t turn, uint32_t busy)
{
    uint32_t count = 0;
    do {
        if (connection_is_broken(link->connections[count]))
            return link->connections[count];
    } while (++count < link->count);
    if (count < link->limit && connection_load(link->connections[turn % count]) >= busy)
        join(link);
    return link->connections[link->count > count ? count : turn % count];
}

/* ---- Batches */

static uint32_t least_busy(const struct link *link)
{
    uint32_t best = 0;
    for (uint32_t i = 1; i < link->count; i++)
        if (connection_load(link->connections[i]) < connection_load(link->connections[best]))
            best = i;
    return best;
}

struct part {
    struct wire_batch batch;
    struct wire_call call;
    struct request request;
    CK_RV rv;
};

static void advance(struct wire_batch *batch, size_t taken)
{
    if (taken > 0)
        batch->requests.first = batch_request_at(&batch->requests, taken);
    batch->requests.count -= taken;
}

/* The parts are read in their order, so those that have been answered are always the first. */
static CK_RV send_batch(struct connection *connection, struct request *request, struct wire_batch *batch)
{
    struct part parts[PARTS_AT_ONCE] = { 0 };
    struct wire_batch unsent = *batch;
    bool more = true;
    CK_RV rv = CKR_OK;
    for (size_t begun = 0, finished = 0; rv == CKR_OK && (more || finished < begun); finished++) {
        for (; more && begun < finished + PARTS_AT_ONCE; begun++) {
            struct part *part = &parts[begun % PARTS_AT_ONCE];
            part->batch = unsent;
            part->call = *request->call;
            wire_call_find(&part->call, &wire_kind_BATCH)->data = &part->batch;
            part->request.call = &part->call;
            part->rv = request_begin(&part->request, connection, SEND_NOW);
            more = part->rv == CKR_PENDING && part->batch.more;
            advance(&unsent, part->batch.taken);
            unsent.continues = true;
        }
        struct part *part = &parts[finished % PARTS_AT_ONCE];
        rv = part->rv == CKR_PENDING ? request_finish(&part->request) : part->rv;
        request->delivery = part->request.delivery;
        if (rv == CKR_OK || rv == GPUHSM_REQUEST_FAILED) {
            batch->failed |= rv != CKR_OK;
            advance(batch, part->batch.taken);
            rv = CKR_OK;
        }
    }
    for (size_t i = 0; i < PARTS_AT_ONCE; i++)
        request_clear(&parts[i].request);
    return rv == CKR_OK && batch->failed ? GPUHSM_REQUEST_FAILED : rv;
}

/* ---- Calls */

static CK_RV send_detached(struct link *link, struct request *request)
{
    uint64_t now = clock_now();
    uint32_t turn = link->turn; /* it does no harm if two threads get the same */
    atomic_store_explicit(&link->turn, turn + 1, memory_order_relaxed);
    bool lazy = now - link->last_detached_at < QUICK_SUCCESSION && turn % RUN != RUN - 1;
    CK_RV rv = request_begin(request, choose(link, turn / RUN, BUSY), lazy ? SEND_LAZILY : SEND_NOW);
    atomic_store_explicit(&link->last_detached_at, lazy ? now : clock_now(), memory_order_relaxed);
    return rv;
}

static bool is_barred(const struct link *link, const struct wire_call *call)
{
    const struct wire_value *slot = call->values;
    return (call->id == WIRE_open_session || call->id == WIRE_resume_login ||
            (call->row->traits & WIRE_TRIES_PIN)) &&
           slot->kind == &wire_kind_NUMBER && slot->number < STORE_MAX_TOKENS && link->barred[slot->number];
}

CK_RV link_send(struct link *link, struct request *request)
{
    if (is_barred(link, request->call)) {
        request->delivery = DELIVERY_ANSWERED;
        request->refused = true;
        return fail(CKR_DEVICE_REMOVED,
                    "the daemon holds a different token from the one that was used in slot %lu",
                    request->call->values[0].number);
    }
    const struct wire_value *batch = wire_call_find(request->call, &wire_kind_BATCH);
    if (batch)
        return send_batch(choose(link, least_busy(link), 1), request, batch->data);
    if (request->detached)
        return send_detached(link, request);
    unsigned traits = request->call->row->traits;
    bool writes = !(traits & (WIRE_READS | WIRE_TOUCHES)) || (traits & WIRE_TRIES_PIN);
    /* Threads of one core share a connection, so that its lock and its sleepers stay there. */
    struct connection *connection = choose(link, (uint32_t)sched_getcpu(), BUSY);
    CK_RV rv = request_begin(request, connection, writes ? SEND_CAREFULLY : SEND_WAITING);
    return rv == CKR_PENDING ? request_finish(request) : rv;
}
