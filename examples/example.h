/* What the C examples share: checking a call, logging in, and finding a key. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <gpuhsm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) must(#call, call)

static inline void must(const char *what, CK_RV rv)
{
    if (rv != CKR_OK) {
        fprintf(stderr, "%s gave %#lx; GPUHSM_LOG=error says why\n", what, rv);
        exit(EXIT_FAILURE);
    }
}

/* Opens slot 0 with the PIN in $GPUHSM_PIN, and finds the private key whose label is the only argument. */
static inline CK_OBJECT_HANDLE open_key(int argc, char **argv, CK_SESSION_HANDLE *session)
{
    char *pin = getenv("GPUHSM_PIN");
    if (argc != 2 || !pin) {
        fprintf(stderr, "usage: GPUHSM_PIN=PIN %s KEY_LABEL\n", argv[0]);
        exit(EXIT_FAILURE);
    }
    CK_OBJECT_CLASS private_key = CKO_PRIVATE_KEY;
    CK_ATTRIBUTE match[] = { { CKA_CLASS, &private_key, sizeof private_key },
                             { CKA_LABEL, argv[1], strlen(argv[1]) } };
    CK_OBJECT_HANDLE key = CK_INVALID_HANDLE;
    CK_ULONG found = 0;
    MUST(C_Initialize(NULL));
    MUST(C_OpenSession(0, CKF_SERIAL_SESSION, NULL, NULL, session));
    MUST(C_Login(*session, CKU_USER, (CK_UTF8CHAR *)pin, strlen(pin)));
    MUST(C_FindObjectsInit(*session, match, 2));
    MUST(C_FindObjects(*session, &key, 1, &found));
    MUST(C_FindObjectsFinal(*session));
    if (!found) {
        fputs("no private key has that label\n", stderr);
        exit(EXIT_FAILURE);
    }
    return key;
}

static inline void print_signature(const char *message, const CK_BYTE *signature, CK_ULONG size)
{
    for (CK_ULONG i = 0; i < size; i++)
        printf("%02X", signature[i]);
    printf(" %s\n", message);
}

#endif
