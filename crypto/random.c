/*
 * Not RAND_bytes: even in a private library context it defers to the host's RAND_METHOD, and its generators
 * run on whichever AES a default ENGINE offers.
 */
#include "crypto/random.h"

#include "common/log.h"

#include <errno.h>
#include <stdint.h>
#include <sys/random.h>

CK_RV random_bytes(void *out, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((uint8_t *)out + done, size - done, 0);

        if (got < 0 && errno != EINTR)
            return fail(CKR_FUNCTION_FAILED, "the kernel gives no random bytes: %m");
        if (got > 0)
            done += (size_t)got;
    }
    return CKR_OK;
}

CK_RV random_hex_digits(unsigned char *out, size_t count)
{
    CK_RV rv = random_bytes(out, count);

    for (size_t i = 0; rv == CKR_OK && i < count; i++)
        out[i] = (unsigned char)"0123456789abcdef"[out[i] % 16];
    return rv;
}
