/* The module's side of include/gpuhsm.h. */
#ifndef PKCS11_VENDOR_H
#define PKCS11_VENDOR_H

#include "common/cryptoki.h"
#include "include/gpuhsm.h"

#include <stdbool.h>

struct backend;

/* For the list of interfaces, whose members are not const. */
extern char vendor_name[];
extern struct gpuhsm_functions vendor_functions;

/* What get_status gives. The structure's size must be set. */
void vendor_fill_status(const struct backend *backend, bool start_gpu, struct gpuhsm_status *out);

#endif
