/* Who may make a backup, and what it takes to restore one (docs/reference/backup.md). */
#ifndef TOKEN_BACKUP_H
#define TOKEN_BACKUP_H

#include "store/backup/backup.h"
#include "token/session.h"

MUST_CHECK CK_RV backup_write(struct session *session, const struct store_backup_file *file,
                              struct store_backup_summary *summary);

MUST_CHECK CK_RV backup_check(const struct store_backup_file *file, struct store_backup_summary *summary);

/* so_pin.data is NULL if the slot must be the blank one. */
MUST_CHECK CK_RV backup_restore(struct application *application, CK_SLOT_ID id, struct bytes so_pin,
                                const uint8_t label[STORE_LABEL_SIZE], const struct store_backup_file *file);

#endif
