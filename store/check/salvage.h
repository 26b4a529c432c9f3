/* Inside the store: what can be recovered of a token's damaged objects. Calls need a transaction. */
#ifndef STORE_CHECK_SALVAGE_H
#define STORE_CHECK_SALVAGE_H

#include "store/object.h"
#include "store/records/row.h"

enum fate {
    FATE_LOST,      /* no body opens as this object */
    FATE_WHOLE,     /* its attributes are known */
    FATE_OUTDATED,  /* a key of which only an older revision opens; its attributes have been restricted */
    FATE_STRAY,     /* a row of another object that is whole, under a damaged id */
    FATE_DESTROYED, /* a row of a destroyed object, which has been put back */
    FATE_UNOPENED,  /* only the seal could tell, and the login does not open it */
    FATE_NO_EPOCH,  /* it is intact, but sealed under a key that the token's keyring lacks */
    FATE_FOREIGN,   /* it may be another token's */
};

struct damaged {
    uint64_t id;
    const char *fault;
    struct head heads[ROW_TABLES]; /* as stored */
    enum fate fate;
    bool own_body_opens; /* and not one found under another id */

    /* For FATE_WHOLE and FATE_OUTDATED. Without a login, the attributes lack what is sealed. */
    struct head head;
    uint64_t epoch;
    struct attrs attrs;
};

static inline bool salvage_recovered(const struct damaged *object)
{
    return object->fate == FATE_WHOLE || object->fate == FATE_OUTDATED;
}

/* Whether it may be whole, although this login cannot show that. It must then be left alone. */
static inline bool salvage_undecided(const struct damaged *object)
{
    return object->fate == FATE_UNOPENED || object->fate == FATE_NO_EPOCH || object->fate == FATE_FOREIGN;
}

/* Start from { 0 }. */
struct salvage {
    struct damaged *objects;
    size_t count;
    unsigned bit_searches;
};

/*
 * Reads every object of the token. A sound one is passed to visit; without a login, or with one that is older
 * than the object, attrs is NULL if it is private. A damaged one is left in salvage, with its fate.
 *
 * An object that SQLite cannot read is passed to unreadable, with 0 for the list of objects. That returns
 * CKR_OK to go on. If it is NULL, the failure is returned.
 */
struct salvage_visitor {
    CK_RV (*visit)(void *context, const struct head *head, const struct attrs *attrs);
    CK_RV (*unreadable)(void *context, uint64_t id);
    void *context;
};

MUST_CHECK CK_RV salvage_token(const struct store_access *access, const struct salvage_visitor *visitor,
                               struct salvage *salvage);

/* Follows salvage_token, whatever it returned. */
void salvage_clear(struct salvage *salvage);

#endif
