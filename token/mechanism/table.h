/* The one table of mechanisms. A row names a scheme, which lives in a file of its own and does the work. */
#ifndef TOKEN_MECHANISM_TABLE_H
#define TOKEN_MECHANISM_TABLE_H

#include "common/buffer.h"
#include "crypto/digest.h"
#include "token/bytes.h"
#include "token/mechanism/parameter.h"
#include "token/object/key.h"

struct mechanism;
struct operation;

/* A step of an operation. If the mechanism hashes and has no update, input is already the digest. */
struct scheme_call {
    const struct operation *operation;
    const void *material; /* of the prepared key */
    struct bytes input;
    struct bytes signature; /* to verify */
    struct output output;
};

struct scheme {
    const struct key_family *family;            /* NULL if it takes no key */
    const struct key_family *other_families[2]; /* whose keys it takes as well, if any */
    const struct parameter_layout *parameter;   /* NULL if it takes none */
    /* Reads the parameters into the operation, and sets its limits on input and output. */
    CK_RV (*begin)(struct operation *operation, const CK_MECHANISM *given, const void *material);
    /*
     * Only for a scheme that works on each part as it comes. Its update and finish get the input as given,
     * and answer questions about size themselves, changing nothing then or when the buffer is too small.
     */
    CK_RV (*update)(const struct scheme_call *call);
    CK_RV (*finish)(const struct scheme_call *call);
    /* Releases what operation.state points to, but not the state itself. May be NULL. */
    void (*release)(void *state);
    /* Fills a zeroed state from another. A scheme that signs and has a release needs it. */
    CK_RV (*copy)(void *state, const void *original);
    /* Appends a secret of this size, or of the mechanism's own if that is 0. */
    CK_RV(*derive)
    (const struct mechanism *mechanism, const CK_MECHANISM *given, const void *material, size_t size,
     struct buffer *secret);
    size_t wrap_unit;                  /* if not 0, what it wraps must be a multiple of this many bytes */
    const struct rsa_padding *padding; /* NULL unless it is RSA, whose private step the queue can take over */
    /* Adds the key to two lists that hold the templates' values and the defaults. */
    CK_RV (*generate_pair)(struct attrs *public_key, struct attrs *private_key);
};

struct mechanism {
    CK_MECHANISM_TYPE type;
    const char *name;
    CK_FLAGS flags;
    const struct scheme *scheme;
    const struct digest_algorithm *hash; /* what the input goes through first, or NULL */
};

extern const struct mechanism mechanisms[];
extern const size_t mechanism_count;

/* Whether the libcrypto that is loaded has what the row needs. */
bool mechanism_is_offered(const struct mechanism *mechanism);

/* Finds an offered mechanism that has all of flags. */
MUST_CHECK CK_RV mechanism_find(CK_MECHANISM_TYPE type, CK_FLAGS flags, const struct mechanism **mechanism);

bool mechanism_takes(const struct mechanism *mechanism, const struct key_family *family);

/* NULL if the table has no such mechanism, or it takes no parameter. */
const struct parameter_layout *mechanism_layout(CK_MECHANISM_TYPE type);

/* Copies out the parameter, which must have exactly this size: that of the scheme's layout, or 0 for none. */
MUST_CHECK CK_RV mechanism_read_parameter(const struct mechanism *mechanism, const CK_MECHANISM *given,
                                          void *parameter, size_t size);

/* Verifying needs a signature of just this size. */
MUST_CHECK CK_RV mechanism_check_signature_size(const struct scheme_call *call, size_t size);

#endif
