#include "remote/client/connection.h"

#include "common/clock.h"
#include "common/memory.h"
#include "common/threads.h"

#include <poll.h>
#include <sched.h>
#include <stdalign.h>
#include <sys/socket.h>

/* Longer than a signature takes on the CPU. In process, this core would be working meanwhile. */
#define SPIN MILLISECONDS

/* Polls for a crowd of requests read the socket no more often than this. */
#define POLL_INTERVAL (50 * MICROSECONDS)

/* How soon a writer that is blocked notices that nobody reads any more. */
#define WRITER_PATIENCE (10 * MILLISECONDS)

/* With so many requests under way, more are about to come, and are worth gathering into one write. */
enum { CROWD = 32, FIRST_PLACES = 16 };

enum sleep { AWAKE, ASLEEP, WOKEN_SETTLED };

/* A request's id is the index of its place plus 1. The place stays taken until the reply has come. */
struct place {
    struct exchange *exchange; /* NULL if the reply is to be dropped */
    uint32_t next_free;        /* an id, or 0 */
    bool taken;
};

struct connection {
    struct destination destination;
    struct endpoint endpoint; /* its inbox is the reader's */
    struct buffer in_writing; /* the writer's */
    alignas(64) atomic_bool broken;
    atomic_bool spins;
    alignas(64) _Atomic uint32_t holders; /* its opener, and each exchange under way */
    _Atomic uint32_t load;
    _Atomic uint64_t next_poll_at;

    pthread_mutex_t lock; /* guards the rest, and each exchange's fields until it is settled */
    struct buffer gathered;
    uint64_t queued, written; /* bytes of the stream. The second counts a write in progress as whole */
    uint64_t heard_at;
    bool writing, reading, readable, unwritable, dismissed;
    struct place *places;
    uint32_t place_count, first_free;
    TAILQ_HEAD(, exchange) sleepers; /* the newest first */
};

struct connection *connection_open(const struct destination *destination,
                                   const struct wire_greeting *greeting, struct wire_welcome *welcome)
{
    struct connection *connection = memory_alloc_aligned(alignof(struct connection), sizeof *connection);
    if (!connection) {
        *welcome = (struct wire_welcome){ .rv = CKR_HOST_MEMORY, .reason = "no memory for a connection" };
        return NULL;
    }
    *connection = (struct connection){ .destination = *destination,
                                       .holders = 1,
                                       .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP };
    TAILQ_INIT(&connection->sleepers);
    if (handshake_open(&connection->endpoint, destination, greeting, welcome))
        return connection;
    memory_free_aligned(connection);
    return NULL;
}

static void release(struct connection *connection)
{
    if (--connection->holders > 0)
        return;
    handshake_close(&connection->endpoint);
    buffer_clear(&connection->gathered);
    buffer_clear(&connection->in_writing);
    free(connection->places);
    pthread_mutex_destroy(&connection->lock);
    memory_free_aligned(connection);
}

bool connection_is_broken(const struct connection *connection)
{
    return connection->broken;
}

uint32_t connection_load(const struct connection *connection)
{
    return connection->load;
}

static void change_load_inlock(struct connection *connection, int change)
{
    atomic_store_explicit(&connection->load, connection->load + (uint32_t)change, memory_order_relaxed);
}

/* ---- Sleeping and waking */

/* Sleepers that have been settled, as a binary tree in which each wakes its children. */
struct wake_tree {
    struct exchange *root, *parent, *last;
};

static void settle_inlock(struct connection *connection, struct exchange *exchange, struct wake_tree *tree)
{
    if (exchange->sleep == ASLEEP) {
        TAILQ_REMOVE(&connection->sleepers, exchange, in_sleepers);
        if (!tree->root) {
            tree->root = tree->parent = exchange;
        } else {
            tree->last->next_woken = exchange;
            tree->parent->to_wake[tree->parent->to_wake[0] != NULL] = exchange;
            if (tree->parent->to_wake[1])
                tree->parent = tree->parent->next_woken;
        }
        tree->last = exchange;
    }
    /* Unless it is asleep, it may be gone after this. */
    atomic_store_explicit(&exchange->settled, true, memory_order_release);
}

static void wake_settled(struct exchange *exchange)
{
    if (exchange) {
        exchange->sleep = WOKEN_SETTLED;
        threads_wake(&exchange->sleep);
    }
}

/* If nobody reads, has the newest sleeper do so, whose reply is likely to be the last. */
static void unlock(struct connection *connection)
{
    struct exchange *successor = connection->reading ? NULL : TAILQ_FIRST(&connection->sleepers);
    if (successor) {
        TAILQ_REMOVE(&connection->sleepers, successor, in_sleepers);
        successor->sleep = AWAKE;
    }
    pthread_mutex_unlock(&connection->lock);
    if (successor)
        threads_wake(&successor->sleep);
}

static void break_inlock(struct connection *connection)
{
    struct wake_tree tree = { 0 };
    connection->broken = connection->unwritable = true;
    shutdown(connection->endpoint.transport.socket, SHUT_RDWR);
    buffer_clear(&connection->gathered); /* it may hold a PIN */
    for (struct place *place = connection->places; connection->place_count > 0; place++) {
        connection->place_count--;
        if (place->exchange)
            settle_inlock(connection, place->exchange, &tree);
    }
    wake_settled(tree.root);
}

static void break_now(struct connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    break_inlock(connection);
    pthread_mutex_unlock(&connection->lock);
}

void connection_close(struct connection *connection)
{
    break_now(connection);
    release(connection);
}

/* ---- Reading */

/* False if the connection is over. */
static bool deliver_inlock(struct connection *connection, struct wake_tree *tree)
{
    struct inbox *inbox = &connection->endpoint.inbox;
    uint32_t id = 0;
    for (size_t size; (size = inbox_peek(inbox, &id)) > 0;) {
        if (size > WIRE_MAX_FRAME)
            return false;
        connection->dismissed |= id == WIRE_GOODBYE;
        if (id == WIRE_GOODBYE || id > connection->place_count || !connection->places[id - 1].taken)
            return false;
        if (!inbox_has_frame(inbox))
            break;
        struct exchange *exchange = connection->places[id - 1].exchange;
        if (!exchange) {
            inbox_drop(inbox);
        } else {
            inbox_take(inbox, &exchange->reply);
            if (exchange->reply.failed)
                return false;
            settle_inlock(connection, exchange, tree);
        }
        connection->places[id - 1] = (struct place){ .next_free = connection->first_free };
        connection->first_free = id;
        change_load_inlock(connection, -1);
    }
    return true;
}

/* Reads once, after waiting for any of these events, and lets go of the lock meanwhile. */
static void receive_inlock(struct connection *connection, short events)
{
    struct endpoint *endpoint = &connection->endpoint;
    uint64_t deadline = connection->heard_at + connection->destination.patience;
    bool waits = events && !connection->readable;
    connection->reading = true;
    pthread_mutex_unlock(&connection->lock);

    if (waits && !(connection->spins && transport_spin(&endpoint->transport, events, clock_now() + SPIN)))
        transport_await(&endpoint->transport, events, deadline);
    bool has_room = inbox_reserve(&endpoint->inbox);
    size_t before = endpoint->inbox.bytes.size;
    enum transport_status status =
        has_room ? inbox_fill(&endpoint->inbox, &endpoint->transport) : TRANSPORT_BROKEN;
    bool heard = endpoint->inbox.bytes.size > before;
    if (!heard && status == TRANSPORT_BLOCKED && clock_now() >= deadline &&
        !(heard = handshake_probe(endpoint, &connection->destination)))
        status = TRANSPORT_BROKEN;

    struct wake_tree tree = { 0 };
    uint64_t now = clock_now();
    pthread_mutex_lock(&connection->lock);
    if (heard)
        connection->heard_at = now;
    connection->readable = status == TRANSPORT_READY;
    if (!deliver_inlock(connection, &tree) || status == TRANSPORT_BROKEN)
        break_inlock(connection);
    if (tree.root) {
        pthread_mutex_unlock(&connection->lock);
        wake_settled(tree.root);
        pthread_mutex_lock(&connection->lock);
    }
    connection->reading = false;
}

/* ---- Writing */

/* The daemon may take no more until its replies have been read. */
static void await_room_inlock(struct connection *connection)
{
    if (!connection->reading) {
        receive_inlock(connection, POLLIN | POLLOUT);
        return;
    }
    pthread_mutex_unlock(&connection->lock);
    transport_await(&connection->endpoint.transport, POLLOUT, clock_now() + WRITER_PATIENCE);
    pthread_mutex_lock(&connection->lock);
}

/* A write that fails breaks nothing: replies and a goodbye may still be there to read. */
static void write_gathered_inlock(struct connection *connection)
{
    struct transport *transport = &connection->endpoint.transport;
    struct buffer bytes = connection->gathered;
    size_t sent = 0;
    connection->gathered = connection->in_writing;
    connection->written += bytes.size;
    for (enum transport_status status = TRANSPORT_BLOCKED; status == TRANSPORT_BLOCKED;) {
        unlock(connection);
        status = transport->write(transport, bytes.data + sent, bytes.size - sent, &sent);
        size_t left = bytes.size - sent;
        if (status != TRANSPORT_BLOCKED)
            wire_frame_reset(&bytes);
        pthread_mutex_lock(&connection->lock);
        if (status == TRANSPORT_BLOCKED) {
            await_room_inlock(connection);
        } else if (status == TRANSPORT_BROKEN) {
            connection->written -= left;
            connection->unwritable = true;
            shutdown(transport->socket, SHUT_WR);
        }
    }
    connection->in_writing = bytes;
}

static void flush_inlock(struct connection *connection)
{
    if (connection->writing)
        return;
    connection->writing = true;
    while (connection->gathered.size > 0 && !connection->unwritable)
        write_gathered_inlock(connection);
    connection->writing = false;
}

static bool add_places_inlock(struct connection *connection)
{
    uint32_t count = connection->place_count, more = count ? count : FIRST_PLACES;
    struct place *places = memory_resize_array(connection->places, count + more, sizeof *places);
    if (!places)
        return false;
    for (uint32_t i = count; i < count + more; i++)
        places[i] = (struct place){ .next_free = i + 1 < count + more ? i + 2 : 0 };
    connection->places = places;
    connection->place_count = count + more;
    connection->first_free = count + 1;
    return true;
}

/* False if memory ran out. A large frame that finds nothing before it is not copied. */
static bool gather_inlock(struct connection *connection, struct exchange *exchange)
{
    struct buffer *gathered = &connection->gathered, *frame = &exchange->frame;
    bool moves = frame->size > WIRE_SMALL_FRAME && gathered->size == 0;
    if ((!connection->first_free && !add_places_inlock(connection)) ||
        (!moves && !buffer_reserve(gathered, frame->size))) {
        gathered->failed = false;
        return false;
    }
    struct place *place = &connection->places[(exchange->id = connection->first_free) - 1];
    connection->first_free = place->next_free;
    *place = (struct place){ .exchange = exchange, .taken = true };
    buffer_set_u32(frame, WIRE_HEADER_SIZE, exchange->id);
    exchange->end = connection->queued += frame->size;
    if (moves) {
        struct buffer spare = *gathered;
        *gathered = *frame;
        *frame = spare;
    } else {
        buffer_put(gathered, frame->data, frame->size);
    }
    if (connection->load == 0)
        connection->heard_at = clock_now();
    change_load_inlock(connection, 1);
    return true;
}

bool connection_send(struct connection *connection, struct exchange *exchange, enum urgency urgency)
{
    exchange->connection = connection;
    exchange->end = UINT64_MAX;
    atomic_store_explicit(&exchange->sleep, AWAKE, memory_order_relaxed);
    atomic_store_explicit(&exchange->settled, false, memory_order_relaxed);
    exchange->to_wake[0] = exchange->to_wake[1] = NULL;
    connection->holders++;
    bool deserted = urgency == SEND_CAREFULLY && transport_is_deserted(&connection->endpoint.transport);

    pthread_mutex_lock(&connection->lock);
    connection->unwritable |= deserted;
    bool fits = connection->broken || gather_inlock(connection, exchange);
    if (connection->broken || !fits)
        exchange->settled = true;
    bool crowded = connection->load > CROWD;
    if (urgency == SEND_WAITING && crowded && !connection->writing) {
        connection->writing = true;
        pthread_mutex_unlock(&connection->lock);
        sched_yield();
        pthread_mutex_lock(&connection->lock);
        connection->writing = false;
    }
    if (urgency != SEND_LAZILY || !crowded)
        flush_inlock(connection);
    unlock(connection);
    wire_frame_reset(&exchange->frame);
    return fits;
}

/* ---- Waiting for the reply */

void connection_wait(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    pthread_mutex_lock(&connection->lock);
    if (exchange->end > connection->written)
        flush_inlock(connection);
    while (!exchange->settled) {
        if (!connection->reading) {
            receive_inlock(connection, POLLIN);
            continue;
        }
        exchange->sleep = ASLEEP;
        TAILQ_INSERT_HEAD(&connection->sleepers, exchange, in_sleepers);
        pthread_mutex_unlock(&connection->lock);
        while (exchange->sleep == ASLEEP)
            threads_sleep_on(&exchange->sleep, ASLEEP);
        if (exchange->sleep == WOKEN_SETTLED) {
            wake_settled(exchange->to_wake[0]);
            wake_settled(exchange->to_wake[1]);
            return;
        }
        pthread_mutex_lock(&connection->lock);
    }
    unlock(connection);
}

bool connection_poll(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    uint64_t now = 0;
    if (exchange->settled || (now = clock_now()) < connection->next_poll_at)
        return exchange->settled;
    pthread_mutex_lock(&connection->lock);
    flush_inlock(connection);
    for (bool more = true; more && !connection->reading && !exchange->settled; more = connection->readable)
        receive_inlock(connection, 0);
    connection->next_poll_at = connection->load > CROWD ? now + POLL_INTERVAL : 0;
    unlock(connection);
    return exchange->settled;
}

void connection_judge(struct exchange *exchange, bool valid, bool spins)
{
    struct connection *connection = exchange->connection;
    if (!valid)
        break_now(connection);
    else if (connection->spins != spins)
        connection->spins = spins;
}

enum delivery connection_end(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    enum delivery delivery = DELIVERY_ANSWERED;
    if (!exchange->settled || exchange->reply.size == 0) {
        pthread_mutex_lock(&connection->lock);
        if (!exchange->settled)
            connection->places[exchange->id - 1].exchange = NULL;
        bool not_run = connection->dismissed || exchange->end > connection->written;
        delivery = not_run ? DELIVERY_NOT_RUN : DELIVERY_UNKNOWN;
        pthread_mutex_unlock(&connection->lock);
    }
    wire_frame_reset(&exchange->reply);
    exchange->connection = NULL;
    release(connection);
    return delivery;
}
