#include "pkcs11/forwarding.h"

#include "pkcs11/call.h"
#include "remote/backup_file.h"
#include "remote/wire/batch.h"

#include <string.h>

CK_RV forward_get_status(CK_FLAGS flags, struct gpuhsm_status *status)
{
    struct gpuhsm_status whole = { .size = status ? wire_at_most(status->size, sizeof whole) : 0 };
    CK_RV rv = call_forward(WIRE_get_status, flags, status ? &whole : NULL);
    if (rv == CKR_OK && status)
        memcpy(status, &whole, whole.size);
    return rv;
}

CK_RV forward_batch(const char *name, enum function function, CK_SESSION_HANDLE session,
                    struct batch_requests requests, CK_FLAGS flags)
{
    struct wire_batch batch = { .function = function, .requests = requests };
    if (!is_array(requests.first, requests.count) || batch_check(requests) != CKR_OK)
        return call_check_session(name, session, false);
    CK_RV rv = call_forward(WIRE_batch, session, flags, &batch);
    if (batch.requests.count == 0 || batch.requests.count == requests.count)
        return rv;
    for (size_t i = 0; i < batch.requests.count; i++) /* the parts before have run */
        batch_request_at(&batch.requests, i)->status = rv;
    return GPUHSM_REQUEST_FAILED;
}

CK_RV forward_write_backup(CK_SESSION_HANDLE session, struct gpuhsm_backup *backup)
{
    struct buffer present = { 0 }, written = { 0 };
    CK_RV rv = backup_file_read(backup->descriptor, &present);
    if (rv == CKR_OK) /* one byte shows that the file is not empty */
        rv = call_forward(WIRE_write_backup, session, present.data, wire_at_most(present.size, 1),
                          backup->passphrase, backup->passphrase_size, backup, &written);
    if (rv == CKR_OK)
        rv = written.failed ? CKR_HOST_MEMORY
                            : backup_file_write(backup->descriptor, written.data, written.size);
    buffer_clear(&present);
    buffer_clear(&written);
    return rv;
}

CK_RV forward_check_backup(struct gpuhsm_backup *backup)
{
    struct buffer file = { 0 };
    CK_RV rv = backup_file_read(backup->descriptor, &file);
    if (rv == CKR_OK)
        rv = call_forward(WIRE_check_backup, file.data, (CK_ULONG)file.size, backup->passphrase,
                          backup->passphrase_size, backup);
    buffer_clear(&file);
    return rv;
}

CK_RV forward_replace_token(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                            const struct gpuhsm_backup *backup, uint64_t drop_keys)
{
    struct buffer file = { 0 };
    CK_RV rv = backup_file_read(backup->descriptor, &file);
    if (rv == CKR_OK)
        rv = call_forward(WIRE_restore_backup, slot, so_pin, so_pin_size, file.data, (CK_ULONG)file.size,
                          backup->passphrase, backup->passphrase_size, backup->label,
                          (CK_ULONG)sizeof backup->label, (CK_ULONG)drop_keys);
    buffer_clear(&file);
    return rv;
}

CK_RV forward_preview_restore(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                              const struct gpuhsm_backup *backup, struct gpuhsm_losses *losses)
{
    struct buffer file = { 0 };
    CK_RV rv = backup_file_read(backup->descriptor, &file);
    if (rv == CKR_OK)
        rv = call_forward(WIRE_preview_restore, slot, so_pin, so_pin_size, file.data, (CK_ULONG)file.size,
                          backup->passphrase, backup->passphrase_size, losses->report, losses->report_size,
                          losses);
    buffer_clear(&file);
    return rv;
}

CK_RV forward_check(CK_SLOT_ID slot, CK_FLAGS flags, struct gpuhsm_check *check)
{
    struct gpuhsm_check whole = { .size = check->size,
                                  .report = check->report,
                                  .report_size = check->report_size };
    CK_RV rv = call_forward(WIRE_check, slot, flags, check->report, check->report_size, &whole);
    memcpy(check, &whole, wire_at_most(check->size, sizeof whole));
    return rv;
}
