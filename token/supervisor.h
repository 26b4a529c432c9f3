/* What the daemon decides for one of its clients, and is told about it. In process there is no supervisor. */
#ifndef TOKEN_SUPERVISOR_H
#define TOKEN_SUPERVISOR_H

#include "token/object/rules.h"
#include "token/operation/operation.h"

/* The start of the supervisor's record of a prepared key. */
struct usage {
    const struct supervisor *supervisor;
    bool has_secrets;
};

/* The context is that of the application's limits. Any thread may call these; only the last two wait. */
struct supervisor {
    /* Whether each operation on the token with this padded label is logged before it runs. */
    bool (*logs_each)(void *context, const uint8_t *label);

    /* The token does not count the wrong PINs of a use-only application, so these two bound its guesses. */
    CK_RV (*may_try_pin)(void *context, CK_SLOT_ID slot);
    void (*note_try)(void *context, CK_SLOT_ID slot, bool right);

    /* NULL if memory runs out. */
    struct usage *(*open_usage)(void *context, const struct store_token *token,
                                const struct object_kind *kind, const struct attrs *attrs);
    void (*rename_usage)(struct usage *usage, const struct object_kind *kind, const struct attrs *attrs);
    void (*count_usage)(struct usage *usage, enum function use, size_t done, size_t failed);
    void (*close_usage)(struct usage *usage);

    /* Starts to log one operation. sha256 may be NULL. Returns a mark, which is above 0 and never falls. */
    uint64_t (*log)(struct usage *usage, enum function use, const char *mechanism, const uint8_t *sha256);
    /* Whether all that has been logged since the call that gave this mark is safely written. */
    bool (*confirm)(void *context, uint64_t mark);
};

#endif
