#include "token/backup.h"

#include "common/log.h"
#include "token/limits.h"
#include "token/login.h"

static CK_RV check_passphrase(const struct store_backup_file *file, size_t least)
{
    if (file->passphrase_size < least || file->passphrase_size > LIMIT_PASSPHRASE_MAX)
        return fail(CKR_PIN_LEN_RANGE, "a passphrase has %d to %d bytes", LIMIT_PASSPHRASE_MIN,
                    LIMIT_PASSPHRASE_MAX);
    return CKR_OK;
}

/* A backup gives every secret to whoever chose its passphrase, and the attributes bind the user. */
CK_RV backup_write(struct session *session, const struct store_backup_file *file,
                   struct store_backup_summary *summary)
{
    struct view view;
    CK_RV rv = view_begin(session->slot, &view);
    if (rv == CKR_OK && role_of(view.login) != ROLE_SO)
        rv = fail(CKR_USER_NOT_LOGGED_IN, "only the SO can make a backup");
    if (rv == CKR_OK)
        rv = check_passphrase(file, LIMIT_PASSPHRASE_MIN);
    if (rv == CKR_OK)
        rv = store_backup_write(&view.access, file, summary);
    view_end(&view);
    return rv;
}

CK_RV backup_check(const struct application *application, const struct store_backup_file *file,
                   struct store_backup_summary *summary)
{
    const struct application_limits *limits = &application->limits;
    if (limits->permission && limits->permission(limits->context, NULL) != PERMIT_ALL)
        return fail(CKR_ACTION_PROHIBITED, "the daemon's settings let this user restore no token");
    CK_RV rv = check_passphrase(file, 0);
    return rv == CKR_OK ? store_backup_check(file, summary) : rv;
}

CK_RV backup_restore(struct application *application, CK_SLOT_ID id, const struct store_backup_file *file,
                     struct store_restore_target target, struct store_losses *preview)
{
    struct slot *slot = NULL;
    CK_RV rv;
    if ((rv = slot_get(application, id, &slot)) != CKR_OK || (rv = check_passphrase(file, 0)) != CKR_OK)
        return rv;
    if (slot->sessions > 0 && !preview)
        return fail(CKR_SESSION_EXISTS, "close the sessions on slot %lu before restoring into it", id);
    if (target.so_pin_size > LIMIT_PIN_MAX)
        return fail(CKR_PIN_INCORRECT, "no PIN has more than %d bytes", LIMIT_PIN_MAX);

    target.slot = (uint32_t)id;
    rv = store_backup_restore(slot->store, file, &target, preview);
    if (slot_refresh(slot) != CKR_OK)
        log_info("slot %lu will be read again at its next use", id);
    return login_answer(application, rv);
}
