#include "store/sqlite/fork.h"

#include "common/log.h"
#include "common/threads.h"

/* Whoever is next holds the turnstile, so a busy thread cannot hold off fork() for ever. */
static pthread_mutex_t turnstile = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static struct store *open_stores; /* guarded by the gate */

static pthread_once_t install_once = PTHREAD_ONCE_INIT;
static int install_error;

static void lock_both(void)
{
    pthread_mutex_lock(&turnstile);
    pthread_mutex_lock(&gate);
}

static void unlock_both(void)
{
    pthread_mutex_unlock(&gate);
    pthread_mutex_unlock(&turnstile);
}

/* A lock lasts while any copy of its descriptor does,
 * so the child's would keep a dead parent's lock alive. */
static void start_child(void)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    for (struct store *store = open_stores; store; store = store->next)
        file_close(&store->file);
    open_stores = NULL;
    unlock_both();
}

static void install_handlers(void)
{
    install_error = pthread_atfork(lock_both, unlock_both, start_child);
}

CK_RV fork_register(struct store *store)
{
    pthread_once(&install_once, install_handlers);
    if (install_error)
        return fail(CKR_HOST_MEMORY, "no memory for the store's fork handlers");
    fork_gate_enter();
    store->next = open_stores;
    open_stores = store;
    fork_gate_exit();
    return CKR_OK;
}

void fork_unregister(struct store *store)
{
    fork_gate_enter();
    for (struct store **link = &open_stores; *link; link = &(*link)->next) {
        if (*link == store) {
            *link = store->next;
            break;
        }
    }
    fork_gate_exit();
}

void fork_gate_enter(void)
{
    lock_both();
    pthread_mutex_unlock(&turnstile);
}

void fork_gate_exit(void)
{
    pthread_mutex_unlock(&gate);
}
