/*
 * Signs a thousand messages in one call, and prints each signature with its message.
 *
 *     cc batch.c $(pkg-config --cflags --libs gpuhsm) -o batch
 */
#include "example.h"

enum { COUNT = 1000 };

static char messages[COUNT][32];
static CK_BYTE signatures[COUNT][1024];
static struct gpuhsm_request requests[COUNT];

int main(int argc, char **argv)
{
    CK_SESSION_HANDLE session;
    CK_OBJECT_HANDLE key = open_key(argc, argv, &session);
    CK_MECHANISM mechanism = { CKM_SHA256_RSA_PKCS, NULL, 0 };

    CK_VERSION version = { GPUHSM_INTERFACE_MAJOR, GPUHSM_INTERFACE_MINOR };
    CK_INTERFACE *found;
    MUST(C_GetInterface((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, &version, &found, 0));
    const struct gpuhsm_functions *gpuhsm = found->pFunctionList;

    for (int i = 0; i < COUNT; i++) {
        snprintf(messages[i], sizeof messages[i], "message %d", i);
        requests[i] = (struct gpuhsm_request){ .mechanism = &mechanism,
                                               .key = key,
                                               .input = (CK_BYTE *)messages[i],
                                               .input_size = strlen(messages[i]),
                                               .output = signatures[i],
                                               .output_size = sizeof signatures[i] };
    }
    CK_RV rv = gpuhsm->sign_batch(session, requests, COUNT, sizeof requests[0], 0);
    if (rv != GPUHSM_REQUEST_FAILED)
        must("sign_batch", rv);

    for (int i = 0; i < COUNT; i++) {
        if (requests[i].status == CKR_OK)
            print_signature(messages[i], signatures[i], requests[i].output_size);
        else
            fprintf(stderr, "%s failed with %#lx\n", messages[i], requests[i].status);
    }
    MUST(C_Finalize(NULL));
    return rv == CKR_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
