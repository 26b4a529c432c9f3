#include "pkcs11/administration.h"

#include "common/log.h"
#include "pkcs11/call.h"
#include "pkcs11/forwarding.h"
#include "token/backend.h"
#include "token/backup.h"
#include "token/limits.h"
#include "token/object/manage.h"
#include "token/object/registry.h"
#include "token/slot.h"

#include <string.h>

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

CK_RV vendor_create_objects(CK_SESSION_HANDLE session, const struct gpuhsm_template *templates,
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

CK_RV vendor_write_backup(CK_SESSION_HANDLE session, struct gpuhsm_backup *backup)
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

CK_RV vendor_check_backup(struct gpuhsm_backup *backup)
{
    struct store_backup_summary summary;
    struct store_backup_file file;
    struct call call;
    bool valid = read_request(backup, &file);
    if (call_is_remote())
        return valid ? forward_check_backup(backup) : call_check(__func__, false);
    CK_RV rv = call_begin(&call, valid);
    if (rv == CKR_OK && valid && (rv = backup_check(&file, &summary)) == CKR_OK)
        describe(&summary, backup);
    return call_end(&call, rv);
}

CK_RV vendor_restore_backup(CK_SLOT_ID slot, const CK_UTF8CHAR *so_pin, CK_ULONG so_pin_size,
                            const struct gpuhsm_backup *backup)
{
    struct store_backup_file file;
    struct call call;
    bool valid = read_request(backup, &file) && is_array(so_pin, so_pin_size);
    if (call_is_remote())
        return valid ? forward_restore_backup(slot, so_pin, so_pin_size, backup)
                     : call_check(__func__, false);
    CK_RV rv = call_begin(&call, valid);
    if (rv == CKR_OK && valid)
        rv = backup_restore(call.application, slot, (struct bytes){ so_pin, so_pin_size }, backup->label,
                            &file);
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
    return rv;
}

/* The structure as first released ends with `unopened`. */
CK_RV vendor_check(CK_SLOT_ID slot, CK_FLAGS flags, struct gpuhsm_check *check)
{
    struct call call;
    bool valid = check && GPUHSM_HAS(check, unopened) && is_array(check->report, check->report_size);
    if (call_is_remote())
        return valid ? call_forward(WIRE_check, slot, flags, check->report, check->report_size, check)
                     : call_check(__func__, false);
    CK_RV rv = call_begin(&call, valid);
    if (rv == CKR_OK && valid)
        rv = run_check(call.application, slot, flags, check);
    return call_end(&call, rv);
}
