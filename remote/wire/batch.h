/* The data of a BATCH argument. A large batch travels in parts. */
#ifndef REMOTE_WIRE_BATCH_H
#define REMOTE_WIRE_BATCH_H

#include "token/operation/batch.h"

enum { WIRE_PART_REQUESTS = 16384, WIRE_PART_BYTES = 16 << 20 };

struct wire_batch {
    enum function function;         /* to sign, verify, encrypt or decrypt */
    struct batch_requests requests; /* those still to go; in the daemon, those of this part */
    size_t taken;                   /* how many of them the part holds; set as it is written */
    bool more;                      /* parts follow; likewise */
    bool continues;                 /* parts have gone before */
    bool failed;                    /* in the client: a request of those parts has failed */
};

#endif
