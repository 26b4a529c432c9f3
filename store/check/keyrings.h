/* Inside the store: the checks of a token's two copies of its keyring, and of its commitment to them. */
#ifndef STORE_CHECK_KEYRINGS_H
#define STORE_CHECK_KEYRINGS_H

#include "store/check/check.h"

/* Sets the token's commitment from the readable copies, if they agree. *changed says if it differs. */
MUST_CHECK CK_RV keyrings_take_commitment(struct store *store, struct store_token *token, bool *changed);

/* Reports each copy that is damaged or is not the token's present one. A repair writes it again. */
MUST_CHECK CK_RV keyrings_check(const struct store_access *access, const struct store_token *token,
                                struct store_check *check);

#endif
