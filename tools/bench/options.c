#include "tools/bench/options.h"

#include "common/clock.h"
#include "common/threads.h"
#include "tools/command.h"
#include "tools/io/output.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_KEYS = 100000, MAX_THREADS = 16384, MAX_SESSIONS = 1 << 17, MAX_IN_FLIGHT = 1 << 23 };
enum { MAX_SAMPLES = 1 << 20, MAX_SECONDS = 3600, DEFAULT_BITS = 2048 };

const char bench_help[] = "Usage: gpuhsm bench [OPTION...]\n"
                          "   or: gpuhsm bench [--json] [--svg FILE] SAVED.json...\n"
                          "Measure gpuhsm, another module or libcrypto, and check the results.\n"
                          "gpuhsm gets a scratch store. With files, show saved results instead.\n"
                          "\n"
                          "Lists are separated by commas, and every combination is measured:\n"
                          "  --interface LIST      blocking, batch, async, libcrypto (default: all but\n"
                          "                        async; with --module, blocking)\n"
                          "  --operation LIST      sign (default), verify, decrypt, encrypt\n"
                          "  --bits LIST           RSA key sizes (default 2048)\n"
                          "  --curve LIST          Sign with P-256, P-384 or Ed25519, by default blocking\n"
                          "  --keys LIST           Numbers of keys, used in random order (default 1)\n"
                          "  --threads LIST        Default: one a core, but 1 for batch and async\n"
                          "  --batch-threads LIST  In place of --threads, for batch and async\n"
                          "  --batch-size LIST     Requests in a call (default 131072 on a GPU, else 256)\n"
                          "  --sessions LIST       In flight for async (default 8192 on a GPU, else 64)\n"
                          "\n"
                          "Options:\n"
                          "  --seconds S      Time each setting for this long (default 2)\n"
                          "  --warm-up S      After running it for this long (default 0.3)\n"
                          "  --check N        Check up to N signatures or ciphertexts (default 4096)\n"
                          "  --lone           Also time a blocking call from one more thread, every 1 ms\n"
                          "  --module FILE    Measure this PKCS#11 module, with session keys\n"
                          "  --token NAME     That module's token, by label or URI\n"
                          "  --pin-file FILE  Its PIN (default: GPUHSM_PIN, or ask)\n"
                          "  --name TEXT      What to call the module in the results\n"
                          "  --json           Print JSON instead of a table\n"
                          "  --svg FILE       Also draw throughput against latency\n"
                          "\n"
                          "The exit status is 1 if a call fails or a result is wrong.\n"
                          "\n"
                          "Examples:\n"
                          "  gpuhsm bench --interface batch --bits 2048,3072,4096 --keys 1,1000 --lone\n"
                          "  gpuhsm bench --threads 1,16,256 --batch-threads 1 --json >gpuhsm.json\n"
                          "  gpuhsm bench --module /usr/lib/softhsm/libsofthsm2.so --token test \\\n"
                          "      --threads 1,4,16 --json >softhsm.json\n"
                          "  gpuhsm bench --svg plot.svg gpuhsm.json softhsm.json\n";

struct list_rule {
    const char *option;
    struct list *list;
    const char *const *names; /* NULL for numbers */
    unsigned long least, most;
    const char *text;
};

static bool parse_item(const struct list_rule *rule, const char *item, unsigned long *value)
{
    if (rule->names == NULL)
        return command_number(rule->option, item, rule->least, rule->most, value);
    for (*value = 0; rule->names[*value] != NULL; ++*value) {
        if (strcmp(item, rule->names[*value]) == 0)
            return true;
    }
    output_error("%s does not take \"%s\"; see gpuhsm bench --help", rule->option, item);
    return false;
}

static bool parse_list(const struct list_rule *rule)
{
    struct list *list = rule->list;

    for (const char *at = rule->text; at != NULL;) {
        char item[64];
        size_t size = strcspn(at, ",");

        if (list->length == LIST_MAX_LENGTH) {
            output_error("%s takes at most %d values", rule->option, LIST_MAX_LENGTH);
            return false;
        }
        snprintf(item, sizeof(item), "%.*s", (int)size, at);
        if (!parse_item(rule, item + strspn(item, " "), &list->values[list->length++]))
            return false;
        at = at[size] == ',' ? at + size + 1 : NULL;
    }
    return true;
}

static bool parse_seconds(const char *option, const char *text, uint64_t *nanoseconds)
{
    char *end;
    double seconds = strtod(text, &end);

    if (end != text && *end == '\0' && seconds >= 0 && seconds <= MAX_SECONDS) {
        *nanoseconds = (uint64_t)(seconds * SECONDS);
        return true;
    }
    output_error("%s takes a number of seconds from 0 to %d, not \"%s\"", option, MAX_SECONDS, text);
    return false;
}

unsigned long list_largest(const struct list *list)
{
    unsigned long largest = 0;

    for (size_t i = 0; i < list->length; i++)
        largest = list->values[i] > largest ? list->values[i] : largest;
    return largest;
}

bool list_has(const struct list *list, unsigned long value)
{
    for (size_t i = 0; i < list->length; i++) {
        if (list->values[i] == value)
            return true;
    }
    return false;
}

static void fill_defaults(struct bench_options *options)
{
    if (options->interfaces.length == 0) {
        options->interfaces =
            (struct list){ { INTERFACE_BLOCKING, INTERFACE_BATCH, INTERFACE_LIBCRYPTO }, 3 };
        options->interfaces.length = options->module != NULL || options->curves.length > 0 ? 1 : 3;
    }
    for (size_t i = 0; options->bits.length == i && i < options->curves.length; i++)
        options->bits.values[options->bits.length++] = curve_bits[options->curves.values[i]];
    if (options->bits.length == 0)
        options->bits = (struct list){ { DEFAULT_BITS }, 1 };
    if (options->batch_threads.length == 0)
        options->batch_threads = options->threads.length > 0 ? options->threads : (struct list){ { 1 }, 1 };
    if (options->threads.length == 0)
        options->threads = (struct list){ { threads_count_cores() }, 1 };
}

static const char *find_conflict(const struct bench_options *options)
{
    unsigned long batch_size =
        options->batch_sizes.length > 0 ? list_largest(&options->batch_sizes) : GPU_BATCH_SIZE;

    if ((options->module == NULL) != (options->token == NULL))
        return "--module and --token go together; without them gpuhsm is measured in a scratch store";
    if (options->name != NULL && strlen(options->name) >= RESULT_TEXT_SIZE)
        return "--name is too long";
    if (options->curves.length > 0 &&
        (!is_curve(options->bits.values[0]) || list_largest(&options->operations) != OPERATION_SIGN ||
         list_has(&options->interfaces, INTERFACE_LIBCRYPTO)))
        return "--curve measures a module's signing, and takes no --bits; for libcrypto, run openssl speed";
    for (size_t i = 0; options->curves.length == 0 && i < options->bits.length; i++) {
        if (options->bits.values[i] % 16 != 0)
            return "--bits takes multiples of 16";
    }
    if (list_has(&options->interfaces, INTERFACE_BATCH) &&
        list_largest(&options->batch_threads) * batch_size > MAX_IN_FLIGHT)
        return "the batches of all threads would hold over 8,388,608 requests; lower --batch-threads or "
               "--batch-size";
    return NULL;
}

bool bench_parse(int argc, char **argv, struct bench_options *options)
{
    struct list_rule rules[] = {
        { "--interface", &options->interfaces, interface_names, 0, 0, NULL },
        { "--operation", &options->operations, operation_names, 0, 0, "sign" },
        { "--bits", &options->bits, NULL, KEYS_MIN_BITS, KEYS_MAX_BITS, NULL },
        { "--curve", &options->curves, curve_names, 0, 0, NULL },
        { "--keys", &options->keys, NULL, 1, MAX_KEYS, "1" },
        { "--threads", &options->threads, NULL, 1, MAX_THREADS, NULL },
        { "--batch-threads", &options->batch_threads, NULL, 1, MAX_THREADS, NULL },
        { "--batch-size", &options->batch_sizes, NULL, 1, GPUHSM_MAX_BATCH, NULL },
        { "--sessions", &options->sessions, NULL, 1, MAX_SESSIONS, NULL },
    };
    enum { LISTS = sizeof(rules) / sizeof(*rules), OTHERS = 10 };
    const char *seconds = "2", *warm_up = "0.3", *samples = "4096";
    struct command_option table[OTHERS + LISTS + 1] = {
        { "seconds", .value = &seconds },
        { "warm-up", .value = &warm_up },
        { "check", .value = &samples },
        { "lone", .flag = &options->method.lone },
        { "module", .value = &options->module },
        { "token", .value = &options->token },
        { "pin-file", .value = &options->pin_file },
        { "name", .value = &options->name },
        { "json", .flag = &options->json },
        { "svg", .value = &options->svg },
    };

    memset(options, 0, sizeof(*options));
    for (size_t i = 0; i < LISTS; i++)
        table[OTHERS + i] =
            (struct command_option){ rules[i].option + strlen("--"), .value = &rules[i].text };
    if (!command_parse(argc, argv, table, argc) ||
        !parse_seconds("--seconds", seconds, &options->method.duration) ||
        !parse_seconds("--warm-up", warm_up, &options->method.warm_up) ||
        !command_number("--check", samples, 1, MAX_SAMPLES, &options->method.samples))
        return false;
    for (size_t i = 0; i < LISTS; i++) {
        if (!parse_list(&rules[i]))
            return false;
    }
    fill_defaults(options);

    const char *conflict = find_conflict(options);
    if (conflict != NULL)
        output_error("%s", conflict);
    return conflict == NULL;
}
