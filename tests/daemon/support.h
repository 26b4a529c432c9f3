/* For the cases about the daemon itself. */
#ifndef TESTS_DAEMON_SUPPORT_H
#define TESTS_DAEMON_SUPPORT_H

#include "tests/support/daemon.h"
#include "tests/support/requests.h"

#include <unistd.h>

/* A store whose token has ref_usual_key as "key". The module is loaded, with its tables, and finalised. */
static inline const char *prepare_token(void)
{
    test_setenv("TEST_DAEMON", NULL);
    CK_SESSION_HANDLE session = requests_start();
    struct gpuhsm_status *status = test_alloc(sizeof *status);
    status->size = sizeof *status;
    CHECK_OK(vendor->get_status(0, status));
    client_create(session,
                  ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, "key"))));
    CHECK_OK(p11->C_Finalize(NULL));
    return status->store;
}

/* Serves such a store, and initialises the module as its client. */
static inline struct daemon *serve_token(void)
{
    struct daemon *daemon = daemon_start(prepare_token());
    client_initialize();
    return daemon;
}

static inline CK_SESSION_HANDLE user_session(void)
{
    return client_login(client_open(READ_WRITE));
}

static inline CK_OBJECT_HANDLE the_key(CK_SESSION_HANDLE session)
{
    return client_find(session, LABELLED("key"));
}

static inline struct gpuhsm_daemon_status daemon_metrics(void)
{
    struct gpuhsm_daemon_status status = { .size = sizeof status };
    CHECK_OK(vendor->get_daemon_status(&status));
    return status;
}

static inline uint64_t signatures_made(void)
{
    struct gpuhsm_status status = { .size = sizeof status };
    CHECK_OK(vendor->get_status(0, &status));
    return status.cpu_operations + status.gpu_operations;
}

/* The harness's time limit ends a wait in vain. */
#define WAIT_UNTIL(condition)                                                                                \
    while (!(condition))                                                                                     \
    usleep(2000)

#endif
