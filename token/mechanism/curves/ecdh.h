/* ECDH, on the prime curves and as X25519 and X448. */
#ifndef TOKEN_MECHANISM_CURVES_ECDH_H
#define TOKEN_MECHANISM_CURVES_ECDH_H

#include "token/mechanism/table.h"

extern const struct scheme ecdh_scheme;

#endif
