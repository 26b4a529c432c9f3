/*
 * Recodes the exponents of keys that do much work on the wide tile, in a thread of its own. A key runs on its
 * plain schedules until that is done, and for good if the host forbids threads.
 */
#ifndef GPU_RSA_RECODER_H
#define GPU_RSA_RECODER_H

#include "gpu/gpu.h"

#include <pthread.h>
#include <sys/queue.h>

/* Recoding takes a core for some milliseconds, so a key first does this many requests without it. */
enum { RECODER_REQUESTS_FIRST = 4096 };

struct recoder {
    pthread_mutex_t lock; /* guards all this, and each key's place in the list. No other is taken under it */
    pthread_cond_t key_done;
    TAILQ_HEAD(, gpu_key) waiting;
    struct gpu_key *current;
    pthread_t thread; /* it ends when no key waits */
    bool running, joinable;
};

void recoder_init(struct recoder *recoder);

/* All keys must have been forgotten. */
void recoder_stop(struct recoder *recoder);
void recoder_destroy(struct recoder *recoder);

/* Counts a warpgroup's requests under a key that is held, and has the key recoded once they are enough. */
void recoder_note_group(struct gpu_key *key);

/* For a key that has been loaded, before it is freed. Waits if it is being recoded. */
void recoder_forget(struct gpu_key *key);

/* What the thread does for each key. Returns whether the key's next flights use recoded schedules. */
bool recoder_recode_now(struct gpu_key *key);

#endif
