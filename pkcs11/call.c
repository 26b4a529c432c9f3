#include "pkcs11/call.h"

#include "common/log.h"
#include "common/secret.h"
#include "token/backend.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <time.h>

enum { COUNTERS = 64, CACHE_LINE = 64, DRAIN_PAUSE_NS = 200 * 1000 };

/* Calls in progress, counted apart for each CPU so that the signing path shares no cache line. */
static struct {
    alignas(CACHE_LINE) atomic_long calls;
} counters[COUNTERS];

static _Atomic(struct application *) current;

static pthread_mutex_t lifecycle_lock =
    PTHREAD_MUTEX_INITIALIZER; /* guards what follows, and setting current */
static struct backend *backend;

/*
 * A child is a new application (PKCS#11 usage guide, "Applications and processes"). The parent's state is
 * abandoned, not released: its locks may be held, and its database and GPU belong to the parent. The
 * kernel has wiped its secrets.
 */
static void start_clean_in_child(void)
{
    current = NULL;
    backend = NULL;
    pthread_mutex_init(&lifecycle_lock, NULL);
    for (size_t i = 0; i < COUNTERS; i++)
        counters[i].calls = 0;
}

static bool forks_are_watched;

/* At load, so that no fork can fall between taking the lock and setting the handler. */
__attribute__((constructor)) static void watch_forks(void)
{
    secret_withhold_from_children();
    forks_are_watched = pthread_atfork(NULL, NULL, start_clean_in_child) == 0;
}

static CK_RV initialize_inlock(bool may_create_threads)
{
    if (current)
        return fail(CKR_CRYPTOKI_ALREADY_INITIALIZED, "C_Initialize: the module is already initialised");
    if (!forks_are_watched)
        return fail(CKR_HOST_MEMORY, "there was no memory for a fork handler");

    struct application *application = NULL;
    CK_RV rv = backend_open(may_create_threads, &backend);
    if (rv == CKR_OK)
        rv = application_new(backend, &application);
    if (rv != CKR_OK) {
        backend_close(backend);
        backend = NULL;
    }
    current = application;
    return rv;
}

CK_RV call_initialize(bool may_create_threads)
{
    pthread_mutex_lock(&lifecycle_lock);
    CK_RV rv = initialize_inlock(may_create_threads);
    pthread_mutex_unlock(&lifecycle_lock);
    return rv;
}

/* Polls, because a call in progress here is the application's error and must cost other calls nothing. */
static void wait_for_calls(void)
{
    for (size_t i = 0; i < COUNTERS; i++)
        while (counters[i].calls > 0)
            nanosleep(&(struct timespec){ .tv_nsec = DRAIN_PAUSE_NS }, NULL);
}

static CK_RV not_initialized(const char *function)
{
    return fail(CKR_CRYPTOKI_NOT_INITIALIZED, "%s: this process has not called C_Initialize", function);
}

CK_RV call_finalize(void)
{
    pthread_mutex_lock(&lifecycle_lock);
    struct application *application = atomic_exchange(&current, NULL);
    CK_RV rv = application ? CKR_OK : not_initialized("C_Finalize");
    if (application) {
        wait_for_calls();
        application_free(application);
        backend_close(backend);
        backend = NULL;
    }
    pthread_mutex_unlock(&lifecycle_lock);
    return rv;
}

static CK_RV check_arguments(const char *function, bool arguments_ok)
{
    return arguments_ok ? CKR_OK : fail(CKR_ARGUMENTS_BAD, "%s: a pointer argument is wrong", function);
}

CK_RV call_begin_as(const char *function, struct call *call, bool arguments_ok)
{
    *call = (struct call){ .counter = (unsigned)sched_getcpu() % COUNTERS };
    /* The first look keeps refused calls out of the count, where a stream of them could starve C_Finalize. */
    if (!current)
        return not_initialized(function);
    /* Count, then look; C_Finalize clears, then reads the counts. One of the two sees the other. */
    counters[call->counter].calls++;
    call->application = current;
    if (!call->application) {
        counters[call->counter].calls--;
        return not_initialized(function);
    }
    return check_arguments(function, arguments_ok);
}

CK_RV call_begin_session_as(const char *function, struct call *call, CK_SESSION_HANDLE session,
                            bool arguments_ok)
{
    CK_RV rv = call_begin_as(function, call, true);
    if (rv != CKR_OK)
        return rv;
    call->session = session_pin(call->application, session);
    if (!call->session)
        return fail(CKR_SESSION_HANDLE_INVALID, "%s: %#lx is not an open session", function, session);
    return check_arguments(function, arguments_ok);
}

CK_RV call_end(struct call *call, CK_RV rv)
{
    if (call->session)
        session_unpin(call->session);
    if (call->application)
        counters[call->counter].calls--;
    return rv;
}
