/*
 * The context is made once in each process and never freed. OpenSSL keeps a pointer to it for every thread
 * that has drawn on its generators, and follows that pointer when the thread ends; those threads are the
 * host's and may outlive C_Finalize.
 */
#include "crypto/openssl/context.h"

#include "common/log.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/provider.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

struct instance {
    OSSL_LIB_CTX *context;
    OSSL_PROVIDER *provider;
};

static struct instance *_Atomic current;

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

static void instance_free(struct instance *instance)
{
    if (instance->provider != NULL)
        OSSL_PROVIDER_unload(instance->provider);
    OSSL_LIB_CTX_free(instance->context);
    free(instance);
}

static struct instance *instance_new(void)
{
    struct instance *instance = calloc(1, sizeof *instance);
    if (instance == NULL)
        return NULL;
    crypto_context_enter();
    if ((instance->context = OSSL_LIB_CTX_new()) == NULL ||
        (instance->provider = OSSL_PROVIDER_load(instance->context, "default")) == NULL) {
        instance_free(instance);
        instance = NULL;
    }
    crypto_context_leave();
    return instance;
}

CK_RV crypto_context_open(void)
{
    struct instance *old = atomic_load(&current);

    if (!openssl_is_alive())
        return fail(CKR_GENERAL_ERROR, "OpenSSL has been shut down in this process");
    if (old != NULL && !atomic_load(&inherited))
        return CKR_OK;

    struct instance *instance = instance_new();
    if (instance == NULL)
        return fail(CKR_HOST_MEMORY, "cannot make an OpenSSL library context");
    if (!atomic_compare_exchange_strong(&current, &old, instance))
        instance_free(instance);
    atomic_store(&inherited, false);
    return CKR_OK;
}

/* Wipes what OpenSSL holds for this thread in our context. It is made again on demand. */
void crypto_context_close(void)
{
    OSSL_LIB_CTX *context = crypto_context_get();

    if (context != NULL && !atomic_load(&inherited) && openssl_is_alive())
        OPENSSL_thread_stop_ex(context);
}

OSSL_LIB_CTX *crypto_context_get(void)
{
    const struct instance *instance = atomic_load(&current);
    return instance ? instance->context : NULL;
}

const OSSL_PROVIDER *crypto_context_provider(void)
{
    const struct instance *instance = atomic_load(&current);
    return instance ? instance->provider : NULL;
}

void crypto_context_enter(void)
{
    errno = 0;
    ERR_set_mark();
}

void crypto_context_leave(void)
{
    ERR_pop_to_mark();
}

/* The error queue cannot tell: it needs memory itself, and not every routine adds to it. */
CK_RV crypto_context_failure(CK_RV rv)
{
    return errno == ENOMEM ? CKR_HOST_MEMORY : rv;
}
