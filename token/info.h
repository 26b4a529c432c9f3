/* What the module tells about itself, its slots, their tokens and its mechanisms. */
#ifndef TOKEN_INFO_H
#define TOKEN_INFO_H

#include "token/application.h"
#include "token/bytes.h"

void info_get_library(CK_VERSION cryptoki, CK_INFO *info);
MUST_CHECK CK_RV info_list_slots(struct application *application, struct output ids);
MUST_CHECK CK_RV info_get_slot(struct application *application, CK_SLOT_ID id, CK_SLOT_INFO *info);
MUST_CHECK CK_RV info_get_token(struct application *application, CK_SLOT_ID id, CK_TOKEN_INFO *info);
MUST_CHECK CK_RV info_list_mechanisms(struct application *application, CK_SLOT_ID id, struct output types);
MUST_CHECK CK_RV info_get_mechanism(struct application *application, CK_SLOT_ID id, CK_MECHANISM_TYPE type,
                                    CK_MECHANISM_INFO *info);

#endif
