/* The module's side of include/gpuhsm.h. */
#ifndef PKCS11_VENDOR_H
#define PKCS11_VENDOR_H

#include "common/cryptoki.h"
#include "include/gpuhsm.h"

/* For the list of interfaces, whose members are not const. */
extern char vendor_name[];
extern struct gpuhsm_functions vendor_functions;

#endif
