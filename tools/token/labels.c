#include "tools/token/labels.h"

#include "tools/command.h"
#include "tools/io/encoding.h"
#include "tools/io/output.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

enum { RANDOM_ID_SIZE = 16 };

/* Takes 01ab, 0x01AB and 01:ab, as other tools print ids. */
static bool parse_id(struct labels *labels)
{
    const char *digits = labels->hex_id + (strncasecmp(labels->hex_id, "0x", 2) == 0 ? 2 : 0);

    if (OPENSSL_hexstr2buf_ex(labels->id, sizeof(labels->id), &labels->id_size, digits, ':') &&
        labels->id_size > 0)
        return true;
    output_error("--id takes 1 to %d pairs of hexadecimal digits, not \"%s\"", LABELS_MAX_ID, labels->hex_id);
    return false;
}

static bool parse_type(struct labels *labels)
{
    for (CK_OBJECT_CLASS class = CKO_DATA; class <= CKO_SECRET_KEY; class ++) {
        if (strcmp(labels->type, uri_type_name(class)) == 0) {
            labels->class = class;
            return true;
        }
    }
    output_error("--type takes private, public, cert, secret-key or data, not \"%s\"", labels->type);
    return false;
}

bool labels_check(struct labels *labels, enum labels_use use)
{
    const char *problem = NULL;

    labels->class = TARGET_ANY_CLASS;
    if (use == LABELS_TO_MAKE && (labels->label == NULL || labels->label[0] == '\0'))
        problem = "give the new object a name with --label";
    else if (use == LABELS_TO_FIND && labels->object == NULL && labels->label == NULL &&
             labels->hex_id == NULL)
        problem = "name an object by its label, its URI or --id";
    else if (labels->object != NULL && labels->label != NULL)
        problem = "give --label or a name, not both";
    if (problem != NULL) {
        command_usage_error(problem);
        return false;
    }
    if (use == LABELS_TO_MAKE && strlen(labels->label) > LABELS_MAX_LABEL) {
        output_error("a label has at most %d bytes", LABELS_MAX_LABEL);
        return false;
    }
    return (labels->hex_id == NULL || parse_id(labels)) && (labels->type == NULL || parse_type(labels));
}

static bool contradicts(const char *option)
{
    output_error("%s contradicts the URI", option);
    return false;
}

/* An option never overrides the URI: what is deleted must be what both say. */
static bool narrow(CK_ATTRIBUTE *wanted, const char *option, const void *data, size_t size)
{
    if (wanted->pValue != NULL && (wanted->ulValueLen != size || memcmp(wanted->pValue, data, size) != 0))
        return contradicts(option);
    *wanted = (CK_ATTRIBUTE){ wanted->type, (void *)data, size };
    return true;
}

bool labels_open(const struct labels *labels, struct target *target, const struct module *module,
                 CK_FLAGS flags)
{
    if (!target_open(target, module, labels->token, labels->object, flags))
        return false;
    if (target->object_class == TARGET_ANY_CLASS)
        target->object_class = labels->class;
    else if (labels->type != NULL && labels->class != target->object_class)
        return contradicts("--type");
    return (labels->label == NULL ||
            narrow(&target->object_label, "--label", labels->label, strlen(labels->label))) &&
           (labels->hex_id == NULL || narrow(&target->object_id, "--id", labels->id, labels->id_size));
}

bool labels_open_slot(struct target *target, const struct module *module, CK_SLOT_ID slot, CK_FLAGS flags)
{
    char uri[48]; /* parsing copies it */

    snprintf(uri, sizeof(uri), "pkcs11:slot-id=%lu", slot);
    return target_open(target, module, uri, NULL, flags);
}

bool labels_generate_id(struct labels *labels, const struct target *target)
{
    CK_RV rv = target->module->p11->C_GenerateRandom(target->session, labels->id, RANDOM_ID_SIZE);

    labels->id_size = RANDOM_ID_SIZE;
    if (rv != CKR_OK)
        output_error("cannot generate an id: %s", module_error(rv));
    return rv == CKR_OK;
}

bool labels_begin_checks(struct target *target)
{
    const CK_FLAGS flags = CKF_SERIAL_SESSION | CKF_RW_SESSION | GPUHSM_CHECKED_SESSION;
    CK_SESSION_HANDLE before = target->session;
    CK_RV rv = target->module->p11->C_OpenSession(target->slot, flags, NULL, NULL, &target->session);

    if (rv == CKR_OK)
        rv = target->module->p11->C_CloseSession(before); /* only now, or the login would end */
    if (rv != CKR_OK)
        output_error("cannot open token \"%s\": %s", target->label, module_error(rv));
    return rv == CKR_OK;
}

static bool is_key(CK_OBJECT_CLASS class)
{
    return class == CKO_PRIVATE_KEY || class == CKO_PUBLIC_KEY || class == CKO_SECRET_KEY;
}

static bool has_id(const struct labels *labels, const struct target *target, CK_OBJECT_HANDLE object)
{
    size_t size = 0;
    void *id = target_attribute(target, object, CKA_ID, &size);
    bool same = id != NULL && size == labels->id_size && memcmp(id, labels->id, size) == 0;

    free(id);
    return same;
}

bool labels_check_unused(const struct labels *labels, const struct target *target, CK_OBJECT_CLASS class,
                         const char *subject)
{
    CK_ATTRIBUTE wanted = { CKA_LABEL, (void *)labels->label, strlen(labels->label) };
    CK_OBJECT_CLASS holder = TARGET_ANY_CLASS;
    size_t count = 0;

    if (labels->hex_id != NULL)
        return true;
    CK_OBJECT_HANDLE *found = target_search(target, &wanted, 1, &count);
    if (found == NULL)
        return false;
    for (size_t i = 0; i < count && holder != class; i++) {
        CK_OBJECT_CLASS other = target_number(target, found[i], CKA_CLASS);

        if (other == class || (is_key(class) && is_key(other) && !has_id(labels, target, found[i])))
            holder = other;
    }
    free(found);
    if (holder != TARGET_ANY_CLASS)
        output_error("%s: the label \"%s\" is taken by a %s; choose another, or give --id", subject,
                     labels->label, target_class_name(holder));
    return holder == TARGET_ANY_CLASS;
}

CK_OBJECT_HANDLE *labels_find_id(const struct labels *labels, const struct target *target, size_t *count)
{
    return target_search(target, &(CK_ATTRIBUTE){ CKA_ID, (void *)labels->id, labels->id_size }, 1, count);
}

void labels_report_taken(const struct labels *labels, const struct target *target, CK_OBJECT_HANDLE holder,
                         const char *subject)
{
    char hex[ENCODED_SIZE(LABELS_MAX_ID)];
    size_t size;
    char *label = target_attribute(target, holder, CKA_LABEL, &size);

    *encoding_put(hex, ENCODING_HEX, labels->id, labels->id_size) = '\0';
    output_error("%s: the id %s is taken by the %s \"%s\"", subject, hex,
                 target_class_name(target_number(target, holder, CKA_CLASS)), label != NULL ? label : "");
    free(label);
}

bool labels_choose_unused_id(struct labels *labels, const struct target *target, const char *subject)
{
    size_t count;

    if (labels->hex_id == NULL)
        return labels_generate_id(labels, target);
    CK_OBJECT_HANDLE *holders = labels_find_id(labels, target, &count);
    bool is_free = holders != NULL && count == 0;
    if (holders != NULL && count > 0)
        labels_report_taken(labels, target, holders[0], subject);
    free(holders);
    return is_free;
}

bool labels_pad_token(const char *name, CK_UTF8CHAR label[TOKEN_LABEL_SIZE])
{
    size_t size = strlen(name);
    bool ok = true;

    if (uri_recognise(name)) {
        P11KitUri *uri = uri_parse(name);
        if (uri == NULL)
            return false;
        memcpy(label, p11_kit_uri_get_token_info(uri)->label, TOKEN_LABEL_SIZE);
        ok = !p11_kit_uri_any_unrecognized(uri) && memchr(label, '\0', TOKEN_LABEL_SIZE) == NULL;
        size = module_text_size(label, TOKEN_LABEL_SIZE);
        p11_kit_uri_free(uri);
    } else if (size <= TOKEN_LABEL_SIZE) {
        memset(mempcpy(label, name, size), ' ', TOKEN_LABEL_SIZE - size);
    } else {
        output_error("the label \"%s\" has %zu bytes; a token's label has at most %d", name, size,
                     TOKEN_LABEL_SIZE);
        return false;
    }
    ok = ok && size > 0 && label[size - 1] != ' ';
    if (!ok)
        output_error("a token's label cannot be empty, end in a space or hold a zero byte");
    return ok;
}

const char *labels_unpad(const CK_UTF8CHAR label[TOKEN_LABEL_SIZE], char text[TOKEN_LABEL_SIZE + 1])
{
    snprintf(text, TOKEN_LABEL_SIZE + 1, "%.*s", (int)module_text_size(label, TOKEN_LABEL_SIZE),
             (const char *)label);
    return text;
}

bool labels_find_slot(const struct module *module, const CK_UTF8CHAR label[TOKEN_LABEL_SIZE],
                      CK_SLOT_ID *slot, CK_TOKEN_INFO *info)
{
    char text[TOKEN_LABEL_SIZE + 1];
    size_t count = 0, same_label = 0;
    CK_SLOT_ID *slots = module_list_slots(module, &count);
    bool found = false;

    if (slots == NULL)
        return false;
    for (size_t i = 0; i < count; i++) {
        CK_TOKEN_INFO other;
        /* A token too damaged to read does not keep others from being made beside it. */
        if (module->p11->C_GetTokenInfo(slots[i], &other) != CKR_OK)
            continue;
        bool used = other.flags & CKF_TOKEN_INITIALIZED;
        if (used ? memcmp(other.label, label, TOKEN_LABEL_SIZE) == 0 : !found) {
            same_label += used;
            found = true;
            *slot = slots[i];
            *info = other;
        }
    }
    free(slots);
    if (same_label > 1)
        output_error("%zu tokens are labelled \"%s\"; choose another label", same_label,
                     labels_unpad(label, text));
    else if (!found && config_daemon(&module->config)[0] != '\0')
        output_error("the daemon offers no blank slot; only root and its own user can make a token");
    else if (!found)
        output_error("the store %s has no room for another token", module->config.store);
    return found && same_label <= 1;
}
