#include "tools/bench/result.h"

#include "common/buffer.h"
#include "common/text.h"
#include "tools/io/output.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

const char *const operation_names[] = { "sign", "verify", "decrypt", "encrypt", NULL };
const char *const interface_names[] = { "blocking", "batch", "async", "libcrypto", NULL };

enum { MAX_FILE_SIZE = 8 << 20 };

/* The members of a result in JSON, for writing and reading alike. */
static const struct member {
    const char *name;
    size_t offset;
    enum { TEXT, CHOICE, COUNT, REAL } kind;
    const char *const *choices;
} members[] = {
    { "name", offsetof(struct result, name), TEXT, NULL },
    { "interface", offsetof(struct result, setting.interface), CHOICE, interface_names },
    { "operation", offsetof(struct result, setting.operation), CHOICE, operation_names },
    { "bits", offsetof(struct result, setting.bits), COUNT, NULL },
    { "keys", offsetof(struct result, setting.keys), COUNT, NULL },
    { "threads", offsetof(struct result, setting.threads), COUNT, NULL },
    { "in_flight", offsetof(struct result, setting.in_flight), COUNT, NULL },
    { "operations", offsetof(struct result, operations), COUNT, NULL },
    { "checked", offsetof(struct result, checked), COUNT, NULL },
    { "seconds", offsetof(struct result, seconds), REAL, NULL },
    { "per_second", offsetof(struct result, per_second), REAL, NULL },
    { "p50_ms", offsetof(struct result, p50_ms), REAL, NULL },
    { "p99_ms", offsetof(struct result, p99_ms), REAL, NULL },
    { "lone_p50_ms", offsetof(struct result, lone_p50_ms), REAL, NULL },
    { "lone_p99_ms", offsetof(struct result, lone_p99_ms), REAL, NULL },
    { "cores", offsetof(struct result, cores), REAL, NULL },
    { "peak_mib", offsetof(struct result, peak_mib), REAL, NULL },
    { "engine", offsetof(struct result, engine), TEXT, NULL },
    { "device", offsetof(struct result, device), TEXT, NULL },
    { 0 },
};

static void print_json(const struct result *result, bool first)
{
    fputs(first ? "[\n" : ",\n", stdout);
    for (const struct member *member = members; member->name != NULL; member++) {
        const void *value = (const char *)result + member->offset;

        printf("%s \"%s\": ", member == members ? "  {" : ",", member->name);
        if (member->kind == TEXT)
            output_json(value, strlen(value));
        else if (member->kind == CHOICE)
            printf("\"%s\"", member->choices[*(const unsigned *)value]);
        else if (member->kind == COUNT)
            printf("%lu", *(const unsigned long *)value);
        else
            printf("%.7g", *(const double *)value);
    }
    fputs(" }", stdout);
}

static void print_row(const struct result *result, bool first, bool lone)
{
    const struct setting *setting = &result->setting;

    if (first)
        printf("Interface Work    Bits  Keys Threads In flight  A second   p50 ms   p99 ms%s Cores   MiB "
               "Checked "
               "Ran on\n",
               lone ? " Lone p50 Lone p99" : "");
    printf("%-9s %-7s %4lu %5lu %7lu %9lu %9.0f %8.3f %8.3f", interface_names[setting->interface],
           operation_names[setting->operation], setting->bits, setting->keys, setting->threads,
           setting->in_flight, result->per_second, result->p50_ms, result->p99_ms);
    if (lone && result->lone_p50_ms > 0)
        printf(" %8.3f %8.3f", result->lone_p50_ms, result->lone_p99_ms);
    else if (lone)
        printf(" %8s %8s", "-", "-");
    printf(" %5.2f %5.0f %7lu ", result->cores, result->peak_mib, result->checked);
    output_text(result->name, strlen(result->name));
    fputs(result->engine[0] != '\0' ? ": " : "", stdout);
    output_text(result->engine, strlen(result->engine));
    putchar('\n');
}

void report_add(struct report *report, const struct result *result)
{
    if (report->json)
        print_json(result, report->printed == 0);
    else
        print_row(result, report->printed == 0, report->lone);
    report->printed++;
    fflush(stdout);
}

void report_end(const struct report *report)
{
    if (report->json && report->printed > 0)
        puts("\n]");
}

static bool read_member(sqlite3_stmt *row, const struct member *member, void *value)
{
    int type = sqlite3_column_type(row, 0);
    double number = sqlite3_column_double(row, 0);
    const char *text = (const char *)sqlite3_column_text(row, 0);

    if (member->kind == COUNT || member->kind == REAL) {
        if ((type != SQLITE_INTEGER && type != SQLITE_FLOAT) || number < 0 || number > 1e15)
            return false;
        if (member->kind == COUNT)
            *(unsigned long *)value = (unsigned long)number;
        else
            *(double *)value = number;
        return true;
    }
    if (type != SQLITE_TEXT || text == NULL)
        return false;
    if (member->kind == TEXT)
        return snprintf(value, RESULT_TEXT_SIZE, "%s", text) < RESULT_TEXT_SIZE;
    for (unsigned i = 0; member->choices[i] != NULL; i++) {
        *(unsigned *)value = i;
        if (strcmp(text, member->choices[i]) == 0)
            return true;
    }
    return false;
}

/* The query gives one member of every element, so the results fill a column at a time. */
static bool read_members(const char *path, sqlite3_stmt *query, struct result *results, size_t *count)
{
    size_t end = *count;

    for (const struct member *member = members; member->name != NULL; member++) {
        int step;

        sqlite3_reset(query);
        sqlite3_bind_text(query, 2, member->name, -1, SQLITE_STATIC);
        for (end = *count; (step = sqlite3_step(query)) == SQLITE_ROW; end++) {
            if (end == RESULTS_MAX) {
                output_error("%s: there are more than %d results", path, RESULTS_MAX);
                return false;
            }
            if (!read_member(query, member, (char *)&results[end] + member->offset)) {
                output_error("%s: result %zu has no valid \"%s\"", path, end - *count + 1, member->name);
                return false;
            }
        }
        if (step != SQLITE_DONE || end == *count) {
            output_error("%s: this is not what gpuhsm bench --json prints", path);
            return false;
        }
    }
    *count = end;
    return true;
}

static bool read_text(const char *path, struct buffer *json)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    struct text *text = descriptor < 0 ? NULL : text_from_descriptor(descriptor, MAX_FILE_SIZE);
    enum text_status status = TEXT_UNREADABLE;
    struct text_line line;

    while (text != NULL && json->size <= MAX_FILE_SIZE && !json->failed &&
           (status = text_next_line(text, &line)) == TEXT_LINE) {
        buffer_put(json, line.data, line.size);
        buffer_put_u8(json, '\n');
    }
    if (status == TEXT_UNREADABLE)
        output_error("%s: %m", path);
    else if (status != TEXT_END)
        output_error("%s: this is not text of at most %d MiB", path, MAX_FILE_SIZE >> 20);
    text_free(text);
    if (descriptor >= 0)
        close(descriptor);
    return status == TEXT_END;
}

/* SQLite, which the module needs anyway, parses the JSON. */
bool results_read(const char *path, struct result *results, size_t *count)
{
    static const char sql[] = "SELECT json_extract(value, '$.' || ?2) FROM json_each(?1)";
    struct buffer json = { 0 };
    sqlite3 *database = NULL;
    sqlite3_stmt *query = NULL;
    bool ok = read_text(path, &json);

    if (ok && (sqlite3_open(":memory:", &database) != SQLITE_OK ||
               sqlite3_prepare_v2(database, sql, -1, &query, NULL) != SQLITE_OK ||
               sqlite3_bind_text(query, 1, (char *)json.data, (int)json.size, SQLITE_STATIC) != SQLITE_OK)) {
        output_error("SQLite cannot read JSON: %s", sqlite3_errmsg(database));
        ok = false;
    }
    ok = ok && read_members(path, query, results, count);
    sqlite3_finalize(query);
    sqlite3_close(database);
    buffer_clear(&json);
    return ok;
}
