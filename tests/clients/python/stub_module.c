/*
 * The module that TEST_MODULE names, but its batches sign nothing, so that tests can make requests fail and
 * the benchmark can time the package alone. It must be linked with that module, which supplies the other
 * functions.
 *
 * A "signature" starts with the size of its batch and the message's first bytes. These messages are special:
 *
 *     fail       Its request fails.
 *     short      Its signature is a byte too short.
 *     refuse     Its whole batch is refused.
 *     interrupt  Its batch sends SIGINT to the process.
 */
#include "gpuhsm.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ECHOED = 16 };

_Atomic CK_ULONG requests_seen;

static bool says(const struct gpuhsm_request *request, const char *word)
{
    return request->input_size == strlen(word) && memcmp(request->input, word, strlen(word)) == 0;
}

static CK_RV sign_batch(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, CK_ULONG count,
                        CK_ULONG request_size, CK_FLAGS flags)
{
    CK_RV rv = CKR_OK;

    (void)session;
    requests_seen += count;
    if (request_size != sizeof *requests || flags != 0)
        return CKR_ARGUMENTS_BAD;
    for (struct gpuhsm_request *request = requests; request < requests + count; request++) {
        if (says(request, "refuse"))
            return CKR_DATA_LEN_RANGE;
        if (says(request, "interrupt"))
            kill(getpid(), SIGINT);
        memset(request->output, 0, request->output_size);
        memcpy(request->output, &count, sizeof count);
        memcpy(request->output + sizeof count, request->input,
               request->input_size < ECHOED ? request->input_size : ECHOED);
        request->output_size -= says(request, "short");
        request->status = says(request, "fail") ? CKR_DEVICE_ERROR : CKR_OK;
        if (request->status != CKR_OK)
            rv = GPUHSM_REQUEST_FAILED;
    }
    return rv;
}

CK_RV C_GetInterface(CK_UTF8CHAR *name, CK_VERSION *version, CK_INTERFACE **interface, CK_FLAGS flags)
{
    static struct gpuhsm_functions functions;
    static CK_INTERFACE stub;
    __typeof__(C_GetInterface) *real = dlsym(dlopen(getenv("TEST_MODULE"), RTLD_NOW), "C_GetInterface");
    CK_RV rv = real(name, version, interface, flags);

    if (rv == CKR_OK) {
        stub = **interface;
        functions = *(struct gpuhsm_functions *)stub.pFunctionList;
        functions.sign_batch = sign_batch;
        stub.pFunctionList = &functions;
        *interface = &stub;
    }
    return rv;
}
