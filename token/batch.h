/* Many whole operations in one call, each with its own key and mechanism. pkcs11/gpuhsm.h is the contract. */
#ifndef TOKEN_BATCH_H
#define TOKEN_BATCH_H

#include "token/session.h"

#include "pkcs11/gpuhsm.h"

/* The application's array, whose items are as large as its own header says. */
struct batch_requests {
    struct gpuhsm_request *first;
    size_t count;
    size_t item_size;
};

/* Takes no lock of the session's. */
MUST_CHECK CK_RV batch_run(struct session *session, enum function function, struct batch_requests requests);

#endif
