/* The vendor interface's functions for looking after a token. include/gpuhsm.h describes them. */
#ifndef PKCS11_ADMINISTRATION_H
#define PKCS11_ADMINISTRATION_H

#include "common/cryptoki.h"
#include "include/gpuhsm.h"

CK_RV vendor_create_objects(CK_SESSION_HANDLE session, const struct gpuhsm_template *templates,
                            CK_ULONG count, CK_OBJECT_HANDLE *made);
CK_RV vendor_write_backup(CK_SESSION_HANDLE session, struct gpuhsm_backup *backup);
CK_RV vendor_check_backup(struct gpuhsm_backup *backup);
CK_RV vendor_restore_backup(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                            const struct gpuhsm_backup *backup);
CK_RV vendor_check(CK_SLOT_ID slot, CK_FLAGS flags, struct gpuhsm_check *check);

#endif
