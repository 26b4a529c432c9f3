#include "store/fork.h"

#include "common/log.h"

/* Writers go first, or overlapping transactions on several stores could hold off fork() for ever. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static struct store *open_stores; /* guarded by the gate, held exclusively */

static pthread_once_t install_once = PTHREAD_ONCE_INIT;
static int install_error;

static void close_gate(void)
{
    pthread_rwlock_wrlock(&gate);
}

/* A lock lasts while any copy of its descriptor does, so the child's would keep a dead parent's lock alive.
 */
static void start_child(void)
{
    for (struct store *store = open_stores; store; store = store->next)
        file_close(&store->file);
    open_stores = NULL;
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

static void install_handlers(void)
{
    install_error = pthread_atfork(close_gate, fork_gate_exit, start_child);
}

CK_RV fork_register(struct store *store)
{
    pthread_once(&install_once, install_handlers);
    if (install_error)
        return fail(CKR_HOST_MEMORY, "no memory for the store's fork handlers");
    close_gate();
    store->next = open_stores;
    open_stores = store;
    fork_gate_exit();
    return CKR_OK;
}

void fork_unregister(struct store *store)
{
    close_gate();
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
    pthread_rwlock_rdlock(&gate);
}

void fork_gate_exit(void)
{
    pthread_rwlock_unlock(&gate);
}
