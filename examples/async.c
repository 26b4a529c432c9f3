/*
 * Keeps many signatures in flight from one thread, with PKCS#11 3.2's asynchronous sessions, and prints each
 * with its message as it is done.
 *
 *     cc async.c $(pkg-config --cflags --libs gpuhsm) -o async
 */
#include "example.h"

#include <stdbool.h>

enum { COUNT = 1000, IN_FLIGHT = 256 };

static struct lane {
    CK_SESSION_HANDLE session;
    bool pending;
    char message[32];
    CK_BYTE signature[1024]; /* must stay in place while the call is pending */
} lanes[IN_FLIGHT];

/* The token may answer a call at once, so the result can come from either function. */
static CK_RV begin(struct lane *lane, int number, CK_ULONG *size)
{
    snprintf(lane->message, sizeof lane->message, "message %d", number);
    *size = sizeof lane->signature;
    return C_SignMessage(lane->session, NULL, 0, (CK_BYTE *)lane->message, strlen(lane->message),
                         lane->signature, size);
}

static CK_RV check(struct lane *lane, CK_ULONG *size)
{
    CK_ASYNC_DATA result = { 0 };
    CK_RV rv = C_AsyncComplete(lane->session, (CK_UTF8CHAR *)"C_SignMessage", &result);
    *size = result.ulValueLen;
    return rv;
}

int main(int argc, char **argv)
{
    CK_SESSION_HANDLE login;
    CK_OBJECT_HANDLE key = open_key(argc, argv, &login);
    CK_MECHANISM mechanism = { CKM_SHA256_RSA_PKCS, NULL, 0 };

    for (struct lane *lane = lanes; lane < lanes + IN_FLIGHT; lane++) {
        MUST(C_OpenSession(0, CKF_SERIAL_SESSION | CKF_ASYNC_SESSION, NULL, NULL, &lane->session));
        MUST(C_MessageSignInit(lane->session, &mechanism, key));
    }
    for (int turn = 0, begun = 0, done = 0; done < COUNT; turn = (turn + 1) % IN_FLIGHT) {
        struct lane *lane = &lanes[turn];
        CK_ULONG size;
        if (!lane->pending && begun == COUNT)
            continue;
        CK_RV rv = lane->pending ? check(lane, &size) : begin(lane, begun++, &size);
        lane->pending = rv == CKR_PENDING;
        if (!lane->pending) {
            must(lane->message, rv);
            print_signature(lane->message, lane->signature, size);
            done++;
        }
    }
    MUST(C_Finalize(NULL));
    return EXIT_SUCCESS;
}
