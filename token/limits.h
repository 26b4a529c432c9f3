/* Every limit on what an application may bring (docs/reference/pkcs11.md). Past one, a call fails at once. */
#ifndef TOKEN_LIMITS_H
#define TOKEN_LIMITS_H

#include "common/cryptoki.h"
#include "include/gpuhsm.h" /* GPUHSM_MAX_MESSAGE_SIZE */

enum {
    LIMIT_PIN_MIN = 4,
    LIMIT_PIN_MAX = 255,
    LIMIT_PASSPHRASE_MIN = 4, /* of a backup */
    LIMIT_PASSPHRASE_MAX = 1024,
    LIMIT_TEMPLATE_LENGTH = 256,     /* attributes in one template */
    LIMIT_ATTRIBUTE_SIZE = 16 << 20, /* bytes in one value, or in an OAEP label */
    LIMIT_OBJECT_SIZE = 33 << 19,    /* bytes in all the values of one object or template */
    LIMIT_SECRET_SIZE = 1 << 16,     /* bytes in a generic secret */
    LIMIT_KEY_WRAP_DATA = 16 << 20,  /* bytes that C_Encrypt takes with AES key wrap */
    LIMIT_WRAPPING_OVERHEAD =
        1024 + 16,                  /* the most that wrapping adds: the largest RSA block, and RFC 5649's */
    LIMIT_SESSIONS = 1 << 18,       /* open at once in one application */
    LIMIT_IDLE_OBJECTS = 1024,      /* cached token objects that were only read; then the oldest goes */
    LIMIT_OBJECT_HANDLES = 1 << 20, /* session objects, and token objects that an application has found */
};

#endif
