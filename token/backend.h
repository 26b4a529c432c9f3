/* What all the applications of a process share: the settings, the store and the queue. */
#ifndef TOKEN_BACKEND_H
#define TOKEN_BACKEND_H

#include "common/config.h"
#include "common/cryptoki.h"

#include <stdbool.h>

struct backend {
    struct config config;
    bool may_create_threads;
    struct store *store;
    struct queue *queue;
};

/* Copies the settings. Touches neither the store's files nor the GPU. */
MUST_CHECK CK_RV backend_open(const struct config *config, bool may_create_threads, struct backend **backend);

/* Its applications must have been freed. NULL is ignored. */
void backend_close(struct backend *backend);

#endif
