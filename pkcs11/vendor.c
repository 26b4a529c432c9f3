#include "pkcs11/vendor.h"

#include "common/log.h"
#include "crypto/openssl/bignum_secret.h"
#include "pkcs11/call.h"
#include "pkcs11/forwarding.h"
#include "queue/queue.h"
#include "token/backend.h"
#include "token/backup.h"
#include "token/limits.h"
#include "token/login.h"
#include "token/migration.h"
#include "token/object/manage.h"
#include "token/object/registry.h"
#include "token/operation/batch.h"
#include "token/slot.h"

#include <stdio.h>
#include <string.h>

/* ---- Status */

/* The structure as first released. It stays the least that a caller may pass when members are added. */
enum {
    FIRST_STATUS_SIZE = offsetof(struct gpuhsm_status, store) + sizeof(((struct gpuhsm_status *)0)->store)
};

_Static_assert(GPUHSM_SIZE_BUCKETS == QUEUE_FLIGHT_BUCKETS, "the public buckets are the queue's");

void vendor_fill_status(const struct backend *backend, bool start_gpu, struct gpuhsm_status *out)
{
    struct queue_status queue;

    queue_get_status(backend->queue, start_gpu, &queue);

    struct gpuhsm_status status = {
        .size = out->size < sizeof(status) ? out->size : sizeof(status),
        .cpu_operations = queue.cpu_operations,
        .gpu_operations = queue.gpu_operations,
        .gpu_batches = queue.gpu_batches,
        .gpu_faults = queue.gpu_faults,
        .wide_operations = queue.wide_operations,
        .latency_operations = queue.latency_operations,
        .cpu_public_operations = queue.cpu_public_operations,
        .gpu_public_operations = queue.gpu_public_operations,
        .gpus_running = queue.gpus_running,
        .gpus_failed = queue.gpus_failed,
        .keys_exposed = bignum_secret_exposed(),
    };
    memcpy(status.gpu_batch_sizes, queue.flights_by_size, sizeof(status.gpu_batch_sizes));
    snprintf(status.engine, sizeof(status.engine), "%s", queue.engine != NULL ? queue.engine : "");
    snprintf(status.device, sizeof(status.device), "%s", queue.device);
    snprintf(status.problem, sizeof(status.problem), "%s", queue.problem);
    snprintf(status.store, sizeof(status.store), "%s", backend->config.store);
    memcpy(out, &status, status.size);
}

static CK_RV get_status(CK_FLAGS flags, struct gpuhsm_status *status)
{
    if (call_is_remote())
        return forward_get_status(flags, status && status->size >= FIRST_STATUS_SIZE ? status : NULL);
    struct call call;
    CK_RV rv = call_begin(&call, status != NULL);

    if (rv != CKR_OK || status == NULL)
        return call_end(&call, rv);
    if (flags & ~GPUHSM_START_GPU)
        rv = fail(CKR_ARGUMENTS_BAD, "get_status: unknown flags %#lx", flags);
    else if (status->size < FIRST_STATUS_SIZE)
        rv = fail(CKR_ARGUMENTS_BAD, "get_status: set the structure's size first");
    else
        vendor_fill_status(call.application->backend, flags & GPUHSM_START_GPU, status);
    return call_end(&call, rv);
}

/* The structure as first released ends with `latency`. */
static CK_RV get_daemon_status(struct gpuhsm_daemon_status *status)
{
    CK_RV rv = call_check(__func__, status && GPUHSM_HAS(status, latency));

    if (rv != CKR_OK || status == NULL)
        return rv;
    if (!call_is_remote())
        return CKR_FUNCTION_NOT_SUPPORTED;
    struct gpuhsm_daemon_status whole = { .size =
                                              status->size < sizeof(whole) ? status->size : sizeof(whole) };
    if ((rv = call_forward(WIRE_get_daemon_status, &whole)) == CKR_OK)
        memcpy(status, &whole, whole.size);
    return rv;
}

static CK_RV count_stale_logins(CK_SLOT_ID slot, CK_ULONG *count)
{
    CK_RV rv = call_check(__func__, count != NULL);

    if (rv != CKR_OK)
        return rv;
    return call_is_remote() ? call_forward(WIRE_count_stale_logins, slot, count) : CKR_FUNCTION_NOT_SUPPORTED;
}

/* ---- Batches */

static CK_RV run_batch(const char *name, enum function function, CK_SESSION_HANDLE session,
                       struct batch_requests requests, CK_FLAGS flags)
{
    if (call_is_remote())
        return forward_batch(name, function, session, requests, flags);
    struct call call;
    CK_RV rv = call_begin_session_as(name, &call, session, is_array(requests.first, requests.count));

    if (rv == CKR_OK && flags != 0)
        rv = fail(CKR_ARGUMENTS_BAD, "%s: unknown flags %#lx", name, flags);
    if (rv == CKR_OK)
        rv = batch_run(call.session, function, requests);
    return call_end(&call, rv);
}

static CK_RV sign_batch(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, CK_ULONG count,
                        CK_ULONG size, CK_FLAGS flags)
{
    return run_batch(__func__, FUNCTION_SIGN, session, (struct batch_requests){ requests, count, size },
                     flags);
}

static CK_RV verify_batch(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, CK_ULONG count,
                          CK_ULONG size, CK_FLAGS flags)
{
    return run_batch(__func__, FUNCTION_VERIFY, session, (struct batch_requests){ requests, count, size },
                     flags);
}

static CK_RV encrypt_batch(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, CK_ULONG count,
                           CK_ULONG size, CK_FLAGS flags)
{
    return run_batch(__func__, FUNCTION_ENCRYPT, session, (struct batch_requests){ requests, count, size },
                     flags);
}

static CK_RV decrypt_batch(CK_SESSION_HANDLE session, struct gpuhsm_request *requests, CK_ULONG count,
                           CK_ULONG size, CK_FLAGS flags)
{
    return run_batch(__func__, FUNCTION_DECRYPT, session, (struct batch_requests){ requests, count, size },
                     flags);
}

/* ---- Administration */

_Static_assert(GPUHSM_MAX_CREATE == REGISTRY_MAX_DRAFTS, "the public limit is the registry's");
_Static_assert(GPUHSM_MIN_PASSPHRASE == LIMIT_PASSPHRASE_MIN, "the public limit is the token's");

static CK_RV create_objects(struct session *session, const struct gpuhsm_template *given, size_t count,
                            CK_OBJECT_HANDLE *made)
{
    struct template templates[GPUHSM_MAX_CREATE];

    if (count == 0 || count > GPUHSM_MAX_CREATE)
        return fail(CKR_ARGUMENTS_BAD, "create_objects makes 1 to %d objects", GPUHSM_MAX_CREATE);
    for (size_t i = 0; i < count; i++) {
        if (!is_array(given[i].attributes, given[i].count))
            return fail(CKR_ARGUMENTS_BAD, "create_objects: template %zu is null", i);
        templates[i] = (struct template){ given[i].attributes, given[i].count };
    }
    return manage_create(session, templates, count, made);
}

static CK_RV vendor_create_objects(CK_SESSION_HANDLE session, const struct gpuhsm_template *templates,
                                   CK_ULONG count, CK_OBJECT_HANDLE *made)
{
    if (call_is_remote())
        return call_forward(WIRE_create_objects, session, templates, count, made, &(CK_ULONG){ count });
    struct call call;
    CK_RV rv = call_begin_session(&call, session, templates && made);
    if (rv == CKR_OK && templates)
        rv = create_objects(call.session, templates, count, made);
    return call_end(&call, rv);
}

/* The structure as first released ends with `objects`. */
static bool read_request(const struct gpuhsm_backup *backup, struct store_backup_file *file)
{
    if (!backup || !GPUHSM_HAS(backup, objects) || !backup->passphrase)
        return false;
    *file = (struct store_backup_file){ backup->descriptor, backup->passphrase, backup->passphrase_size };
    return true;
}

static void describe(const struct store_backup_summary *summary, struct gpuhsm_backup *backup)
{
    memcpy(backup->label, summary->token.label, sizeof backup->label);
    memcpy(backup->serial, summary->token.serial, sizeof backup->serial);
    backup->time = summary->time;
    backup->objects = summary->objects;
}

static CK_RV vendor_write_backup(CK_SESSION_HANDLE session, struct gpuhsm_backup *backup)
{
    struct store_backup_summary summary;
    struct store_backup_file file;
    struct call call;
    bool valid = read_request(backup, &file);
    if (call_is_remote())
        return valid ? forward_write_backup(session, backup) : call_check_session(__func__, session, false);
    CK_RV rv = call_begin_session(&call, session, valid);
    if (rv == CKR_OK && valid && (rv = backup_write(call.session, &file, &summary)) == CKR_OK)
        describe(&summary, backup);
    return call_end(&call, rv);
}

static CK_RV vendor_check_backup(struct gpuhsm_backup *backup)
{
    struct store_backup_summary summary;
    struct store_backup_file file;
    struct call call;
    bool valid = read_request(backup, &file);
    if (call_is_remote())
        return valid ? forward_check_backup(backup) : call_check(__func__, false);
    CK_RV rv = call_begin(&call, valid);
    if (rv == CKR_OK && valid && (rv = backup_check(call.application, &file, &summary)) == CKR_OK)
        describe(&summary, backup);
    return call_end(&call, rv);
}

static CK_RV replace_token(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                           const struct gpuhsm_backup *backup, uint64_t drop_keys)
{
    struct store_backup_file file;
    struct call call;
    bool valid = read_request(backup, &file) && is_array(so_pin, so_pin_size);
    if (call_is_remote())
        return valid ? forward_replace_token(slot, so_pin, so_pin_size, backup, drop_keys)
                     : call_check(__func__, false);
    CK_RV rv = call_begin(&call, valid);
    if (rv == CKR_OK && valid)
        rv = backup_restore(call.application, slot, &file,
                            (struct store_restore_target){ 0, backup->label, so_pin, so_pin_size, drop_keys },
                            NULL);
    return call_end(&call, rv);
}

static CK_RV vendor_restore_backup(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                                   const struct gpuhsm_backup *backup)
{
    return replace_token(slot, so_pin, so_pin_size, backup, 0);
}

static CK_RV preview_restore(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                             const struct gpuhsm_backup *backup, struct gpuhsm_losses *out)
{
    struct store_backup_file file;
    struct call call;
    bool valid = read_request(backup, &file) && is_array(so_pin, so_pin_size) && out &&
                 GPUHSM_HAS(out, user_pin_differs) && is_array(out->report, out->report_size);
    if (call_is_remote())
        return valid ? forward_preview_restore(slot, so_pin, so_pin_size, backup, out)
                     : call_check(__func__, false);
    CK_RV rv = call_begin(&call, valid);
    if (rv != CKR_OK || !valid)
        return call_end(&call, rv);

    struct store_losses losses = { .report = { .report = out->report, .room = out->report_size } };
    if (out->report_size > 0)
        out->report[0] = '\0';
    rv = backup_restore(call.application, slot, &file,
                        (struct store_restore_target){ .so_pin = so_pin, .so_pin_size = so_pin_size },
                        &losses);
    out->keys = losses.keys;
    out->drop_keys = losses.newest_key;
    out->others = losses.others;
    out->damaged = losses.damaged;
    out->so_pin_differs = losses.pin_differs[STORE_SO];
    out->user_pin_differs = losses.pin_differs[STORE_USER];
    return call_end(&call, rv);
}

static CK_RV run_check(struct application *application, CK_SLOT_ID slot, CK_FLAGS flags,
                       struct gpuhsm_check *out)
{
    struct store_check check = { .repair = flags & GPUHSM_REPAIR,
                                 .report = out->report,
                                 .room = out->report_size };

    if (flags & ~GPUHSM_REPAIR)
        return fail(CKR_ARGUMENTS_BAD, "check: unknown flags %#lx", flags);
    if (check.room > 0)
        check.report[0] = '\0';
    CK_RV rv = slot == GPUHSM_WHOLE_STORE ? store_check_file(application->backend->store, &check)
                                          : slot_check(application, slot, &check);
    out->faults = check.faults;
    out->objects = check.objects;
    out->unopened = check.unopened;
    _Static_assert(sizeof out->saved == sizeof check.saved, "any path fits");
    if (GPUHSM_HAS(out, saved))
        memcpy(out->saved, check.saved, sizeof out->saved);
    return rv;
}

/* The structure as first released ends with `unopened`. */
static CK_RV vendor_check(CK_SLOT_ID slot, CK_FLAGS flags, struct gpuhsm_check *check)
{
    struct call call;
    bool valid = check && GPUHSM_HAS(check, unopened) && is_array(check->report, check->report_size);
    if (call_is_remote())
        return valid ? forward_check(slot, flags, check) : call_check(__func__, false);
    CK_RV rv = call_begin(&call, valid);
    if (rv == CKR_OK && valid)
        rv = run_check(call.application, slot, flags, check);
    return call_end(&call, rv);
}

/* Guesses are unlimited here, so it must never get a row in remote/wire/calls.h. */
static CK_RV vendor_unlock_pin(CK_SLOT_ID slot, CK_USER_TYPE user, const CK_UTF8CHAR *pin, CK_ULONG pin_size)
{
    struct call call;
    if (call_is_remote())
        return fail(CKR_ACTION_PROHIBITED, "a PIN is unlocked on the store itself, not through the daemon");
    CK_RV rv = call_begin(&call, is_array(pin, pin_size));
    if (rv == CKR_OK)
        rv = login_unlock(call.application, slot, user, (struct bytes){ pin, pin_size });
    return call_end(&call, rv);
}

/* Its caller vouches for each key's history, so it is for the store's owner alone. */
static CK_RV migrate_token(CK_SLOT_ID slot, const struct gpuhsm_migration *migration)
{
    struct call call;
    if (call_is_remote())
        return fail(CKR_ACTION_PROHIBITED,
                    "a token is migrated into the store itself, not through the daemon");
    CK_RV rv =
        call_begin(&call, migration && GPUHSM_HAS(migration, confirm) && migration->so_pin &&
                              migration->pin && migration->get && migration->report && migration->confirm);
    if (rv == CKR_OK)
        rv = migration_run(call.application, slot, migration);
    return call_end(&call, rv);
}

static CK_RV keep_reasons(char *reason, CK_ULONG size)
{
    if (reason && size == 0)
        return fail(CKR_ARGUMENTS_BAD, "keep_reasons: the buffer has no room for a terminator");
    log_capture(reason, size);
    log_restart_capture();
    return CKR_OK;
}

char vendor_name[] = GPUHSM_INTERFACE_NAME;

struct gpuhsm_functions vendor_functions = {
    .version = { GPUHSM_INTERFACE_MAJOR, GPUHSM_INTERFACE_MINOR },
    .size = sizeof(struct gpuhsm_functions),
    .get_status = get_status,
    .sign_batch = sign_batch,
    .verify_batch = verify_batch,
    .encrypt_batch = encrypt_batch,
    .decrypt_batch = decrypt_batch,
    .create_objects = vendor_create_objects,
    .write_backup = vendor_write_backup,
    .check_backup = vendor_check_backup,
    .restore_backup = vendor_restore_backup,
    .check = vendor_check,
    .get_daemon_status = get_daemon_status,
    .unlock_pin = vendor_unlock_pin,
    .preview_restore = preview_restore,
    .replace_token = replace_token,
    .keep_reasons = keep_reasons,
    .migrate_token = migrate_token,
    .count_stale_logins = count_stale_logins,
};
