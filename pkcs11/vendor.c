#include "pkcs11/vendor.h"

#include "common/log.h"
#include "pkcs11/call.h"
#include "queue/queue.h"
#include "token/backend.h"

#include <stdio.h>
#include <string.h>

/* The structure as first released. It stays the least that a caller may pass when members are added. */
enum {
    FIRST_STATUS_SIZE = offsetof(struct gpuhsm_status, store) + sizeof(((struct gpuhsm_status *)0)->store)
};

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
    };
    snprintf(status.engine, sizeof(status.engine), "%s", queue.engine != NULL ? queue.engine : "");
    snprintf(status.device, sizeof(status.device), "%s", queue.device);
    snprintf(status.problem, sizeof(status.problem), "%s", queue.problem);
    snprintf(status.store, sizeof(status.store), "%s", backend->config.store);
    memcpy(out, &status, status.size);
}

static CK_RV get_status(CK_FLAGS flags, struct gpuhsm_status *status)
{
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

char vendor_name[] = GPUHSM_INTERFACE_NAME;

struct gpuhsm_functions vendor_functions = {
    .version = { GPUHSM_INTERFACE_MAJOR, GPUHSM_INTERFACE_MINOR },
    .size = offsetof(struct gpuhsm_functions, sign_batch),
    .get_status = get_status,
};
