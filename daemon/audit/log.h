/*
 * The audit log's file. A thread of its own writes whatever lines are waiting, and syncs them together. No
 * function here waits for longer than the timeout, and none waits at all once a write has taken that long.
 */
#ifndef DAEMON_AUDIT_LOG_H
#define DAEMON_AUDIT_LOG_H

#include "daemon/audit/line.h"

struct audit_log;

/* NULL on failure, with the problem. */
struct audit_log *audit_log_open(const struct config *config, char problem[CONFIG_PROBLEM_SIZE]);

/* Later lines go to the file that these settings name. On failure nothing changes. */
bool audit_log_reopen(struct audit_log *log, const struct config *config, char problem[CONFIG_PROBLEM_SIZE]);

/* Writes what is waiting first. NULL is ignored. */
void audit_log_close(struct audit_log *log);

/* Takes over the line, and never waits. Returns a mark, which is above 0 and never falls. */
uint64_t audit_log_add(struct audit_log *log, json_t *line);

/* For those who add lines in bulk, so that none is dropped merely because the disk is slower than they. */
void audit_log_wait_for_room(struct audit_log *log);

/* Waits for all lines so far. False if any line, of anyone's, has been lost since the mark was given. */
bool audit_log_confirm(struct audit_log *log, uint64_t mark);

uint64_t audit_log_count_lost(struct audit_log *log);

#endif
