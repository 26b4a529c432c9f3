#include "daemon/audit.h"

#include "common/escape.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LINE_SIZE = 8192 }; /* above the longest that the members can make */

struct audit_rule {
    enum {
        AUDIT_NEVER,
        AUDIT_ALWAYS,
        AUDIT_REPAIRS,
        AUDIT_TOKEN_OBJECTS, /* session objects come and go too often, and change no token */
    } when;
    size_t subject; /* the index of the argument that is the object acted on, or 0 */
};

static const struct audit_rule rules[WIRE_IDS] = {
    [WIRE_C_Login] = { AUDIT_ALWAYS, 0 },
    [WIRE_C_LoginUser] = { AUDIT_ALWAYS, 0 },
    [WIRE_C_Logout] = { AUDIT_ALWAYS, 0 },
    [WIRE_C_InitToken] = { AUDIT_ALWAYS, 0 },
    [WIRE_C_InitPIN] = { AUDIT_ALWAYS, 0 },
    [WIRE_C_SetPIN] = { AUDIT_ALWAYS, 0 },
    [WIRE_C_WrapKey] = { AUDIT_ALWAYS, 3 },
    [WIRE_write_backup] = { AUDIT_ALWAYS, 0 },
    [WIRE_restore_backup] = { AUDIT_ALWAYS, 0 },
    [WIRE_preview_restore] = { AUDIT_ALWAYS, 0 },
    [WIRE_check] = { AUDIT_REPAIRS, 0 },
    [WIRE_C_CreateObject] = { AUDIT_TOKEN_OBJECTS, 0 },
    [WIRE_create_objects] = { AUDIT_TOKEN_OBJECTS, 0 },
    [WIRE_C_GenerateKey] = { AUDIT_TOKEN_OBJECTS, 0 },
    [WIRE_C_GenerateKeyPair] = { AUDIT_TOKEN_OBJECTS, 0 },
    [WIRE_C_UnwrapKey] = { AUDIT_TOKEN_OBJECTS, 0 },
    [WIRE_C_DeriveKey] = { AUDIT_TOKEN_OBJECTS, 0 },
    [WIRE_C_CopyObject] = { AUDIT_TOKEN_OBJECTS, 1 },
    [WIRE_C_SetAttributeValue] = { AUDIT_TOKEN_OBJECTS, 1 },
    [WIRE_C_DestroyObject] = { AUDIT_TOKEN_OBJECTS, 1 },
};

/* ---- What a call concerns, asked as the client itself could */

static bool describe(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE handle, struct audit_object *object)
{
    CK_BBOOL on_token = CK_FALSE;
    CK_ATTRIBUTE items[] = { { CKA_LABEL, object->label, sizeof object->label },
                             { CKA_ID, object->id, sizeof object->id },
                             { CKA_UNIQUE_ID, object->unique_id, sizeof object->unique_id },
                             { CKA_CLASS, &object->class, sizeof object->class },
                             { CKA_TOKEN, &on_token, sizeof on_token } };
    CK_RV rv = C_GetAttributeValue(session, handle, items, sizeof items / sizeof items[0]);
    object->on_token = on_token;
    object->label_size = items[0].ulValueLen;
    object->id_size = items[1].ulValueLen;
    object->unique_id_size = items[2].ulValueLen;
    return rv == CKR_OK || rv == CKR_ATTRIBUTE_TYPE_INVALID || rv == CKR_BUFFER_TOO_SMALL;
}

static bool find_slot(const struct wire_call *call, CK_SLOT_ID *slot)
{
    CK_SESSION_INFO info;
    *slot = call->values[0].number;
    if (call->values[0].kind != &wire_kind_SESSION)
        return *slot < STORE_MAX_TOKENS;
    if (C_GetSessionInfo(call->values[0].number, &info) != CKR_OK)
        return false;
    *slot = info.slotID;
    return true;
}

/* ---- Lines */

struct line {
    char text[LINE_SIZE];
    size_t size;
};

__attribute__((format(printf, 2, 3))) static void add(struct line *line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line->text + line->size, sizeof line->text - line->size, format, arguments);
    va_end(arguments);
    line->size += strlen(line->text + line->size);
}

static void add_text(struct line *line, const char *name, const void *text, CK_ULONG size)
{
    char escaped[ESCAPED_SIZE(AUDIT_VALUE_SIZE)];
    if (size == CK_UNAVAILABLE_INFORMATION)
        return;
    escape_json(escaped, sizeof escaped, text, size);
    add(line, ",\"%s\":\"%s\"", name, escaped);
}

static void add_object(struct line *line, const char *name, const struct audit_object *object)
{
    static const char *const classes[] = { "data", "certificate", "public key", "private key", "secret key" };
    add(line, ",\"%s\":{\"class\":\"%s\",\"on_token\":%s", name,
        object->class <= CKO_SECRET_KEY ? classes[object->class] : "other",
        object->on_token ? "true" : "false");
    add_text(line, "label", object->label, object->label_size);
    add_text(line, "unique_id", object->unique_id, object->unique_id_size);
    if (object->id_size != CK_UNAVAILABLE_INFORMATION) {
        add(line, ",\"id\":\"");
        for (size_t i = 0; i < object->id_size; i++)
            add(line, "%02x", object->id[i]);
        add(line, "\"");
    }
    add(line, "}");
}

static void add_token(struct line *line, const struct wire_call *call)
{
    CK_SLOT_ID slot = 0;
    CK_TOKEN_INFO info;
    if (!find_slot(call, &slot))
        return;
    add(line, ",\"slot\":%lu", slot);
    if (C_GetTokenInfo(slot, &info) != CKR_OK)
        return;
    size_t size = sizeof info.label;
    while (size > 0 && info.label[size - 1] == ' ')
        size--;
    add_text(line, "token", info.label, size);
}

static void add_details(struct line *line, const struct wire_call *call, CK_RV rv)
{
    static const char *const roles[] = {
        [CKU_SO] = "officer", [CKU_USER] = "user", [CKU_CONTEXT_SPECIFIC] = "one use"
    };
    if ((call->id == WIRE_C_Login || call->id == WIRE_C_LoginUser) &&
        call->values[1].number <= CKU_CONTEXT_SPECIFIC)
        add(line, ",\"role\":\"%s\"", roles[call->values[1].number]);
    if (call->id != WIRE_C_SetAttributeValue || rv != CKR_OK)
        return;
    const CK_ATTRIBUTE *items = call->values[2].data;
    add(line, ",\"attributes\":[");
    for (size_t i = 0; i < call->values[2].number; i++)
        add(line, "%s%lu", i > 0 ? "," : "", items[i].type);
    add(line, "]");
}

static int open_log(const struct config *config)
{
    return open(config->audit, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
                S_IRUSR | S_IWUSR);
}

bool audit_is_writable(const struct config *config)
{
    int descriptor = config->audit[0] ? open_log(config) : dup(STDERR_FILENO);
    return descriptor >= 0 && close(descriptor) == 0;
}

/* The file is opened for each line, so that it can be rotated at any time. */
static bool append(const struct config *config, const struct line *line)
{
    if (!config->audit[0])
        return write(STDERR_FILENO, line->text, line->size) == (ssize_t)line->size;
    int descriptor = open_log(config);
    if (descriptor < 0)
        return false;
    bool written = write(descriptor, line->text, line->size) == (ssize_t)line->size &&
                   (fdatasync(descriptor) == 0 || errno == EINVAL);
    return close(descriptor) == 0 && written;
}

static void record(const struct audit_entry *entry, struct client *client, CK_RV rv,
                   const struct audit_object *made)
{
    struct line line = { .size = 0 };
    struct timespec now;
    struct tm parts;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    add(&line,
        "{\"time\":\"%s.%03ldZ\",\"client\":%ju,\"pid\":%d,\"uid\":%u,\"call\":\"%s\",\"ok\":%s,\"rv\":\"0x%"
        "lx\"",
        date, now.tv_nsec / (long)MILLISECONDS, (uintmax_t)client->number, client->peer.pid, client->peer.uid,
        entry->call->row->name, rv == CKR_OK ? "true" : "false", rv);
    add_token(&line, entry->call);
    add_details(&line, entry->call, rv);
    if (entry->has_subject)
        add_object(&line, "object", &entry->subject);
    if (made)
        add_object(&line, "made", made);
    add(&line, "}\n");
    if (append(client->server->config, &line))
        return;
    client->server->metrics.lost_audit_records++;
    server_say("cannot write to the audit log (%m): %.*s", (int)line.size - 1, line.text);
}

/* ---- Calls */

void audit_begin(struct audit_entry *entry, const struct wire_call *call)
{
    const struct audit_rule *rule = &rules[call->id];
    bool wanted =
        rule->when == AUDIT_REPAIRS ? call->values[1].number & GPUHSM_REPAIR : rule->when != AUDIT_NEVER;
    entry->rule = wanted ? rule : NULL;
    entry->call = call;
    entry->has_subject = rule->subject && describe(call->values[0].number, call->values[rule->subject].number,
                                                   &entry->subject);
}

/* Returns how many lines it wrote. One that another thread has destroyed already gets a line without it. */
static size_t record_made(const struct audit_entry *entry, struct client *client,
                          const CK_OBJECT_HANDLE *handles, size_t count)
{
    struct audit_object made;
    size_t lines = 0;
    for (size_t i = 0; i < count; i++) {
        bool known = describe(entry->call->values[0].number, handles[i], &made);
        if (!known || made.on_token || (entry->has_subject && entry->subject.on_token)) {
            record(entry, client, CKR_OK, known ? &made : NULL);
            lines++;
        }
    }
    return lines;
}

void audit_end(const struct audit_entry *entry, struct client *client, CK_RV rv)
{
    const struct wire_call *call = entry->call;
    size_t lines = 0;
    if (!entry->rule)
        return;
    for (const struct wire_value *value = call->values; value < call->values + call->count; value++) {
        if (value->kind == &wire_kind_OUTPUT && (!value->data || rv == CKR_BUFFER_TOO_SMALL))
            return; /* a question about size */
        if (rv == CKR_OK && value->kind == &wire_kind_HANDLE)
            lines += record_made(entry, client, value->length, 1);
        else if (rv == CKR_OK && value->kind == &wire_kind_LIST)
            lines += record_made(entry, client, value->data, *value->length);
    }
    /* An object that could not be described, and yet was changed, may have been the token's. */
    bool on_token = entry->has_subject ? entry->subject.on_token : entry->rule->subject && rv == CKR_OK;
    if (lines == 0 && (entry->rule->when != AUDIT_TOKEN_OBJECTS || on_token))
        record(entry, client, rv, NULL);
}
