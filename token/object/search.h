/* Searches. The candidates are fixed at the start; stored ones are read as the results are asked for. */
#ifndef TOKEN_OBJECT_SEARCH_H
#define TOKEN_OBJECT_SEARCH_H

#include "token/object/template.h"
#include "token/session.h"

MUST_CHECK CK_RV search_begin(struct session *session, struct template template);
MUST_CHECK CK_RV search_next(struct session *session, CK_OBJECT_HANDLE *found, size_t room, CK_ULONG *length);
MUST_CHECK CK_RV search_end(struct session *session);

/*
 * The handle of the token object with this CKA_UNIQUE_ID, or 0. If it no longer has the id last_id in the
 * store, as after a restore, all objects are read.
 */
MUST_CHECK CK_RV search_unique(struct slot *slot, uint64_t last_id, const uint8_t *unique_id,
                               CK_OBJECT_HANDLE *found);

/* NULL is ignored. */
void search_free(struct search *search);

#endif
