#include "pkcs11/vendor.h"

#include "common/log.h"
#include "pkcs11/administration.h"
#include "pkcs11/call.h"
#include "pkcs11/forwarding.h"
#include "queue/queue.h"
#include "token/backend.h"
#include "token/operation/batch.h"

#include <stdio.h>
#include <string.h>

/* The structure as first released. It stays the least that a caller may pass when members are added. */
enum {
    FIRST_STATUS_SIZE = offsetof(struct gpuhsm_status, store) + sizeof(((struct gpuhsm_status *)0)->store)
};

_Static_assert(GPUHSM_SIZE_BUCKETS == QUEUE_FLIGHT_BUCKETS, "the public buckets are the queue's");

static void fill_status(const struct backend *backend, bool start_gpu, struct gpuhsm_status *out)
{
    struct queue_status queue;

    queue_get_status(backend->queue, start_gpu, &queue);

    struct gpuhsm_status status = {
        .size = out->size < sizeof(status) ? out->size : sizeof(status),
        .cpu_operations = queue.cpu_operations,
        .gpu_operations = queue.gpu_operations,
        .gpu_batches = queue.gpu_batches,
        .gpu_faults = queue.gpu_faults,
        .wide_operations = queue.wide_operations,
        .cpu_public_operations = queue.cpu_public_operations,
        .gpu_public_operations = queue.gpu_public_operations,
        .gpus_running = queue.gpus_running,
        .gpus_failed = queue.gpus_failed,
    };
    memcpy(status.gpu_batch_sizes, queue.flights_by_size, sizeof(status.gpu_batch_sizes));
    snprintf(status.engine, sizeof(status.engine), "%s", queue.engine != NULL ? queue.engine : "");
    snprintf(status.device, sizeof(status.device), "%s", queue.device);
    snprintf(status.problem, sizeof(status.problem), "%s", queue.problem);
    snprintf(status.store, sizeof(status.store), "%s", backend->config.store);
    memcpy(out, &status, status.size);
}

static CK_RV get_status(CK_FLAGS flags, struct gpuhsm_status *status)
{
    if (call_is_remote())
        return forward_get_status(flags, status && status->size >= FIRST_STATUS_SIZE ? status : NULL);
    struct call call;
    CK_RV rv = call_begin(&call, status != NULL);

    if (rv != CKR_OK || status == NULL)
        return call_end(&call, rv);
    if (flags & ~GPUHSM_START_GPU)
        rv = fail(CKR_ARGUMENTS_BAD, "get_status: unknown flags %#lx", flags);
    else if (status->size < FIRST_STATUS_SIZE)
        rv = fail(CKR_ARGUMENTS_BAD, "get_status: set the structure's size first");
    else
        fill_status(call.application->backend, flags & GPUHSM_START_GPU, status);
    return call_end(&call, rv);
}

/* The structure as first released ends with `latency`. */
static CK_RV get_daemon_status(struct gpuhsm_daemon_status *status)
{
    CK_RV rv = call_check(__func__, status && GPUHSM_HAS(status, latency));

    if (rv != CKR_OK || status == NULL)
        return rv;
    if (!call_is_remote())
        return CKR_FUNCTION_NOT_SUPPORTED;
    status->size = sizeof(*status);
    return call_forward(WIRE_get_daemon_status, status);
}

static CK_RV run_batch(const char *name, enum function function, CK_SESSION_HANDLE session,
                       struct batch_requests requests, CK_FLAGS flags)
{
    if (call_is_remote())
        return forward_batch(name, function, session, requests, flags);
    struct call call;
    CK_RV rv = call_begin_session_as(name, &call, session, is_array(requests.first, requests.count));

    if (rv == CKR_OK && flags != 0)
        rv = fail(CKR_ARGUMENTS_BAD, "%s: unknown flags %#lx", name, flags);
    if (rv == CKR_OK)
        rv = batch_run(call.session, function, requests);
    return call_end(&call, rv);
}

static CK_RV sign_batch(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, CK_ULONG count,
                        CK_ULONG size, CK_FLAGS flags)
{
    return run_batch(__func__, FUNCTION_SIGN, session, (struct batch_requests){ requests, count, size },
                     flags);
}

static CK_RV verify_batch(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, CK_ULONG count,
                          CK_ULONG size, CK_FLAGS flags)
{
    return run_batch(__func__, FUNCTION_VERIFY, session, (struct batch_requests){ requests, count, size },
                     flags);
}

static CK_RV encrypt_batch(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, CK_ULONG count,
                           CK_ULONG size, CK_FLAGS flags)
{
    return run_batch(__func__, FUNCTION_ENCRYPT, session, (struct batch_requests){ requests, count, size },
                     flags);
}

static CK_RV decrypt_batch(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, CK_ULONG count,
                           CK_ULONG size, CK_FLAGS flags)
{
    return run_batch(__func__, FUNCTION_DECRYPT, session, (struct batch_requests){ requests, count, size },
                     flags);
}

char vendor_name[] = GPUHSM_INTERFACE_NAME;

struct gpuhsm_functions vendor_functions = {
    .version = { GPUHSM_INTERFACE_MAJOR, GPUHSM_INTERFACE_MINOR },
    .size = sizeof(struct gpuhsm_functions),
    .get_status = get_status,
    .sign_batch = sign_batch,
    .verify_batch = verify_batch,
    .encrypt_batch = encrypt_batch,
    .decrypt_batch = decrypt_batch,
    .create_objects = vendor_create_objects,
    .write_backup = vendor_write_backup,
    .check_backup = vendor_check_backup,
    .restore_backup = vendor_restore_backup,
    .check = vendor_check,
    .get_daemon_status = get_daemon_status,
};
