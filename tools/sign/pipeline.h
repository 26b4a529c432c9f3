/*
 * Reading, working and writing at once, in order and in bounded memory. Items pass through a ring. The worker
 * takes whatever has been read, so batches are large when input is plentiful and a slow source never waits.
 */
#ifndef TOOLS_SIGN_PIPELINE_H
#define TOOLS_SIGN_PIPELINE_H

#include "tools/sign/item.h"

enum { PIPELINE_MAX_BATCH = 1 << 16 };

/* Each function runs on a thread of its own. */
struct stages {
    /* Fills an item, or returns false at the end. May be cancelled while it waits for input. */
    bool (*read)(void *context, struct item *item);
    void (*work)(void *context, struct items items);
    /* read is the number of items read so far. Returning false stops the pipeline. */
    bool (*write)(void *context, struct items items, uint64_t read);
    void *context;
    size_t signature_room;
    size_t first_batch; /* later ones grow for as long as they are quick */
};

/* False if write was, or after saying that it could not start. */
MUST_CHECK bool pipeline_run(const struct stages *stages);

#endif
