/* Inside the store: its state, and the locks around each use of SQLite. */
#ifndef STORE_SQLITE_TRANSACTION_H
#define STORE_SQLITE_TRANSACTION_H

#include "crypto/pin.h"
#include "store/sqlite/sql.h"
#include "store/sqlite/watch.h"
#include "store/token.h"

#include <pthread.h>

/* Wrong PINs that could not be written down. The salt tells which setting of the PIN they count against. */
struct unsaved_failures {
    uint8_t salt[PIN_SALT_SIZE];
    uint8_t count;
};

/* Lock order: looking, the mutex, the file's lock, the fork gate. */
struct store {
    struct watch watch;
    pid_t owner;
    bool allows_resumption;
    struct store *next; /* guarded by the fork gate */

    pthread_mutex_t looking; /* lets one thread renew the watch's lease on a network, while others wait */

    pthread_mutex_t mutex; /* guards the rest */
    struct file file;
    struct sql sql;
    uint32_t format; /* the file's when the transaction began; its first change upgrades an older one */
    bool writing;
    const char *fault;                /* the last damage found */
    bool none_lost[STORE_MAX_TOKENS]; /* see ledger_check_none_lost */
    uint64_t lookup_complete_at;      /* see lookup_is_complete */
    struct unsaved_failures unsaved[STORE_MAX_TOKENS][STORE_ROLES];
};

enum transaction_mode {
    TRANSACTION_READ,
    TRANSACTION_WRITE,  /* begins on a read-only store too, where each change then fails */
    TRANSACTION_CREATE, /* a write that first makes the store, if there is none */
};

/* Only after success must transaction_end follow. */
MUST_CHECK CK_RV transaction_begin(struct store *store, enum transaction_mode mode);

/* Commits if rv is CKR_OK, and otherwise rolls back. Returns rv or the commit's error. */
MUST_CHECK CK_RV transaction_end(struct store *store, CK_RV rv);

/* sql_change, unless the file is too large for this process to write. */
MUST_CHECK CK_RV transaction_change(struct store *store, const char *text, struct sql_values values);

/* Logs that the store is damaged, and how. fault is a literal. Returns CKR_DEVICE_ERROR. */
CK_RV transaction_damage(struct store *store, const char *what, uint64_t number, const char *fault);

/* Whether a read's code came from transaction_damage, and not from SQLite or the disk. */
static inline bool transaction_found_damage(const struct store *store, CK_RV rv)
{
    return rv == CKR_DEVICE_ERROR && !store->sql.failed;
}

#endif
