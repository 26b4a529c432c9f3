#include "tools/token/target.h"

#include "common/secret.h"
#include "tools/io/output.h"
#include "tools/io/password.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_CANDIDATES_SHOWN = 20 };

static bool parse_name(struct uri *uri, const char *name, enum uri_field label)
{
    if (name != NULL && uri_recognise(name))
        return uri_parse(uri, name);
    if (name != NULL)
        uri->values[label] = (struct uri_value){ name, strlen(name) };
    return true;
}

#define MATCHES(uri, field, text) uri_matches(uri, field, text, sizeof(text))

static bool slot_fits(const struct module *module, const struct uri *uri, CK_SLOT_ID id,
                      const CK_TOKEN_INFO *token)
{
    CK_INFO library;
    CK_SLOT_INFO slot;
    char number[24] = "", version[8] = "", major[8] = "";

    if (module->p11->C_GetInfo(&library) != CKR_OK || module->p11->C_GetSlotInfo(id, &slot) != CKR_OK)
        return false;
    snprintf(number, sizeof(number), "%lu", id);
    snprintf(version, sizeof(version), "%u.%u", library.libraryVersion.major, library.libraryVersion.minor);
    snprintf(major, sizeof(major), "%u", library.libraryVersion.major);
    return MATCHES(uri, URI_TOKEN, token->label) && MATCHES(uri, URI_SERIAL, token->serialNumber) &&
           MATCHES(uri, URI_MODEL, token->model) && MATCHES(uri, URI_MANUFACTURER, token->manufacturerID) &&
           MATCHES(uri, URI_SLOT_DESCRIPTION, slot.slotDescription) &&
           MATCHES(uri, URI_SLOT_MANUFACTURER, slot.manufacturerID) &&
           MATCHES(uri, URI_LIBRARY_DESCRIPTION, library.libraryDescription) &&
           MATCHES(uri, URI_LIBRARY_MANUFACTURER, library.manufacturerID) &&
           uri_matches(uri, URI_SLOT_ID, (CK_UTF8CHAR *)number, sizeof(number)) &&
           (uri_matches(uri, URI_LIBRARY_VERSION, (CK_UTF8CHAR *)version, sizeof(version)) ||
            (library.libraryVersion.minor == 0 &&
             uri_matches(uri, URI_LIBRARY_VERSION, (CK_UTF8CHAR *)major, sizeof(major))));
}

static bool read_token(const struct module *module, CK_SLOT_ID slot, CK_TOKEN_INFO *info)
{
    return module->p11->C_GetTokenInfo(slot, info) == CKR_OK && (info->flags & CKF_TOKEN_INITIALIZED);
}

static void list_tokens(const struct module *module, const CK_SLOT_ID *slots, size_t count)
{
    CK_TOKEN_INFO info;

    for (size_t i = 0; i < count && i < MAX_CANDIDATES_SHOWN; i++) {
        if (read_token(module, slots[i], &info)) {
            fputs("  ", stderr);
            uri_print(stderr, &info, NULL);
            fputc('\n', stderr);
        }
    }
}

static bool choose_token(struct target *target, const char *name)
{
    const struct module *module = target->module;
    size_t count = 0, tokens = 0, fitting = 0;
    CK_SLOT_ID *slots = module_list_slots(module, &count);
    CK_TOKEN_INFO info;

    if (slots == NULL)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!read_token(module, slots[i], &info))
            continue;
        tokens++;
        if (slot_fits(module, &target->token_uri, slots[i], &info) &&
            slot_fits(module, &target->object_uri, slots[i], &info)) {
            target->slot = slots[fitting++] = slots[i];
            target->info = info;
        }
    }
    if (tokens == 0 && module->vendor != NULL) {
        output_error("the store %s has no usable token; gpuhsm init makes one", module->config.store);
    } else if (fitting == 0) {
        output_error("no token matches \"%s\"", name != NULL ? name : "");
    } else if (fitting > 1) {
        output_error("%zu tokens fit; choose one with --token, by label or URI:", fitting);
        list_tokens(module, slots, fitting);
    }
    free(slots);
    return fitting == 1;
}

bool target_open(struct target *target, const struct module *module, const char *token, const char *object,
                 CK_FLAGS flags)
{
    memset(target, 0, sizeof(*target));
    target->module = module;
    if (!parse_name(&target->token_uri, token, URI_TOKEN) ||
        !parse_name(&target->object_uri, object, URI_OBJECT) ||
        !choose_token(target, token != NULL ? token : object))
        return false;
    memcpy(target->label, target->info.label,
           module_text_size(target->info.label, sizeof(target->info.label)));

    CK_RV rv =
        module->p11->C_OpenSession(target->slot, CKF_SERIAL_SESSION | flags, NULL, NULL, &target->session);
    if (rv != CKR_OK)
        output_error("cannot open token \"%s\": %s", target->label, module_error(rv));
    return rv == CKR_OK;
}

bool target_login_with(const struct target *target, CK_USER_TYPE user, const char *pin)
{
    CK_RV rv = target->module->p11->C_Login(target->session, user, (CK_UTF8CHAR *)pin, strlen(pin));

    if (rv == CKR_OK || rv == CKR_USER_ALREADY_LOGGED_IN)
        return true;
    output_error("cannot log in to token \"%s\"%s: %s", target->label, user == CKU_SO ? " as the SO" : "",
                 module_error(rv));
    return false;
}

bool target_login(const struct target *target, CK_USER_TYPE user, const char *pin_file)
{
    if (pin_file == NULL && user == CKU_USER)
        pin_file = target->object_uri.values[URI_PIN_SOURCE].data;
    if (pin_file == NULL && user == CKU_USER)
        pin_file = target->token_uri.values[URI_PIN_SOURCE].data;

    char *pin = password_read(user == CKU_SO ? &password_so_pin : &password_pin, pin_file, target->label,
                              PASSWORD_EXISTING);
    bool ok = pin != NULL && target_login_with(target, user, pin);
    secret_free(pin);
    return ok;
}

CK_OBJECT_HANDLE *target_search(const struct target *target, CK_ATTRIBUTE *template, size_t length,
                                size_t *count)
{
    const CK_FUNCTION_LIST *p11 = target->module->p11;
    CK_OBJECT_HANDLE *objects = NULL;
    CK_ULONG found = 1;
    CK_RV rv = p11->C_FindObjectsInit(target->session, template, length);

    for (*count = 0; rv == CKR_OK && found > 0; *count += found) {
        size_t room = *count + 64;
        CK_OBJECT_HANDLE *grown = reallocarray(objects, *count + room, sizeof(*objects));

        rv = grown == NULL ? CKR_HOST_MEMORY
                           : p11->C_FindObjects(target->session, grown + *count, room, &found);
        objects = grown != NULL ? grown : objects;
    }
    p11->C_FindObjectsFinal(target->session);
    if (rv == CKR_OK)
        return objects;
    output_error("cannot search token \"%s\": %s", target->label, module_error(rv));
    free(objects);
    *count = 0;
    return NULL;
}

CK_OBJECT_HANDLE *target_find_all(const struct target *target, CK_OBJECT_CLASS class, size_t *count)
{
    const struct uri *uri = &target->object_uri;
    const struct uri_value *label = &uri->values[URI_OBJECT], *id = &uri->values[URI_ID];
    CK_ATTRIBUTE template[3];
    size_t length = 0;

    if (class == TARGET_ANY_CLASS && uri->values[URI_TYPE].data != NULL)
        class = uri->class;
    if (class != TARGET_ANY_CLASS)
        template[length++] = (CK_ATTRIBUTE){ CKA_CLASS, &class, sizeof(class) };
    if (label->data != NULL)
        template[length++] = (CK_ATTRIBUTE){ CKA_LABEL, (void *)label->data, label->size };
    if (id->data != NULL)
        template[length++] = (CK_ATTRIBUTE){ CKA_ID, (void *)id->data, id->size };
    return target_search(target, template, length, count);
}

bool target_find_one(const struct target *target, CK_OBJECT_CLASS class, CK_OBJECT_HANDLE *object)
{
    const char *label = target->object_uri.values[URI_OBJECT].data;
    const char *noun = class == CKO_PRIVATE_KEY   ? "private key"
                       : class == CKO_PUBLIC_KEY  ? "public key"
                       : class == CKO_CERTIFICATE ? "certificate"
                                                  : "object";
    size_t count;
    CK_OBJECT_HANDLE *objects = target_find_all(target, class, &count);

    if (objects == NULL)
        return false;
    if (count == 1)
        *object = objects[0];
    else if (count > 1)
        output_error("%zu %ss fit; choose one by its label or URI:", count, noun);
    else if (target->object_uri.values[URI_ID].data != NULL)
        output_error("token \"%s\" has no %s that matches the URI", target->label, noun);
    else if (label != NULL)
        output_error("token \"%s\" has no %s labelled \"%s\"", target->label, noun, label);
    else
        output_error("token \"%s\" has no %s", target->label, noun);
    for (size_t i = 0; count > 1 && i < count && i < MAX_CANDIDATES_SHOWN; i++) {
        fputs("  ", stderr);
        target_print_uri(stderr, target, objects[i]);
        fputc('\n', stderr);
    }
    free(objects);
    return count == 1;
}

void *target_attribute(const struct target *target, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type,
                       size_t *size)
{
    CK_C_GetAttributeValue get = target->module->p11->C_GetAttributeValue;
    CK_ATTRIBUTE attribute = { type, NULL, 0 };

    *size = 0;
    if (get(target->session, object, &attribute, 1) != CKR_OK ||
        (attribute.pValue = calloc(attribute.ulValueLen + 1, 1)) == NULL)
        return NULL;
    if (get(target->session, object, &attribute, 1) != CKR_OK) {
        free(attribute.pValue);
        return NULL;
    }
    *size = attribute.ulValueLen;
    return attribute.pValue;
}

CK_ULONG target_number(const struct target *target, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type)
{
    CK_ULONG number = 0;
    CK_ATTRIBUTE attribute = { type, &number, sizeof(number) };
    CK_RV rv = target->module->p11->C_GetAttributeValue(target->session, object, &attribute, 1);

    return rv == CKR_OK ? number : CK_UNAVAILABLE_INFORMATION;
}

void target_print_uri(FILE *stream, const struct target *target, CK_OBJECT_HANDLE object)
{
    struct uri_object named = { .class = target_number(target, object, CKA_CLASS) };
    void *label = target_attribute(target, object, CKA_LABEL, &named.label_size);
    void *id = target_attribute(target, object, CKA_ID, &named.id_size);

    named.label = label;
    named.id = id;
    uri_print(stream, &target->info, &named);
    free(label);
    free(id);
}
