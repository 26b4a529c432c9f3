/* The check of the store, under an application's login. */
#ifndef TOKEN_CHECK_H
#define TOKEN_CHECK_H

#include "store/check/check.h"
#include "token/application.h"

/* Opens sealed objects if either role is logged in to the slot, as a repair requires. */
MUST_CHECK CK_RV check_slot(struct application *application, CK_SLOT_ID id, struct store_check *check);

#endif
