#include "daemon/invoke.h"

#include "daemon/resumption/logins.h"
#include "daemon/resumption/objects.h"
#include "pkcs11/call.h"
#include "pkcs11/vendor.h"
#include "remote/backup_file.h"
#include "remote/wire/resumption.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* ---- Adapters for WIRE_ADAPTED_CALLS, from their form on the wire to the module's */

#define ADAPTER(name, ...) static CK_RV adapt_##name(const struct adapter_context *context, __VA_ARGS__)

static CK_RV bad_arguments(const char *name)
{
    return fail(CKR_ARGUMENTS_BAD, "%s: a pointer argument is wrong", name);
}

static enum function function_of(CK_FLAGS flag)
{
    return flag == CKF_SIGN ? FUNCTION_SIGN : flag == CKF_VERIFY ? FUNCTION_VERIFY : FUNCTION_DECRYPT;
}

/* To the application, its operation began earlier, and so may have ended with its login. */
static CK_RV end_init(struct call *call, const struct wire_init *init, CK_RV rv)
{
    if (rv == CKR_KEY_HANDLE_INVALID && init->login && init->login != call->session->slot->login)
        rv = fail(CKR_USER_NOT_LOGGED_IN, "the operation cannot go on: its login has ended");
    return call_end(call, rv);
}

CK_RV invoke_init(const struct wire_call *step)
{
    struct call call;
    CK_RV rv = call_begin_session_as(step->row->name, &call, step->values[0].number, true);
    if (rv == CKR_OK)
        rv = operation_begin(call.session, function_of(step->row->operation), step->init.mechanism,
                             step->init.key);
    return end_init(&call, &step->init, rv);
}

void invoke_cancel(const struct wire_call *step)
{
    C_SessionCancel(step->values[0].number, step->row->operation);
}

ADAPTER(check_init, CK_SESSION_HANDLE session, CK_FLAGS flag, struct wire_approval *approval)
{
    struct operation operation = { .function = function_of(flag) };
    struct call call;
    CK_RV rv = call_begin_session_as("check_init", &call, session, approval != NULL);
    if (rv == CKR_OK)
        rv = operation_set_up(call.session, &operation, context->init->mechanism, context->init->key);
    if (rv == CKR_OK && approval) {
        bool defers = operation.function != FUNCTION_VERIFY && operation.mechanism->scheme->padding;
        *approval = (struct wire_approval){ .login = operation.grant.needs_login ? operation.grant.login : 0,
                                            .needs_pin = operation.grant.needs_pin,
                                            .room = defers ? operation.max_output : 0 };
    }
    operation_reset(&operation);
    return end_init(&call, context->init, rv);
}

ADAPTER(batch, CK_SESSION_HANDLE session, CK_FLAGS flags, const struct wire_batch *batch)
{
    gpuhsm_batch_function *const functions[FUNCTIONS] = { [FUNCTION_SIGN] = vendor_functions.sign_batch,
                                                          [FUNCTION_VERIFY] = vendor_functions.verify_batch,
                                                          [FUNCTION_ENCRYPT] = vendor_functions.encrypt_batch,
                                                          [FUNCTION_DECRYPT] =
                                                              vendor_functions.decrypt_batch };
    const struct batch_requests *requests = &batch->requests;
    CK_RV rv =
        functions[batch->function](session, requests->first, requests->count, requests->item_size, flags);
    if (rv == CKR_OK || rv == GPUHSM_REQUEST_FAILED)
        metrics_count_batch(&context->client->server->metrics, requests);
    return rv;
}

ADAPTER(create_objects, CK_SESSION_HANDLE session, const struct gpuhsm_template *templates, CK_ULONG count,
        CK_OBJECT_HANDLE *made, CK_ULONG *room)
{
    (void)context;
    return vendor_functions.create_objects(session, templates, count, room && *room == count ? made : NULL);
}

/* Gives the module a file in memory with these contents, or none if there are none.
 * Pair with close_backup. */
static CK_RV open_backup(struct gpuhsm_backup *backup, struct bytes contents, struct bytes passphrase)
{
    *backup = (struct gpuhsm_backup){ .size = sizeof *backup,
                                      .descriptor = -1,
                                      .passphrase = passphrase.data,
                                      .passphrase_size = passphrase.size };
    if (!contents.data)
        return CKR_OK;
    if ((backup->descriptor = memfd_create("backup", MFD_CLOEXEC)) < 0)
        return fail(CKR_DEVICE_ERROR, "the daemon cannot make a file for a backup: %m");
    return backup_file_write(backup->descriptor, contents.data, contents.size);
}

static CK_RV close_backup(const struct gpuhsm_backup *backup, CK_RV rv)
{
    if (backup->descriptor >= 0)
        close(backup->descriptor);
    return rv;
}

static CK_RV read_into_arena(int descriptor, struct arena *arena, struct buffer *contents)
{
    off_t size = lseek(descriptor, 0, SEEK_END);
    /* A buffer that is large enough never moves. Of a file that is too large, the reader says so. */
    contents->capacity = size <= WIRE_MAX_DATA ? (size_t)size : 0;
    if (!(contents->data = arena_alloc(arena, contents->capacity)))
        return fail(CKR_HOST_MEMORY, "no memory for a backup of %jd bytes", (intmax_t)size);
    return backup_file_read(descriptor, contents);
}

ADAPTER(write_backup, CK_SESSION_HANDLE session, const CK_BYTE *present, CK_ULONG present_size,
        const CK_UTF8CHAR *passphrase, CK_ULONG passphrase_size, struct gpuhsm_backup *backup,
        struct buffer *written)
{
    if (!backup)
        return bad_arguments("write_backup");
    CK_RV rv = open_backup(backup, (struct bytes){ present, present_size },
                           (struct bytes){ passphrase, passphrase_size });
    if (rv == CKR_OK)
        rv = vendor_functions.write_backup(session, backup);
    if (rv == CKR_OK)
        rv = read_into_arena(backup->descriptor, context->arena, written);
    return close_backup(backup, rv);
}

ADAPTER(check_backup, const CK_BYTE *file, CK_ULONG file_size, const CK_UTF8CHAR *passphrase,
        CK_ULONG passphrase_size, struct gpuhsm_backup *backup)
{
    (void)context;
    if (!backup)
        return bad_arguments("check_backup");
    CK_RV rv =
        open_backup(backup, (struct bytes){ file, file_size }, (struct bytes){ passphrase, passphrase_size });
    return close_backup(backup, rv == CKR_OK ? vendor_functions.check_backup(backup) : rv);
}

ADAPTER(restore_backup, CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size, const CK_BYTE *file,
        CK_ULONG file_size, const CK_UTF8CHAR *passphrase, CK_ULONG passphrase_size, const CK_UTF8CHAR *label,
        CK_ULONG label_size, CK_ULONG drop_keys)
{
    (void)context;
    struct gpuhsm_backup backup;
    if (!label || label_size != sizeof backup.label)
        return bad_arguments("restore_backup");
    CK_RV rv = open_backup(&backup, (struct bytes){ file, file_size },
                           (struct bytes){ passphrase, passphrase_size });
    memcpy(backup.label, label, sizeof backup.label);
    if (rv == CKR_OK)
        rv = vendor_functions.replace_token(slot, so_pin, so_pin_size, &backup, drop_keys);
    return close_backup(&backup, rv);
}

ADAPTER(preview_restore, CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
        const CK_BYTE *file, CK_ULONG file_size, const CK_UTF8CHAR *passphrase, CK_ULONG passphrase_size,
        char *report, CK_ULONG report_size, struct gpuhsm_losses *losses)
{
    (void)context;
    struct gpuhsm_backup backup;
    if (!losses)
        return bad_arguments("preview_restore");
    *losses = (struct gpuhsm_losses){ .size = sizeof *losses, .report = report, .report_size = report_size };
    CK_RV rv = open_backup(&backup, (struct bytes){ file, file_size },
                           (struct bytes){ passphrase, passphrase_size });
    if (rv == CKR_OK)
        rv = vendor_functions.preview_restore(slot, so_pin, so_pin_size, &backup, losses);
    return close_backup(&backup, rv);
}

ADAPTER(check, CK_SLOT_ID slot, CK_FLAGS flags, char *report, CK_ULONG report_size,
        struct gpuhsm_check *check)
{
    const struct client *client = context->client;
    if (!check)
        return bad_arguments("check");
    if (slot == GPUHSM_WHOLE_STORE && !access_is_owner(&client->server->access, &client->peer))
        return fail(CKR_ACTION_PROHIBITED, "only the daemon's own user and root may check the whole store");
    *check = (struct gpuhsm_check){ .size = sizeof *check, .report = report, .report_size = report_size };
    return vendor_functions.check(slot, flags, check);
}

ADAPTER(get_status, CK_FLAGS flags, struct gpuhsm_status *status)
{
    (void)context;
    if (status)
        status->size = sizeof *status;
    return vendor_functions.get_status(flags, status);
}

ADAPTER(get_daemon_status, struct gpuhsm_daemon_status *status)
{
    if (!status)
        return bad_arguments("get_daemon_status");
    metrics_read(context->client->server, status);
    return CKR_OK;
}

ADAPTER(open_session, CK_SLOT_ID slot, CK_FLAGS flags, const CK_BYTE *identity, CK_ULONG identity_size,
        CK_BYTE *opened, CK_ULONG *room)
{
    if (!opened || !room)
        return bad_arguments("open_session");
    return resumption_open_session(context->client, slot, flags, (struct bytes){ identity, identity_size },
                                   (struct output){ opened, room });
}

ADAPTER(keep_login, CK_SESSION_HANDLE session, CK_BYTE *kept, CK_ULONG *room)
{
    struct call call;
    CK_RV rv = call_begin_session_as("keep_login", &call, session, room != NULL);
    if (rv == CKR_OK)
        rv = resumption_keep_login(context->client, call.session, (struct output){ kept, room });
    return call_end(&call, rv);
}

ADAPTER(resume_login, CK_SLOT_ID slot, CK_FLAGS flags, const CK_BYTE *identity, CK_ULONG identity_size,
        const CK_BYTE *credential, CK_ULONG credential_size, CK_BYTE *opened, CK_ULONG *room)
{
    if (!opened || !room || *room < WIRE_OPENED_SIZE)
        return bad_arguments("resume_login");
    return resumption_log_in(context->client, slot, flags, (struct bytes){ identity, identity_size },
                             (struct bytes){ credential, credential_size }, (struct output){ opened, room });
}

ADAPTER(find_object, CK_SESSION_HANDLE session, const CK_BYTE *name, CK_ULONG name_size,
        CK_OBJECT_HANDLE *found)
{
    (void)context;
    struct call call;
    CK_RV rv = call_begin_session_as("find_object", &call, session, true);
    if (rv == CKR_OK)
        rv = resumption_find_object(call.session, (struct bytes){ name, name_size }, found);
    return call_end(&call, rv);
}

ADAPTER(count_stale_logins, CK_SLOT_ID slot, CK_ULONG *count)
{
    return resumption_count_stale(context->client, slot, count);
}

/* ---- The call. The compiler checks each row of the table against its function's prototype here. */

#define PASS(kind, index) PASS_##kind(call->values[index])

#define PASS_NUMBER(value) (value).number
#define PASS_BOOLEAN(value) (CK_BBOOL)(value).number
#define PASS_CALLBACK(value) NULL, NULL
#define PASS_HANDLE(value) (value).length
#define PASS_DATA(value) (value).data
#define PASS_BYTES(value) (value).data, (value).number
#define PASS_OUTPUT(value) (value).data, (value).length
#define PASS_FOUND(value) (value).data, (value).number, (value).length

#define PASS_SESSION PASS_NUMBER
#define PASS_OBJECT PASS_NUMBER
#define PASS_NEW_OBJECT PASS_HANDLE
#define PASS_NEW_OBJECTS PASS_OUTPUT
#define PASS_LIST PASS_OUTPUT
#define PASS_PIN PASS_BYTES
#define PASS_FILL PASS_BYTES
#define PASS_TEMPLATE PASS_BYTES
#define PASS_TEMPLATES PASS_BYTES
#define PASS_QUERY PASS_BYTES
#define PASS_LABEL PASS_DATA
#define PASS_APPROVAL PASS_DATA
#define PASS_FILE PASS_DATA
#define PASS_MECHANISM PASS_DATA
#define PASS_BATCH PASS_DATA
#define PASS_SLOT_INFO PASS_DATA
#define PASS_TOKEN_INFO PASS_DATA
#define PASS_MECHANISM_INFO PASS_DATA
#define PASS_SESSION_INFO PASS_DATA
#define PASS_BACKUP PASS_DATA
#define PASS_LOSSES PASS_DATA
#define PASS_CHECK PASS_DATA
#define PASS_STATUS PASS_DATA
#define PASS_DAEMON_STATUS PASS_DATA

#define STANDARD(id, name, traits, operation, ...)                                                           \
    case id:                                                                                                 \
        return name(WIRE_EACH(PASS, __VA_ARGS__));
#define ADAPTED(id, name, traits, operation, ...)                                                            \
    case id:                                                                                                 \
        return adapt_##name(context, WIRE_EACH(PASS, __VA_ARGS__));

CK_RV invoke(const struct adapter_context *context, const struct wire_call *call)
{
    switch (call->id) {
        WIRE_STANDARD_CALLS(STANDARD)
        WIRE_ADAPTED_CALLS(ADAPTED)
    default:
        return CKR_FUNCTION_NOT_SUPPORTED;
    }
}
