#include "daemon/audit/calls.h"

#include "daemon/audit/log.h"
#include "token/object/object.h"

struct audit_rule {
    enum {
        AUDIT_NEVER,
        AUDIT_ALWAYS,
        AUDIT_REPAIRS,
        AUDIT_TOKEN_OBJECTS, /* session objects come and go too often, and change no token */
    } when;
    size_t subject; /* the index of the argument that is the object acted on, or 0 */
    /* Whose PIN the call gives or sets. */
    enum { PIN_NONE, PIN_USER, PIN_SO, PIN_OF_USER_TYPE, PIN_OF_LOGIN } pin;
    size_t backup; /* the index of the argument that is a backup, or 0 */
};

static const struct audit_rule rules[WIRE_IDS] = {
    [WIRE_C_Login] = { AUDIT_ALWAYS, .pin = PIN_OF_USER_TYPE },
    [WIRE_C_LoginUser] = { AUDIT_ALWAYS, .pin = PIN_OF_USER_TYPE },
    [WIRE_resume_login] = { AUDIT_ALWAYS, .pin = PIN_NONE },
    [WIRE_C_Logout] = { AUDIT_ALWAYS, .pin = PIN_NONE },
    [WIRE_C_InitToken] = { AUDIT_ALWAYS, .pin = PIN_SO },
    [WIRE_C_InitPIN] = { AUDIT_ALWAYS, .pin = PIN_USER },
    [WIRE_C_SetPIN] = { AUDIT_ALWAYS, .pin = PIN_OF_LOGIN },
    [WIRE_C_WrapKey] = { AUDIT_ALWAYS, .subject = 3 },
    [WIRE_write_backup] = { AUDIT_ALWAYS, .backup = 4 },
    [WIRE_restore_backup] = { AUDIT_ALWAYS, .pin = PIN_SO, .backup = 2 },
    [WIRE_preview_restore] = { AUDIT_ALWAYS, .pin = PIN_SO, .backup = 2 },
    [WIRE_check] = { AUDIT_REPAIRS, .pin = PIN_NONE },
    [WIRE_C_CopyObject] = { AUDIT_TOKEN_OBJECTS, .subject = 1 },
    [WIRE_C_SetAttributeValue] = { AUDIT_TOKEN_OBJECTS, .subject = 1 },
    [WIRE_C_DestroyObject] = { AUDIT_TOKEN_OBJECTS, .subject = 1 },
};

static bool gives_handles(const struct wire_value *value)
{
    return value->kind == &wire_kind_NEW_OBJECT || value->kind == &wire_kind_NEW_OBJECTS;
}

/* A call that takes a template and ends with a handle makes an object, and needs no row. */
static const struct audit_rule *find_rule(const struct wire_call *call)
{
    static const struct audit_rule makes_objects = { .when = AUDIT_TOKEN_OBJECTS };
    const struct audit_rule *rule = &rules[call->id];
    if (rule->when == AUDIT_REPAIRS)
        return call->values[1].number & GPUHSM_REPAIR ? rule : NULL;
    if (rule->when != AUDIT_NEVER)
        return rule;
    if (call->count == 0 || !gives_handles(&call->values[call->count - 1]))
        return NULL;
    for (size_t i = 0; i < call->count; i++)
        if (call->values[i].kind == &wire_kind_TEMPLATE || call->values[i].kind == &wire_kind_TEMPLATES)
            return &makes_objects;
    return NULL;
}

/* ---- What a call concerns */

/* NULL if the call has none that is open. Otherwise unpin it. */
static struct session *pin_session(const struct client *client, const struct wire_call *call)
{
    bool has_one = call->count > 0 && call->values[0].kind == &wire_kind_SESSION;
    return has_one ? session_pin(client->application, call->values[0].number) : NULL;
}

/* False if the client cannot see the object. A session object gets a description only if always is set. */
static bool describe(const struct audit_entry *entry, CK_OBJECT_HANDLE handle, bool always, bool *on_token,
                     json_t **description)
{
    struct session *session = pin_session(entry->client, entry->call);
    struct object *object = NULL;
    bool known = session && object_open(session, handle, &object) == CKR_OK;
    *on_token = known && object->id;
    *description = known && (always || *on_token) ? line_object(object->kind, &object->attrs) : NULL;
    if (*description && object->kind->has_secrets && !object->masked) {
        line_set(*description, "extractable",
                 json_boolean(attrs_get_bool(&object->attrs, CKA_EXTRACTABLE, false)));
        line_set(*description, "sensitive",
                 json_boolean(attrs_get_bool(&object->attrs, CKA_SENSITIVE, true)));
    }
    if (known)
        object_close(object);
    if (session)
        session_unpin(session);
    return known;
}

static void set_token(json_t *line, const struct audit_entry *entry)
{
    struct session *session = pin_session(entry->client, entry->call);
    CK_SLOT_ID slot = session ? session->slot->id : entry->call->values[0].number;
    struct store_token token;
    if (session)
        session_unpin(session);
    else if (entry->call->values[0].kind == &wire_kind_SESSION || slot >= STORE_MAX_TOKENS)
        return;
    if (store_token_read(entry->client->server->backend->store, (uint32_t)slot, &token) == CKR_OK)
        line_set_token(line, &token);
    else
        line_set(line, "slot", json_integer((json_int_t)slot));
}

static void set_pin(json_t *line, const struct audit_entry *entry)
{
    static const char *const roles[] = {
        [CKU_SO] = "officer", [CKU_USER] = "user", [CKU_CONTEXT_SPECIFIC] = "one use"
    };
    bool is_so = entry->rule->pin == PIN_SO || (entry->rule->pin == PIN_OF_LOGIN && entry->role == ROLE_SO);
    if (entry->rule->pin == PIN_OF_USER_TYPE) {
        CK_USER_TYPE type = entry->call->values[1].number;
        if (type > CKU_CONTEXT_SPECIFIC)
            return;
        line_set(line, "role", json_string(roles[type]));
        is_so = type == CKU_SO;
    }
    line_set(line, "pin", json_string(is_so ? "so" : "user"));
}

/* The hash is what sha256sum prints for the file, so it also names a backup that was made in process. */
static void set_backup(json_t *line, const struct wire_value *value)
{
    const struct buffer *written = value->kind == &wire_kind_FILE ? value->data : NULL;
    struct bytes file = written ? (struct bytes){ written->data, written->size }
                                : (struct bytes){ value->data, value->number };
    uint8_t sha256[DIGEST_MAX_SIZE];
    if (!file.data || digest_once(&digest_sha256, file.data, file.size, sha256) != CKR_OK)
        return;
    line_set(
        line, "backup",
        json_pack("{so sI}", "sha256", line_hex(sha256, digest_sha256.size), "size", (json_int_t)file.size));
}

static void set_attributes(json_t *line, const struct wire_value *template)
{
    const CK_ATTRIBUTE *items = template->data;
    json_t *types = json_array();
    for (size_t i = 0; i < template->number; i++)
        json_array_append_new(types, json_integer((json_int_t)items[i].type));
    line_set(line, "attributes", types);
}

/* Takes over made. Returns the log's mark. */
static uint64_t record(const struct audit_entry *entry, CK_RV rv, json_t *made)
{
    const struct wire_call *call = entry->call;
    struct client *client = entry->client;
    json_t *line = line_new(call->row->name, rv);
    line_set_client(line, client->number, &client->peer);
    set_token(line, entry);
    if (entry->rule->pin != PIN_NONE)
        set_pin(line, entry);
    if (entry->rule->backup)
        set_backup(line, &call->values[entry->rule->backup]);
    if (call->id == WIRE_C_SetAttributeValue && rv == CKR_OK)
        set_attributes(line, &call->values[2]);
    if (entry->subject)
        line_set(line, "object", json_incref(entry->subject));
    if (made)
        line_set(line, "made", made);
    client->audit.has_lines = true;
    return audit_log_add(client->server->audit_log, line);
}

/* ---- Calls */

bool audit_may_wait(const struct client *client, const struct wire_call *call)
{
    if (find_rule(call))
        return true;
    struct session *session = pin_session(client, call);
    if (!session)
        return false;
    bool logs_each = session->slot->logs_each;
    session_unpin(session);
    return logs_each;
}

void audit_begin(struct audit_entry *entry, struct client *client, const struct wire_call *call)
{
    const struct audit_rule *rule = entry->rule = find_rule(call);
    if (!rule)
        return;
    *entry = (struct audit_entry){ .rule = rule, .client = client, .call = call };
    if (rule->subject)
        entry->subject_is_known = describe(entry, call->values[rule->subject].number,
                                           rule->when == AUDIT_ALWAYS || call->id == WIRE_C_CopyObject,
                                           &entry->subject_is_on_token, &entry->subject);
    struct session *session = rule->pin == PIN_OF_LOGIN ? pin_session(client, call) : NULL;
    if (session) {
        entry->role = role_of(session->slot->login);
        session_unpin(session);
    }
}

/* Returns the last mark, or 0. An object that another thread has destroyed already gets a line without it. */
static uint64_t record_made(const struct audit_entry *entry, const struct wire_value *value)
{
    bool is_list = value->kind == &wire_kind_NEW_OBJECTS;
    const CK_OBJECT_HANDLE *handles = is_list ? value->data : value->length;
    uint64_t mark = 0;
    for (size_t i = 0; i < (is_list ? *value->length : 1); i++) {
        json_t *made = NULL;
        bool on_token = false;
        if (!describe(entry, handles[i], entry->subject_is_on_token, &on_token, &made) || on_token ||
            entry->subject_is_on_token)
            mark = record(entry, CKR_OK, made);
    }
    return mark;
}

static bool asks_size(const struct wire_call *call, CK_RV rv)
{
    for (const struct wire_value *value = call->values; value < call->values + call->count; value++)
        if (value->kind == &wire_kind_OUTPUT && (!value->data || rv == CKR_BUFFER_TOO_SMALL))
            return true;
    return false;
}

void audit_end(struct audit_entry *entry, CK_RV rv)
{
    /* A client whose token is away asks for it again with each call, and no secret is tried. */
    if (!entry->rule || (entry->call->id == WIRE_resume_login && rv == CKR_DEVICE_REMOVED))
        return;
    const struct wire_call *call = entry->call;
    bool about_objects = entry->rule->when == AUDIT_TOKEN_OBJECTS;
    uint64_t mark = 0;
    for (size_t i = 0; about_objects && rv == CKR_OK && !asks_size(call, rv) && i < call->count; i++) {
        uint64_t last = gives_handles(&call->values[i]) ? record_made(entry, &call->values[i]) : 0;
        mark = last ? last : mark;
    }
    /* An object that could not be described, and yet was changed, may have been the token's. */
    bool on_token =
        entry->subject_is_known ? entry->subject_is_on_token : entry->rule->subject && rv == CKR_OK;
    if (mark == 0 && !asks_size(call, rv) && (!about_objects || on_token || rv == CKR_TOKEN_WRITE_PROTECTED))
        mark = record(entry, rv, NULL);
    json_decref(entry->subject);
    if (mark > 0)
        audit_log_confirm(entry->client->server->audit_log, mark);
}
