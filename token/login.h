/* Initialising a token, logging in and out, and changing PINs. */
#ifndef TOKEN_LOGIN_H
#define TOKEN_LOGIN_H

#include "token/bytes.h"
#include "token/session.h"

MUST_CHECK CK_RV login_check_new_pin(struct bytes pin);

MUST_CHECK CK_RV login_init_token(struct application *application, CK_SLOT_ID id, struct bytes pin,
                                  const uint8_t label[STORE_LABEL_SIZE]);
MUST_CHECK CK_RV login_init_pin(struct session *session, struct bytes pin);
MUST_CHECK CK_RV login_change_pin(struct session *session, struct bytes old_pin, struct bytes new_pin);
MUST_CHECK CK_RV login_unlock(struct application *application, CK_SLOT_ID id, CK_USER_TYPE user,
                              struct bytes pin);
MUST_CHECK CK_RV login_begin(struct session *session, CK_USER_TYPE user, struct bytes pin);
MUST_CHECK CK_RV login_end(struct session *session);

/* Logs the user in with the key from a resumption secret (store/resumption.h). */
MUST_CHECK CK_RV login_resume(struct session *session, const struct store_token_id *token,
                              struct store_key *key);

/* What the application gets for the code of a call to the store that tried a PIN. */
MUST_CHECK CK_RV login_answer(struct application *application, CK_RV rv);

#endif
