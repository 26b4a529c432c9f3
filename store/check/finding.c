#include "store/check/finding.h"

#include "common/escape.h"
#include "store/check/saved_rows.h"
#include "store/sqlite/transaction.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_LINE_SIZE = 400 };

void finding_add(struct store_check *check, const char *format, ...)
{
    char text[MAX_LINE_SIZE], line[ESCAPED_SIZE(MAX_LINE_SIZE)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t size = escape_terminal(line, sizeof line, text, strlen(text));
    if (size + sizeof "\n" <= check->room - check->used)
        check->used += (size_t)snprintf(check->report + check->used, check->room - check->used, "%s\n", line);
    check->faults++;
}

CK_RV finding_of(struct store *store, CK_RV rv, const char *subject, const char *remedy,
                 struct store_check *check)
{
    if (rv != CKR_DEVICE_ERROR)
        return rv;
    if (transaction_found_damage(store, rv))
        finding_add(check, "%s %s; %s", subject, store->fault, remedy);
    else
        finding_add(check, "%s cannot be read: %s", subject, sqlite3_errstr(store->sql.failed));
    store->sql.failed = SQLITE_OK; /* so that the next step is judged by itself */
    return CKR_OK;
}

/* Once SQLite has met a malformed page, it refuses to commit even a transaction that only read. */
CK_RV finding_end(struct store *store, CK_RV rv, struct store_check *check)
{
    CK_RV ended = transaction_end(store, check->repair ? saved_rows_finish(check, rv) : CKR_CANCEL);

    return check->repair ? ended : rv;
}
