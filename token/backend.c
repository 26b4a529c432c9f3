#include "token/backend.h"

#include "crypto/openssl/bignum_secret.h"
#include "crypto/openssl/context.h"
#include "queue/queue.h"
#include "store/store.h"

#include <stdlib.h>

CK_RV backend_open(const struct config *config, bool may_create_threads, struct backend **backend)
{
    *backend = NULL;
    struct backend *made = calloc(1, sizeof *made);
    if (!made)
        return fail(CKR_HOST_MEMORY, "no memory for the settings");
    made->may_create_threads = may_create_threads;
    made->config = *config;
    CK_RV rv = crypto_context_open();
    if (rv != CKR_OK) {
        free(made);
        return rv;
    }
    rv = bignum_secret_probe();
    if (rv == CKR_OK)
        rv = store_open(made->config.store, &made->store);
    if (rv == CKR_OK)
        rv = queue_open(&made->config, may_create_threads, &made->queue);
    if (rv == CKR_OK)
        *backend = made;
    else
        backend_close(made);
    return rv;
}

void backend_close(struct backend *backend)
{
    if (!backend)
        return;
    queue_close(backend->queue);
    store_close(backend->store);
    crypto_context_close();
    free(backend);
}
