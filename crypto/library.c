/*
 * The context is made once in each process and never freed. OpenSSL keeps a pointer to it for every thread
 * that has drawn on its generators, and follows that pointer when the thread ends; those threads are the
 * host's and may outlive C_Finalize.
 */
#include "crypto/library.h"

#include "common/log.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/provider.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

static OSSL_LIB_CTX *_Atomic current;

/* Set in a forked child: threads that it lacks may hold the locks of the context that it inherited. */
static atomic_bool inherited;

static void mark_inherited(void)
{
    atomic_store(&inherited, true);
}

/* No handler runs before the fork: one that took a lock could deadlock with the host's own handlers. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, mark_inherited);
}

/* False once OpenSSL's exit handler has run. */
static bool openssl_is_alive(void)
{
    return OPENSSL_init_crypto(0, NULL) == 1;
}

static OSSL_LIB_CTX *context_new(void)
{
    crypto_library_enter();
    OSSL_LIB_CTX *context = OSSL_LIB_CTX_new();
    if (context != NULL && OSSL_PROVIDER_load(context, "default") == NULL) {
        OSSL_LIB_CTX_free(context);
        context = NULL;
    }
    crypto_library_leave();
    return context;
}

CK_RV crypto_library_open(void)
{
    OSSL_LIB_CTX *old = atomic_load(&current);

    if (!openssl_is_alive())
        return fail(CKR_GENERAL_ERROR, "OpenSSL has been shut down in this process");
    if (old != NULL && !atomic_load(&inherited))
        return CKR_OK;

    OSSL_LIB_CTX *context = context_new();
    if (context == NULL)
        return fail(CKR_HOST_MEMORY, "cannot make an OpenSSL library context");
    if (!atomic_compare_exchange_strong(&current, &old, context))
        OSSL_LIB_CTX_free(context);
    atomic_store(&inherited, false);
    return CKR_OK;
}

/* Wipes what OpenSSL holds for this thread in our context. It is made again on demand. */
void crypto_library_close(void)
{
    OSSL_LIB_CTX *context = atomic_load(&current);

    if (context != NULL && !atomic_load(&inherited) && openssl_is_alive())
        OPENSSL_thread_stop_ex(context);
}

OSSL_LIB_CTX *crypto_library_context(void)
{
    return atomic_load(&current);
}

void crypto_library_enter(void)
{
    ERR_set_mark();
}

void crypto_library_leave(void)
{
    ERR_pop_to_mark();
}
