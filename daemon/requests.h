/*
 * The requests that one connection has under way, from their frames to their replies. Only the thread that
 * has the connection calls these functions.
 *
 * A request is run at once if it is brief, and is otherwise a task for the workers. Either way its RSA step
 * may go on to the queue, with no thread waiting for it. It counts against the client's limits until its
 * reply is taken, so a client that does not read is soon not read from.
 */
#ifndef DAEMON_REQUESTS_H
#define DAEMON_REQUESTS_H

#include "daemon/dispatch.h"
#include "remote/wire/inbox.h"

struct requests {
    struct client *client;
    struct workers *workers;
    /* From any thread: requests_collect is due. It must not be called otherwise. */
    void (*announce)(struct requests *requests, bool in_worker);
    _Atomic(struct daemon_request *) finished; /* a stack */
    atomic_bool abandoned;

    LIST_HEAD(, daemon_request) under_way;
    STAILQ_HEAD(request_queue, daemon_request) spare, waiting_jobs, replies;
    struct daemon_request *starved; /* it waits for the memory of the others */
    uint32_t count, large;          /* under way */
    int32_t unreported;             /* of server->active */
    uint32_t jobs, window;          /* in the queue, and how many may be */
    uint64_t quickest_job;
    int32_t open_batches; /* whose further parts are due */
};

void requests_init(struct requests *requests, struct client *client, struct workers *workers,
                   void (*announce)(struct requests *requests, bool in_worker));

enum admission {
    ADMISSION_TAKEN,  /* of one frame; never returned */
    ADMISSION_HUNGRY, /* the inbox has no whole frame, and has room */
    ADMISSION_FULL,   /* the rest must wait until a request is over */
    ADMISSION_MALFORMED,
    ADMISSION_NO_MEMORY, /* not even for a refusal */
};

/* Begins the inbox's frames. While the daemon stops, it drops all but the further parts of batches. */
enum admission requests_admit(struct requests *requests, struct inbox *inbox);

void requests_collect(struct requests *requests);

/* Moves replies into an empty buffer, as many as make one write. It fails if one of them has. */
void requests_take_replies(struct requests *requests, struct buffer *out);

/* Nobody will read the replies, so as little as possible is still done. Collect until the count is 0. */
void requests_abandon(struct requests *requests);

/* Releases the memory that is kept for further requests. */
void requests_trim(struct requests *requests);

#endif
