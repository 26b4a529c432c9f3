/* The module under measurement, and a token in it that takes session keys. Failures are reported here. */
#ifndef TOOLS_BENCH_SUBJECT_H
#define TOOLS_BENCH_SUBJECT_H

#include "tools/bench/keys.h"
#include "tools/token/target.h"

enum { SUBJECT_MAX_IMPORTERS = 256 };

/* Start from { 0 }. Whatever subject_open returns, subject_close follows. */
struct subject {
    struct module module;
    bool initialised;
    struct target target;
    char name[RESULT_TEXT_SIZE];
    char scratch[CONFIG_PATH_SIZE];                     /* the store to remove, if any */
    const CK_FUNCTION_LIST_3_2 *p11_3_2;                /* NULL if the module is older */
    CK_SESSION_HANDLE importers[SUBJECT_MAX_IMPORTERS]; /* they own the keys; 0 if not open */
};

/* Without a path, this is gpuhsm with a token in a scratch store. */
MUST_CHECK bool subject_open(struct subject *subject, const char *path, const char *token,
                             const char *pin_file);
void subject_close(struct subject *subject);

MUST_CHECK bool subject_offers(const struct subject *subject, enum interface interface);

/* All zeros for a module that has no vendor interface. */
void subject_status(const struct subject *subject, CK_FLAGS flags, struct gpuhsm_status *status);

MUST_CHECK bool subject_add_keys(struct subject *subject, struct key *keys, size_t count, bool with_public);
void subject_drop_keys(struct subject *subject);

#endif
