/* Who may make a backup, and what it takes to restore one (docs/reference/backup.md). */
#ifndef TOKEN_BACKUP_H
#define TOKEN_BACKUP_H

#include "store/backup/backup.h"
#include "token/session.h"

MUST_CHECK CK_RV backup_write(struct session *session, const struct store_backup_file *file,
                              struct store_backup_summary *summary);

MUST_CHECK CK_RV backup_check(const struct application *application, const struct store_backup_file *file,
                              struct store_backup_summary *summary);

/* As store_backup_restore, into the slot with this id. */
MUST_CHECK CK_RV backup_restore(struct application *application, CK_SLOT_ID id,
                                const struct store_backup_file *file, struct store_restore_target target,
                                struct store_losses *preview);

#endif
