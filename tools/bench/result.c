#include "tools/bench/result.h"

#include "common/buffer.h"
#include "common/clock.h"
#include "common/text.h"
#include "tools/io/output.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *const operation_names[] = { "sign", "verify", "decrypt", "encrypt", NULL };
const char *const interface_names[] = { "blocking", "batch", "async", "libcrypto", NULL };

enum { MAX_FILE_SIZE = 8 << 20 };

void histogram_add(struct histogram *histogram, uint64_t nanoseconds)
{
    int shift = 63 - __builtin_clzll(nanoseconds | 1U << HISTOGRAM_BITS) - HISTOGRAM_BITS;
    uint64_t bin = ((uint64_t)shift << HISTOGRAM_BITS) + (nanoseconds >> shift);

    histogram->bins[bin < HISTOGRAM_BINS ? bin : HISTOGRAM_BINS - 1]++;
    histogram->total++;
}

void histogram_merge(struct histogram *histogram, const struct histogram *other)
{
    for (unsigned bin = 0; bin < HISTOGRAM_BINS; bin++)
        histogram->bins[bin] += other->bins[bin];
    histogram->total += other->total;
}

double histogram_percentile(const struct histogram *histogram, unsigned percent)
{
    uint64_t seen = histogram->bins[0];
    unsigned bin = 0;

    while (seen * 100 < histogram->total * percent)
        seen += histogram->bins[++bin];

    unsigned shift = bin >> HISTOGRAM_BITS > 0 ? (bin >> HISTOGRAM_BITS) - 1 : 0;
    uint64_t start = (uint64_t)(bin - (shift << HISTOGRAM_BITS)) << shift;
    uint64_t middle = start + (UINT64_C(1) << shift >> 1);
    return (double)middle / MILLISECONDS;
}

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

enum { REPORT_DIGITS = 7 };

static json_t *member_json(const struct member *member, const void *value)
{
    if (member->kind == TEXT)
        return output_json_string(value, strlen(value));
    if (member->kind == CHOICE)
        return json_string(member->choices[*(const unsigned *)value]);
    if (member->kind == COUNT)
        return output_json_number((double)*(const unsigned long *)value);
    /* Rounded first, so that a figure which is printed as a whole number has no fraction. */
    char rounded[32];
    snprintf(rounded, sizeof(rounded), "%.*g", REPORT_DIGITS, *(const double *)value);
    return output_json_number(strtod(rounded, NULL));
}

static json_t *result_json(const struct result *result)
{
    json_t *json = json_object();

    for (const struct member *member = members; member->name != NULL; member++) {
        if (json_object_set_new(json, member->name,
                                member_json(member, (const char *)result + member->offset)) != 0) {
            json_decref(json);
            return NULL;
        }
    }
    return json;
}

static void print_row(const struct result *result, bool first, bool lone)
{
    const struct setting *setting = &result->setting;

    if (first)
        printf("Interface Work    Bits  Keys Threads In flight  A second   p50 ms   p99 ms%s Cores   MiB "
               "Checked Ran on\n",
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

bool report_add(struct report *report, const struct result *result)
{
    bool first = report->printed++ == 0, ok = true;

    if (report->json) {
        fputs(first ? "[\n  " : ",\n  ", stdout);
        ok = output_json(result_json(result), JSON_REAL_PRECISION(REPORT_DIGITS));
    } else {
        print_row(result, first, report->lone);
    }
    fflush(stdout);
    return ok;
}

void report_end(const struct report *report)
{
    if (report->json && report->printed > 0)
        puts("\n]");
}

static bool read_member(const json_t *json, const struct member *member, void *value)
{
    double number = json_number_value(json);
    const char *text = json_string_value(json);

    if (member->kind == COUNT || member->kind == REAL) {
        if (!json_is_number(json) || number < 0 || number > 1e15)
            return false;
        if (member->kind == COUNT)
            *(unsigned long *)value = (unsigned long)number;
        else
            *(double *)value = number;
        return true;
    }
    if (text == NULL)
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

static bool read_results(const char *path, const json_t *array, struct result *results, size_t *count)
{
    size_t size = json_array_size(array);

    if (size == 0) {
        output_error("%s: this is not what gpuhsm bench --json prints", path);
        return false;
    }
    if (size > RESULTS_MAX - *count) {
        output_error("%s: there are more than %d results", path, RESULTS_MAX);
        return false;
    }
    for (size_t i = 0; i < size; i++, ++*count) {
        for (const struct member *member = members; member->name != NULL; member++) {
            const json_t *json = json_object_get(json_array_get(array, i), member->name);

            if (!read_member(json, member, (char *)&results[*count] + member->offset)) {
                output_error("%s: result %zu has no valid \"%s\"", path, i + 1, member->name);
                return false;
            }
        }
    }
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
    else if (status == TEXT_BINARY)
        output_error("%s: this is not text, but " TEXT_BINARY_CAUSE, path);
    else if (status != TEXT_END)
        output_error("%s: the file has more than %d MiB", path, MAX_FILE_SIZE >> 20);
    text_free(text);
    if (descriptor >= 0)
        close(descriptor);
    return status == TEXT_END;
}

bool results_read(const char *path, struct result *results, size_t *count)
{
    struct buffer text = { 0 };
    bool ok = read_text(path, &text);
    json_t *json = ok ? json_loadb((const char *)text.data, text.size, 0, NULL) : NULL;

    ok = ok && read_results(path, json, results, count);
    json_decref(json);
    buffer_clear(&text);
    return ok;
}
