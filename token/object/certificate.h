/* X.509 certificate objects. The token keeps their DER and does not parse it. */
#ifndef TOKEN_OBJECT_CERTIFICATE_H
#define TOKEN_OBJECT_CERTIFICATE_H

#include "store/attrs.h"

MUST_CHECK CK_RV certificate_complete(struct attrs *attrs);

#endif
