#include "pkcs11/call.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/secret.h"
#include "common/threads.h"
#include "remote/client/remote.h"
#include "remote/tls/library.h"
#include "token/backend.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <time.h>

enum { COUNTERS = 64, CACHE_LINE = 64, DRAIN_PAUSE = 200 * MICROSECONDS };

/* Calls in progress, counted apart for each CPU so that the signing path shares no cache line. */
static struct {
    alignas(CACHE_LINE) atomic_long calls;
} counters[COUNTERS];

/* At most one is set. */
static _Atomic(struct application *) current;
static _Atomic(struct remote *) remote;

/* The flag keeps the module from thread-local memory, for the reason given in common/quota.c. */
static atomic_bool serving;
static _Thread_local struct {
    struct application *application;
    struct detached_step *step;
} served;

/* Guards the backend, and the setting of current and remote. */
static pthread_mutex_t lifecycle_lock = PTHREAD_MUTEX_INITIALIZER;
static struct backend *backend;

/*
 * A child is a new application (PKCS#11 usage guide, "Applications and processes"). The parent's state is
 * abandoned, not released: its locks may be held, and its database and GPU belong to the parent. The
 * kernel has wiped its secrets.
 */
static void start_clean_in_child(void)
{
    current = NULL;
    remote = NULL;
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

static CK_RV start_here_inlock(const struct config *config, bool may_create_threads)
{
    struct application *application = NULL;
    CK_RV rv = backend_open(config, may_create_threads, &backend);
    if (rv == CKR_OK)
        rv = application_new(backend, NULL, &application);
    if (rv != CKR_OK) {
        backend_close(backend);
        backend = NULL;
    }
    current = application;
    return rv;
}

static CK_RV start_remote_inlock(const struct config *config)
{
    struct remote *made = NULL;
    CK_RV rv = remote_open(config, &made);
    remote = made;
    return rv;
}

static CK_RV already_initialized(void)
{
    return fail(CKR_CRYPTOKI_ALREADY_INITIALIZED, "C_Initialize: the module is already initialised");
}

static CK_RV initialize_inlock(bool may_create_threads)
{
    static bool openssl_is_configured;
    static pthread_t initializer;
    static struct config config; /* too large for a host's small stacks */
    char problem[CONFIG_PROBLEM_SIZE];
    if (current || remote)
        return already_initialized();
    if (!forks_are_watched)
        return fail(CKR_HOST_MEMORY, "there was no memory for a fork handler");
    if (!config_load(&config, problem))
        return fail(CKR_GENERAL_ERROR, "%s", problem);
    if (config.servers[0] && !openssl_is_configured) {
        openssl_is_configured = true;
        pthread_mutex_unlock(&lifecycle_lock);
        libssl_configure();
        pthread_mutex_lock(&lifecycle_lock);
        if (current || remote) /* if by this thread, then a provider has done it on our caller's behalf */
            return pthread_equal(initializer, pthread_self()) ? CKR_OK : already_initialized();
    }
    initializer = pthread_self();
    return config_daemon(&config)[0] ? start_remote_inlock(&config)
                                     : start_here_inlock(&config, may_create_threads);
}

CK_RV call_initialize(bool may_create_threads)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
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
            clock_sleep(DRAIN_PAUSE);
}

static CK_RV not_initialized(const char *function)
{
    return fail(CKR_CRYPTOKI_NOT_INITIALIZED, "%s: this process has not called C_Initialize", function);
}

CK_RV call_finalize(void)
{
    THREADS_DISABLE_CANCEL_IN_SCOPE();
    pthread_mutex_lock(&lifecycle_lock);
    struct application *application = atomic_exchange(&current, NULL);
    struct remote *client = atomic_exchange(&remote, NULL);
    CK_RV rv = application || client ? CKR_OK : not_initialized("C_Finalize");
    wait_for_calls();
    remote_close(client);
    if (application) {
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

/* Finds whichever kind of application there is. */
static void enter(struct call *call)
{
    *call = (struct call){ .application = serving ? served.application : NULL,
                           .cancel_state = threads_disable_cancel() };
    log_restart_capture();
    /* The first look keeps refused calls out of the count, where a stream of them could starve C_Finalize. */
    if (!current && !remote)
        return;
    /* Count, then look; C_Finalize clears, then reads the counts. One of the two sees the other. */
    call->counter = &counters[(unsigned)sched_getcpu() % COUNTERS].calls;
    ++*call->counter;
    call->application = current;
    call->remote = remote;
}

CK_RV call_begin_as(const char *function, struct call *call, bool arguments_ok)
{
    enter(call);
    return call->application ? check_arguments(function, arguments_ok) : not_initialized(function);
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
    if (call->application)
        session_wipe_if_due(call->application, call->session);
    if (call->session)
        session_unpin(call->session);
    if (call->counter)
        --*call->counter;
    threads_restore_cancel(&call->cancel_state);
    return rv;
}

CK_RV call_check(const char *function, bool arguments_ok)
{
    return current || remote ? check_arguments(function, arguments_ok) : not_initialized(function);
}

CK_RV call_check_session(const char *function, CK_SESSION_HANDLE session, bool arguments_ok)
{
    struct call call;
    if (!call_is_remote())
        return call_end(&call, call_begin_session_as(function, &call, session, arguments_ok));
    CK_RV rv = call_forward(WIRE_C_GetSessionInfo, session, &(CK_SESSION_INFO){ 0 });
    return rv == CKR_OK ? check_arguments(function, arguments_ok) : rv;
}

bool call_is_remote(void)
{
    return remote != NULL;
}

CK_RV call_forward(enum wire_id id, ...)
{
    struct wire_call forwarded;
    struct call call;
    va_list parameters;
    va_start(parameters, id);
    wire_call_collect(&forwarded, id, parameters);
    va_end(parameters);
    enter(&call);
    return call_end(&call, call.remote ? remote_call(call.remote, &forwarded)
                                       : not_initialized(forwarded.row->name));
}

CK_RV call_poll(CK_SESSION_HANDLE session, const char *name, bool collects, CK_ASYNC_DATA *result)
{
    struct call call;
    enter(&call);
    return call_end(&call, call.remote ? remote_poll(call.remote, session, name, collects, result)
                                       : not_initialized(collects ? "C_AsyncComplete" : "C_AsyncGetID"));
}

void call_serve(struct application *application, struct detached_step *step)
{
    if (!serving)
        serving = true;
    served.application = application;
    served.step = step;
}

void call_allow_deferring(struct step *step, const char *name)
{
    if (serving && served.application)
        step->detached = served.step;
    else
        step->defer_as = name;
}
