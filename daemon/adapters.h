/* The daemon's side of WIRE_ADAPTED_CALLS: from their form on the wire to the module's. */
#ifndef DAEMON_ADAPTERS_H
#define DAEMON_ADAPTERS_H

#include "daemon/client.h"
#include "remote/wire/batch.h"

struct adapter_context {
    struct client *client;
    struct arena *arena; /* lasts until the reply is written */
};

#define ADAPTER(name, ...) CK_RV adapt_##name(const struct adapter_context *context, __VA_ARGS__)

ADAPTER(async_complete, CK_SESSION_HANDLE session, const char *name, CK_BYTE *output, CK_ULONG *output_size);
ADAPTER(batch, CK_SESSION_HANDLE session, CK_FLAGS flags, const struct wire_batch *batch);
ADAPTER(create_objects, CK_SESSION_HANDLE session, const struct gpuhsm_template *templates, CK_ULONG count,
        CK_OBJECT_HANDLE *made, CK_ULONG *room);
ADAPTER(write_backup, CK_SESSION_HANDLE session, const CK_BYTE *present, CK_ULONG present_size,
        const CK_UTF8CHAR *passphrase, CK_ULONG passphrase_size, struct gpuhsm_backup *backup,
        struct buffer *written);
ADAPTER(check_backup, const CK_BYTE *file, CK_ULONG file_size, const CK_UTF8CHAR *passphrase,
        CK_ULONG passphrase_size, struct gpuhsm_backup *backup);
ADAPTER(restore_backup, CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size, const CK_BYTE *file,
        CK_ULONG file_size, const CK_UTF8CHAR *passphrase, CK_ULONG passphrase_size, const CK_UTF8CHAR *label,
        CK_ULONG label_size);
ADAPTER(check, CK_SLOT_ID slot, CK_FLAGS flags, char *report, CK_ULONG report_size,
        struct gpuhsm_check *check);
ADAPTER(get_status, CK_FLAGS flags, struct gpuhsm_status *status);
ADAPTER(get_daemon_status, struct gpuhsm_daemon_status *status);

#endif
