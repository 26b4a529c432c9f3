#include "daemon/audit/line.h"

#include "common/clock.h"
#include "common/utf8.h"
#include "daemon/metrics.h"
#include "daemon/network/names.h"

#include <stdio.h>
#include <string.h>

/* Of a longer value, only so many bytes are shown. It is what the gpuhsm command allows in a label. */
enum { LONGEST_VALUE = 1024 };

json_t *line_time(const struct timespec *time)
{
    struct tm parts;
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&time->tv_sec, &parts));
    return json_sprintf("%s.%03ldZ", date, time->tv_nsec / (long)MILLISECONDS);
}

json_t *line_text(const void *text, size_t size)
{
    char valid[UTF8_REPAIRED_SIZE(LONGEST_VALUE)];
    return json_stringn(valid, utf8_repair(text, size < LONGEST_VALUE ? size : LONGEST_VALUE, valid));
}

json_t *line_hex(const uint8_t *bytes, size_t size)
{
    char digits[2 * LONGEST_VALUE + 1] = "";
    for (size_t i = 0; i < size && i < LONGEST_VALUE; i++)
        snprintf(digits + 2 * i, 3, "%02x", bytes[i]);
    return json_string(digits);
}

json_t *line_new(const char *call, CK_RV rv)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return json_pack("{so ss sb so}", "time", line_time(&now), "call", call, "ok", rv == CKR_OK, "rv",
                     json_sprintf("0x%lx", rv));
}

void line_set(json_t *line, const char *name, json_t *value)
{
    json_object_set_new_nocheck(line, name, value);
}

void line_set_client(json_t *line, uint64_t number, const struct peer *peer)
{
    line_set(line, "client", json_integer((json_int_t)number));
    line_set(line, "peer", line_text(peer_name(peer), strlen(peer_name(peer))));
    if (peer->is_remote) {
        line_set(line, "address", json_string(peer->origin));
        line_set(line, "sha256", json_string(names_fingerprint(peer)));
    } else {
        line_set(line, "pid", json_integer(peer->pid));
        line_set(line, "uid", json_integer(peer->uid));
    }
}

static json_t *unpadded(const uint8_t *text, size_t size)
{
    while (size > 0 && (text[size - 1] == ' ' || text[size - 1] == '\0'))
        size--;
    return line_text(text, size);
}

void line_set_token(json_t *line, const struct store_token *token)
{
    line_set(line, "slot", json_integer(token->id.slot));
    line_set(line, "token", unpadded(token->label, sizeof token->label));
    line_set(line, "serial", unpadded(token->serial, sizeof token->serial));
}

json_t *line_object(const struct object_kind *kind, const struct attrs *attrs)
{
    static const char *const classes[] = { "data", "certificate", "public key", "private key", "secret key" };
    static const struct {
        CK_ATTRIBUTE_TYPE type;
        const char *name, *size_name;
    } values[] = { { CKA_LABEL, "label", "label_size" },
                   { CKA_ID, "id", "id_size" },
                   { CKA_UNIQUE_ID, "unique_id", "unique_id_size" } };
    char algorithm[GPUHSM_NAME_SIZE];
    json_t *object =
        json_pack("{ss sb}", "class", kind->class <= CKO_SECRET_KEY ? classes[kind->class] : "other",
                  "on_token", attrs && attrs_get_bool(attrs, CKA_TOKEN, false));
    if (kind->family)
        line_set(object, "algorithm", json_string(metrics_name_algorithm(kind, algorithm)));
    for (size_t i = 0; attrs && i < sizeof values / sizeof values[0]; i++) {
        const struct attr *attr = attrs_find(attrs, values[i].type);
        if (attr)
            line_set(object, values[i].name,
                     attr->type == CKA_ID ? line_hex(attr->value, attr->size)
                                          : line_text(attr->value, attr->size));
        if (attr && attr->size > LONGEST_VALUE)
            line_set(object, values[i].size_name, json_integer((json_int_t)attr->size));
    }
    return object;
}
