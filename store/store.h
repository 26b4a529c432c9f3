/*
 * The encrypted store: tokens and their PINs (store/token.h), and objects (store/object.h).
 * docs/internals/store.md gives the format. Everything here needs crypto_context_open().
 *
 * Any number of threads may share a store, and any number of stores and processes a directory. A store holds
 * no login state, so one serves many applications. Each call is one transaction, is durable when it returns,
 * and on failure has logged why, changed nothing and left its outputs empty. Any call can return:
 *
 *   CKR_HOST_MEMORY
 *   CKR_DEVICE_MEMORY          the disk is full, or a limit of the store is reached
 *   CKR_TOKEN_WRITE_PROTECTED  a write to a read-only store
 *   CKR_TOKEN_NOT_RECOGNIZED   the store has a newer format
 *   CKR_DEVICE_ERROR           damage, an unreadable store, failed I/O, or a store that stayed busy for 30 s
 *
 * fork() waits until no thread is inside SQLite on our behalf, so a pthread_atfork prepare handler must not
 * wait for a lock that is held around calls to the store. The child opens a new store; of the parent's it may
 * only call store_close, or nothing.
 */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include "common/cryptoki.h"

#include <stdint.h>

struct store;

/* Touches no file: a store that does not exist reads as empty, and the first write makes it. */
MUST_CHECK CK_RV store_open(const char *directory, struct store **store);

/* No other call may be running. NULL is ignored. */
void store_close(struct store *store);

/*
 * The change detector of the signing path: no SQL, no lock, and under load rarely a system call. Never 0.
 * On a network file system it runs an empty transaction every 50 ms.
 * The result grows whenever a write to the store has returned, in any process, and sometimes without one.
 * Take it BEFORE reading what you cache, and keep it with the copy. While it stays equal the copy is current;
 * when it differs, take it again and ask store_object_revision or store_token_read.
 */
uint64_t store_generation(struct store *store);

/* Makes that result grow in this process, so that all who keep a copy look again. */
void store_invalidate(struct store *store);

#endif
