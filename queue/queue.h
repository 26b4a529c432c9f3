/*
 * The one way to a private-key operation. The queue takes raw RSA blocks from any thread, mixes their keys
 * into batches and picks the engine. Every block is big-endian, as long as its key's modulus and below it.
 *
 * A forked child must neither use nor close its parent's queue or keys; it opens a queue of its own.
 */
#ifndef QUEUE_QUEUE_H
#define QUEUE_QUEUE_H

#include "common/config.h"
#include "common/cryptoki.h"
#include "crypto/rsa_key.h"

#include <stdbool.h>
#include <stdint.h>

struct queue;
struct queue_key;

/* Cheap: no GPU is started until work calls for one. */
MUST_CHECK CK_RV queue_open(const struct config *config, bool may_create_threads, struct queue **queue);

/* Stops the GPU and wipes its memory. All keys must have been freed. NULL is ignored. */
void queue_close(struct queue *queue);

/* Cheap. The private key is borrowed and must outlive the result. */
MUST_CHECK CK_RV queue_key_new(struct queue *queue, const struct rsa_key *rsa, struct queue_key **key);

/* Wipes whatever the engines hold of the key. No work on it may be in progress. NULL is ignored. */
void queue_key_free(struct queue_key *key);

/* out = in^d mod n. Blocks until done, so hold no shared lock. The blocks may be the same memory. */
MUST_CHECK CK_RV queue_run(struct queue_key *key, const uint8_t *in, uint8_t *out);

enum { QUEUE_TEXT_SIZE = 256 };

struct queue_status {
    char device[QUEUE_TEXT_SIZE];  /* the GPU found; empty if there is none */
    char problem[QUEUE_TEXT_SIZE]; /* why no GPU can be used; empty if one can, or none was tried yet */
    const char *engine;            /* what runs under load: "cpu", "cuda", or NULL if nothing can */
    uint64_t cpu_operations;
    uint64_t gpu_operations;
    uint64_t gpu_batches;
    uint64_t gpu_faults;
};

/* With start_gpu, first tries to start the GPU as load would, unless the settings rule one out. */
void queue_get_status(struct queue *queue, bool start_gpu, struct queue_status *status);

#endif
