/* Many whole operations in one call, each with its own key and mechanism.
 * include/gpuhsm.h is the contract. */
#ifndef TOKEN_OPERATION_BATCH_H
#define TOKEN_OPERATION_BATCH_H

#include "token/session.h"

#include "include/gpuhsm.h"

/* The application's array, whose items are as large as its own header says. */
struct batch_requests {
    struct gpuhsm_request *first;
    size_t count;
    size_t item_size;
};

static inline struct gpuhsm_request *batch_request_at(const struct batch_requests *requests, size_t index)
{
    return (void *)((char *)requests->first + index * requests->item_size);
}

/* A member from a newer header asks for something that this module would silently not do. */
bool batch_has_unknown_members(const struct gpuhsm_request *request, size_t size);

/* Checks the count and the size of the items, as batch_run does. */
MUST_CHECK CK_RV batch_check(struct batch_requests requests);

/* Takes no lock of the session's. */
MUST_CHECK CK_RV batch_run(struct session *session, enum function function, struct batch_requests requests);

#endif
