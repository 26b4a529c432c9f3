#include "gpu/rsa/recoder.h"

#include "common/secret.h"
#include "common/threads.h"
#include "gpu/device.h"
#include "gpu/rsa/key_image.h"
#include "gpu/rsa/wide_layout.h"

void recoder_init(struct recoder *recoder)
{
    *recoder = (struct recoder){ .lock = PTHREAD_MUTEX_INITIALIZER, .key_done = PTHREAD_COND_INITIALIZER };
    TAILQ_INIT(&recoder->waiting);
}

void recoder_stop(struct recoder *recoder)
{
    if (recoder->joinable)
        pthread_join(recoder->thread, NULL);
}

void recoder_destroy(struct recoder *recoder)
{
    pthread_cond_destroy(&recoder->key_done);
    pthread_mutex_destroy(&recoder->lock);
}

bool recoder_recode_now(struct gpu_key *key)
{
    struct wide_schedule *schedules = secret_alloc(2 * sizeof *schedules);
    const bool ok = schedules && key_image_recode(&key->numbers, key->size, schedules) &&
                    gpu_key_store_recoded(key, schedules);
    secret_free(schedules);
    return ok;
}

static void unlist_inlock(struct recoder *recoder, struct gpu_key *key)
{
    TAILQ_REMOVE(&recoder->waiting, key, place_in_recoder);
    key->awaits_recoder = false;
}

static void *recode_waiting_keys(void *argument)
{
    struct recoder *recoder = argument;
    pthread_mutex_lock(&recoder->lock);
    for (struct gpu_key *key; (key = recoder->current = TAILQ_FIRST(&recoder->waiting));) {
        unlist_inlock(recoder, key);
        pthread_mutex_unlock(&recoder->lock);
        recoder_recode_now(key);
        pthread_mutex_lock(&recoder->lock);
        pthread_cond_broadcast(&recoder->key_done);
    }
    recoder->running = false;
    pthread_mutex_unlock(&recoder->lock);
    return NULL;
}

/* If no thread can be had, the key waits in the list until another key brings one. */
void recoder_note_group(struct gpu_key *key)
{
    struct recoder *recoder = &key->gpu->recoder;
    if (key->wide_requests >= RECODER_REQUESTS_FIRST ||
        atomic_fetch_add(&key->wide_requests, WIDE_GROUP_REQUESTS) !=
            RECODER_REQUESTS_FIRST - WIDE_GROUP_REQUESTS ||
        !key->gpu->driver->may_create_threads)
        return;
    pthread_mutex_lock(&recoder->lock);
    if (!key->awaits_recoder)
        TAILQ_INSERT_TAIL(&recoder->waiting, key, place_in_recoder);
    key->awaits_recoder = true;
    if (!recoder->running) {
        if (recoder->joinable)
            pthread_join(recoder->thread, NULL);
        recoder->running = recoder->joinable = threads_create(&recoder->thread, recode_waiting_keys, recoder);
    }
    pthread_mutex_unlock(&recoder->lock);
}

void recoder_forget(struct gpu_key *key)
{
    struct recoder *recoder = &key->gpu->recoder;
    pthread_mutex_lock(&recoder->lock);
    if (key->awaits_recoder)
        unlist_inlock(recoder, key);
    while (recoder->current == key)
        pthread_cond_wait(&recoder->key_done, &recoder->lock);
    pthread_mutex_unlock(&recoder->lock);
}
