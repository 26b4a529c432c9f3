/* The vendor functions that take more than one plain call to the daemon.
 * Their structures have been checked. */
#ifndef PKCS11_FORWARDING_H
#define PKCS11_FORWARDING_H

#include "token/operation/batch.h"

/* status is NULL if it is missing or too small. */
MUST_CHECK CK_RV forward_get_status(CK_FLAGS flags, struct gpuhsm_status *status);

MUST_CHECK CK_RV forward_batch(const char *name, enum function function, CK_SESSION_HANDLE session,
                               struct batch_requests requests, CK_FLAGS flags);

/* A backup travels as its contents. The daemon never holds a client's file, which could stall it. */
MUST_CHECK CK_RV forward_write_backup(CK_SESSION_HANDLE session, struct gpuhsm_backup *backup);
MUST_CHECK CK_RV forward_check_backup(struct gpuhsm_backup *backup);
MUST_CHECK CK_RV forward_replace_token(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                                       const struct gpuhsm_backup *backup, uint64_t drop_keys);
MUST_CHECK CK_RV forward_preview_restore(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                                         const struct gpuhsm_backup *backup, struct gpuhsm_losses *losses);
MUST_CHECK CK_RV forward_check(CK_SLOT_ID slot, CK_FLAGS flags, struct gpuhsm_check *check);

#endif
