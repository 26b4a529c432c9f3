/* Keeps fork() from copying SQLite's global mutexes, or our locks on the file, into a child. */
#ifndef STORE_SQLITE_FORK_H
#define STORE_SQLITE_FORK_H

#include "store/sqlite/transaction.h"

/* A forked child closes the descriptor of each store that is registered. */
MUST_CHECK CK_RV fork_register(struct store *store);
void fork_unregister(struct store *store);

/* Bracket every use of SQLite and every change of descriptor. fork() waits for the exit. They do not nest. */
void fork_gate_enter(void);
void fork_gate_exit(void);

#endif
