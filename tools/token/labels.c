#include "tools/token/labels.h"

#include "tools/command.h"
#include "tools/io/output.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

enum { DRAWN_ID_SIZE = 16 };

/* Takes 01ab, 0x01AB and 01:ab, as other tools print ids. */
static bool parse_id(struct names *names)
{
    const char *digits = names->hex_id + (strncasecmp(names->hex_id, "0x", 2) == 0 ? 2 : 0);

    if (OPENSSL_hexstr2buf_ex(names->id, sizeof(names->id), &names->id_size, digits, ':') &&
        names->id_size > 0)
        return true;
    output_error("--id takes 1 to %d pairs of hexadecimal digits, not \"%s\"", NAMES_MAX_ID, names->hex_id);
    return false;
}

static bool parse_type(struct names *names)
{
    for (CK_OBJECT_CLASS class = CKO_DATA; class <= CKO_SECRET_KEY; class ++) {
        if (strcmp(names->type, uri_type_name(class)) == 0) {
            names->class = class;
            return true;
        }
    }
    output_error("--type takes private, public, cert, secret-key or data, not \"%s\"", names->type);
    return false;
}

bool names_check(struct names *names, enum names_use use)
{
    const char *problem = NULL;

    names->class = TARGET_ANY_CLASS;
    if (use == NAMES_TO_MAKE && (names->label == NULL || names->label[0] == '\0'))
        problem = "give the new object a name with --label";
    else if (use == NAMES_TO_FIND && names->object == NULL && names->label == NULL && names->hex_id == NULL)
        problem = "name an object by its label, its URI or --id";
    else if (names->object != NULL && names->label != NULL)
        problem = "give --label or a name, not both";
    if (problem != NULL) {
        command_complain(problem);
        return false;
    }
    if (use == NAMES_TO_MAKE && strlen(names->label) > NAMES_MAX_LABEL) {
        output_error("a label has at most %d bytes", NAMES_MAX_LABEL);
        return false;
    }
    return (names->hex_id == NULL || parse_id(names)) && (names->type == NULL || parse_type(names));
}

/* An option never overrides the URI: what is deleted must be what both say. */
static bool narrow(struct uri *uri, enum uri_field field, const char *option, const void *data, size_t size)
{
    struct uri_value *value = &uri->values[field];

    if (value->data != NULL && (value->size != size || memcmp(value->data, data, size) != 0)) {
        output_error("%s contradicts the URI", option);
        return false;
    }
    *value = (struct uri_value){ data, size };
    return true;
}

bool names_open(const struct names *names, struct target *target, const struct module *module, CK_FLAGS flags)
{
    struct uri *uri = &target->object_uri;

    if (!target_open(target, module, names->token, names->object, flags))
        return false;
    if (names->type != NULL)
        uri->class = names->class;
    return (names->label == NULL || narrow(uri, URI_OBJECT, "--label", names->label, strlen(names->label))) &&
           (names->hex_id == NULL || narrow(uri, URI_ID, "--id", names->id, names->id_size)) &&
           (names->type == NULL || narrow(uri, URI_TYPE, "--type", names->type, strlen(names->type)));
}

bool names_open_slot(struct target *target, const struct module *module, CK_SLOT_ID slot, CK_FLAGS flags)
{
    char uri[48]; /* parsing copies it */

    snprintf(uri, sizeof(uri), "pkcs11:slot-id=%lu", slot);
    return target_open(target, module, uri, NULL, flags);
}

bool names_draw_id(struct names *names, const struct target *target)
{
    CK_RV rv = target->module->p11->C_GenerateRandom(target->session, names->id, DRAWN_ID_SIZE);

    names->id_size = DRAWN_ID_SIZE;
    if (rv != CKR_OK)
        output_error("cannot draw an id: %s", module_error(rv));
    return rv == CKR_OK;
}

const char *names_noun(CK_OBJECT_CLASS class)
{
    static const char *const nouns[] = {
        [CKO_DATA] = "data object",        [CKO_CERTIFICATE] = "certificate", [CKO_PUBLIC_KEY] = "public key",
        [CKO_PRIVATE_KEY] = "private key", [CKO_SECRET_KEY] = "secret key",
    };

    return class < sizeof(nouns) / sizeof(*nouns) ? nouns[class] : "vendor object";
}

bool names_label_is_free(const struct names *names, const struct target *target, CK_OBJECT_CLASS class,
                         const char *subject)
{
    CK_ATTRIBUTE wanted[] = { { CKA_CLASS, &class, sizeof(class) },
                              { CKA_LABEL, (void *)names->label, strlen(names->label) } };
    size_t count = 0;

    if (names->hex_id != NULL)
        return true;
    CK_OBJECT_HANDLE *found = target_search(target, wanted, 2, &count);
    bool is_free = found != NULL && count == 0;
    if (count > 0)
        output_error("%s: the label \"%s\" is taken by a %s; choose another, or give --id", subject,
                     names->label, names_noun(class));
    free(found);
    return is_free;
}

CK_OBJECT_HANDLE *names_find_id(const struct names *names, const struct target *target, size_t *count)
{
    return target_search(target, &(CK_ATTRIBUTE){ CKA_ID, (void *)names->id, names->id_size }, 1, count);
}

void names_report_taken(const struct names *names, const struct target *target, CK_OBJECT_HANDLE holder,
                        const char *subject)
{
    char hex[2 * NAMES_MAX_ID + 1] = "";
    size_t size;
    char *label = target_attribute(target, holder, CKA_LABEL, &size);

    for (size_t i = 0; i < names->id_size; i++)
        snprintf(&hex[2 * i], 3, "%02x", names->id[i]);
    output_error("%s: the id %s is taken by the %s \"%s\"", subject, hex,
                 names_noun(target_number(target, holder, CKA_CLASS)), label != NULL ? label : "");
    free(label);
}

bool names_choose_unused_id(struct names *names, const struct target *target, const char *subject)
{
    size_t count;

    if (names->hex_id == NULL)
        return names_draw_id(names, target);
    CK_OBJECT_HANDLE *holders = names_find_id(names, target, &count);
    bool is_free = holders != NULL && count == 0;
    if (holders != NULL && count > 0)
        names_report_taken(names, target, holders[0], subject);
    free(holders);
    return is_free;
}

bool names_pad_token(const char *name, CK_UTF8CHAR label[TOKEN_LABEL_SIZE])
{
    struct uri uri = { .values[URI_TOKEN] = { name, strlen(name) } };

    if (uri_recognise(name)) {
        uri.values[URI_TOKEN] = (struct uri_value){ 0 };
        if (!uri_parse(&uri, name))
            return false;
    }
    const struct uri_value *text = &uri.values[URI_TOKEN];
    if (text->size > TOKEN_LABEL_SIZE) {
        output_error("the label \"%s\" has %zu bytes; a token's label has at most %d", text->data, text->size,
                     TOKEN_LABEL_SIZE);
        return false;
    }
    if (text->size == 0 || text->data[text->size - 1] == ' ' || strlen(text->data) != text->size) {
        output_error("a token's label cannot be empty, end in a space or hold a zero byte");
        return false;
    }
    memset(label, ' ', TOKEN_LABEL_SIZE);
    memcpy(label, text->data, text->size);
    return true;
}

const char *names_unpad(const CK_UTF8CHAR label[TOKEN_LABEL_SIZE], char text[TOKEN_LABEL_SIZE + 1])
{
    snprintf(text, TOKEN_LABEL_SIZE + 1, "%.*s", (int)module_text_size(label, TOKEN_LABEL_SIZE),
             (const char *)label);
    return text;
}

bool names_place_token(const struct module *module, const CK_UTF8CHAR label[TOKEN_LABEL_SIZE],
                       CK_SLOT_ID *slot, CK_TOKEN_INFO *info)
{
    char text[TOKEN_LABEL_SIZE + 1];
    size_t count = 0, namesakes = 0;
    CK_SLOT_ID *slots = module_list_slots(module, &count);
    bool placed = false;

    if (slots == NULL)
        return false;
    for (size_t i = 0; i < count; i++) {
        CK_TOKEN_INFO other;
        /* A token too damaged to read does not keep others from being made beside it. */
        if (module->p11->C_GetTokenInfo(slots[i], &other) != CKR_OK)
            continue;
        bool used = other.flags & CKF_TOKEN_INITIALIZED;
        if (used ? memcmp(other.label, label, TOKEN_LABEL_SIZE) == 0 : !placed) {
            namesakes += used;
            placed = true;
            *slot = slots[i];
            *info = other;
        }
    }
    free(slots);
    if (namesakes > 1)
        output_error("%zu tokens are labelled \"%s\"; choose another label", namesakes,
                     names_unpad(label, text));
    else if (!placed && module->config.socket[0] != '\0')
        output_error("the daemon offers no blank slot; only root and its own user can make a token");
    else if (!placed)
        output_error("the store %s has no room for another token", module->config.store);
    return placed && namesakes <= 1;
}
