/*
 * Makes a token from the objects of another, with the attributes that otherwise only the token or its SO
 * sets. It never adds to a token that exists, so what it is told says nothing about any key there.
 */
#ifndef TOKEN_MIGRATION_H
#define TOKEN_MIGRATION_H

#include "token/application.h"

struct gpuhsm_migration;

/* include/gpuhsm.h has the contract. */
MUST_CHECK CK_RV migration_run(struct application *application, CK_SLOT_ID id,
                               const struct gpuhsm_migration *source);

#endif
