#include "tests/gpu/device/real.h"

#include <string.h>

struct workload *real_open(enum config_engine engine, enum config_kernel kernel)
{
    struct workload *workload = workload_open(engine, kernel, true);
    struct queue_status status;
    queue_get_status(workload->queue, true, &status);
    CHECK_MSG(!strstr(status.problem, "known-answer"), "%s", status.problem);
    if (!status.gpus_running &&
        (!*status.device || strstr(status.problem, "need") || strstr(status.problem, "build")))
        SKIP("%s", status.problem);
    CHECK_MSG(status.gpus_running, "%s", status.problem);
    test_note("%s", status.device);
    return workload;
}
