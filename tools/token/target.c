#include "tools/token/target.h"

#include "common/secret.h"
#include "tools/io/output.h"
#include "tools/io/password.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_CANDIDATES_SHOWN = 20 };

/* How a command line names a token. Each part that is not NULL must match. */
struct selector {
    const char *label;
    P11KitUri *token_uri, *object_uri;
};

static bool matches_uri(const struct module *module, P11KitUri *uri, CK_SLOT_ID id,
                        const CK_TOKEN_INFO *token)
{
    CK_INFO library;
    CK_SLOT_INFO slot;

    if (uri == NULL)
        return true;
    CK_SLOT_ID wanted = p11_kit_uri_get_slot_id(uri);
    return (wanted == (CK_SLOT_ID)-1 || wanted == id) && uri_matches_token(uri, token) &&
           module->p11->C_GetInfo(&library) == CKR_OK && p11_kit_uri_match_module_info(uri, &library) &&
           module->p11->C_GetSlotInfo(id, &slot) == CKR_OK && p11_kit_uri_match_slot_info(uri, &slot);
}

static bool matches(const struct module *module, const struct selector *selector, CK_SLOT_ID id,
                    const CK_TOKEN_INFO *token)
{
    const char *label = selector->label;
    size_t size = module_text_size(token->label, sizeof(token->label));

    return (label == NULL || (strlen(label) == size && memcmp(label, token->label, size) == 0)) &&
           matches_uri(module, selector->token_uri, id, token) &&
           matches_uri(module, selector->object_uri, id, token);
}

static bool read_token(const struct module *module, CK_SLOT_ID slot, CK_TOKEN_INFO *info)
{
    return module->p11->C_GetTokenInfo(slot, info) == CKR_OK && (info->flags & CKF_TOKEN_INITIALIZED);
}

/* The token that is wanted may be one that cannot be read, or that the daemon does not show to this user. */
static void report_no_match(const struct module *module, const CK_SLOT_ID *slots, size_t count,
                            const char *name)
{
    char missing[OUTPUT_MAX_TEXT];
    bool blank = false, any = false;
    CK_TOKEN_INFO info;

    if (name != NULL)
        snprintf(missing, sizeof(missing), "no token matches \"%s\"", name);
    else
        snprintf(missing, sizeof(missing), "there is no usable token");
    for (size_t i = 0; i < count; i++) {
        CK_RV rv = module->p11->C_GetTokenInfo(slots[i], &info);

        if (rv != CKR_OK && rv != CKR_TOKEN_NOT_PRESENT) {
            output_error("%s, and the one in slot %lu cannot be read: %s", missing, slots[i],
                         module_error(rv));
            return;
        }
        if (rv == CKR_OK && (info.flags & CKF_TOKEN_INITIALIZED))
            any = true;
        else
            blank = true;
    }
    if (!blank && config_daemon(&module->config)[0] != '\0')
        output_error("%s among those that the daemon's GPUHSM_ALLOW gives this user", missing);
    else if (!any && module->vendor != NULL)
        output_error("the store %s has no usable token; gpuhsm init makes one", module->config.store);
    else
        output_error("%s", missing);
}

static bool choose_token(struct target *target, const struct selector *selector, const char *name)
{
    const struct module *module = target->module;
    size_t count = 0, matching = 0;
    CK_SLOT_ID *slots = module_list_slots(module, &count);
    CK_TOKEN_INFO info;

    if (slots == NULL)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (read_token(module, slots[i], &info) && matches(module, selector, slots[i], &info)) {
            target->slot = slots[matching++] = slots[i];
            target->info = info;
        }
    }
    if (matching == 0) {
        report_no_match(module, slots, count, name);
    } else if (matching > 1) {
        output_error("%zu tokens match; choose one with --token, by label or URI:", matching);
        for (size_t i = 0; i < matching && i < MAX_CANDIDATES_SHOWN; i++) {
            if (read_token(module, slots[i], &target->info))
                target_list(target, &(CK_OBJECT_HANDLE){ CK_INVALID_HANDLE }, 1);
        }
    }
    free(slots);
    return matching == 1;
}

static void *keep(struct target *target, const void *data, size_t size)
{
    char *copy = memcpy(target->storage + target->storage_used, data, size);

    target->storage_used += size + 1;
    return copy;
}

static void keep_attribute(struct target *target, P11KitUri *uri, CK_ATTRIBUTE *attribute)
{
    const CK_ATTRIBUTE *given = p11_kit_uri_get_attribute(uri, attribute->type);

    if (given != NULL)
        *attribute =
            (CK_ATTRIBUTE){ given->type, keep(target, given->pValue, given->ulValueLen), given->ulValueLen };
}

/* Parses a name if it is a URI, and takes its pin-source. */
static bool read_uri(struct target *target, const char *name, P11KitUri **uri)
{
    if (name == NULL || !uri_recognise(name))
        return true;
    if ((*uri = uri_parse(name)) == NULL)
        return false;
    const char *pin_file = uri_pin_file(*uri);
    if (pin_file != NULL)
        target->pin_file = keep(target, pin_file, strlen(pin_file));
    return true;
}

bool target_open(struct target *target, const struct module *module, const char *token, const char *object,
                 CK_FLAGS flags)
{
    struct selector selector = { .label = token != NULL && !uri_recognise(token) ? token : NULL };

    memset(target, 0, sizeof(*target));
    target->module = module;
    target->object_class = TARGET_ANY_CLASS;
    target->object_label.type = CKA_LABEL;
    target->object_id.type = CKA_ID;
    bool ok = read_uri(target, token, &selector.token_uri) &&
              read_uri(target, object, &selector.object_uri) &&
              choose_token(target, &selector, token != NULL ? token : object);
    if (selector.object_uri != NULL) {
        const CK_ATTRIBUTE *class = p11_kit_uri_get_attribute(selector.object_uri, CKA_CLASS);

        if (class != NULL)
            target->object_class = *(const CK_OBJECT_CLASS *)class->pValue;
        keep_attribute(target, selector.object_uri, &target->object_label);
        keep_attribute(target, selector.object_uri, &target->object_id);
    } else if (object != NULL) {
        target->object_label = (CK_ATTRIBUTE){ CKA_LABEL, (void *)object, strlen(object) };
    }
    p11_kit_uri_free(selector.token_uri);
    p11_kit_uri_free(selector.object_uri);
    if (!ok)
        return false;
    memcpy(target->label, target->info.label,
           module_text_size(target->info.label, sizeof(target->info.label)));

    CK_RV rv =
        module->p11->C_OpenSession(target->slot, CKF_SERIAL_SESSION | flags, NULL, NULL, &target->session);
    if (rv != CKR_OK)
        output_error("cannot open token \"%s\": %s", target->label, module_error(rv));
    return rv == CKR_OK;
}

static bool is_locked(const CK_TOKEN_INFO *info, CK_USER_TYPE user)
{
    return info->flags & (user == CKU_SO ? CKF_SO_PIN_LOCKED : CKF_USER_PIN_LOCKED);
}

static bool is_last_try(const CK_TOKEN_INFO *info, CK_USER_TYPE user)
{
    return info->flags & (user == CKU_SO ? CKF_SO_PIN_FINAL_TRY : CKF_USER_PIN_FINAL_TRY);
}

static const char *pin_name(CK_USER_TYPE user)
{
    return user == CKU_SO ? "SO PIN" : "user PIN";
}

static const char *unlock_advice(CK_USER_TYPE user)
{
    return user == CKU_SO ? "; the store's owner clears the lock with gpuhsm pin --unlock --so"
                          : "; the store's owner clears the lock with gpuhsm pin --unlock";
}

const char *target_pin_state(const CK_TOKEN_INFO *info, CK_USER_TYPE user)
{
    if (user == CKU_USER && !(info->flags & CKF_USER_PIN_INITIALIZED))
        return "unset";
    return is_locked(info, user) ? "locked" : "ready";
}

void target_print_locks(const CK_TOKEN_INFO *info)
{
    for (CK_USER_TYPE user = CKU_SO; user <= CKU_USER; user++) {
        if (!is_locked(info, user))
            continue;
        printf("The %s of token \"", pin_name(user));
        output_text(info->label, module_text_size(info->label, sizeof(info->label)));
        printf("\" is locked%s\n", unlock_advice(user));
    }
}

bool target_has_format_1(const struct target *target)
{
    CK_TOKEN_INFO info;

    return target->module->p11->C_GetTokenInfo(target->slot, &info) == CKR_OK &&
           info.hardwareVersion.major == 1;
}

char *target_read_pin(const CK_TOKEN_INFO *info, CK_USER_TYPE user, const char *pin_file)
{
    char label[sizeof(info->label) + 1] = "";

    memcpy(label, info->label, module_text_size(info->label, sizeof(info->label)));
    if (is_last_try(info, user))
        output_error("warning: this is the last try before the %s of token \"%s\" locks", pin_name(user),
                     label);
    return password_read(user == CKU_SO ? &password_so_pin : &password_pin, pin_file, label,
                         PASSWORD_EXISTING);
}

char *target_read_new_pin(const struct password_source *source, const char *file, const char *label,
                          const CK_TOKEN_INFO *info)
{
    char *pin = password_read(source, file, label, PASSWORD_NEW);

    if (pin == NULL || (strlen(pin) >= info->ulMinPinLen && strlen(pin) <= info->ulMaxPinLen))
        return pin;
    output_error("the %s must have %lu to %lu bytes", source->name, info->ulMinPinLen, info->ulMaxPinLen);
    secret_free(pin);
    return NULL;
}

/* What a refused login has left of the tries. */
static const char *tries_advice(const struct target *target, CK_USER_TYPE user, CK_RV rv)
{
    CK_TOKEN_INFO info;

    if ((rv != CKR_PIN_INCORRECT && rv != CKR_PIN_LOCKED) || !read_token(target->module, target->slot, &info))
        return "";
    if (is_last_try(&info, user))
        return "; one last try is left before it locks";
    return is_locked(&info, user) ? unlock_advice(user) : "";
}

bool target_login_with(const struct target *target, CK_USER_TYPE user, const char *pin)
{
    CK_RV rv = target->module->p11->C_Login(target->session, user, (CK_UTF8CHAR *)pin, strlen(pin));

    if (rv == CKR_OK || rv == CKR_USER_ALREADY_LOGGED_IN)
        return true;
    const char *cause = module_error(rv);
    output_error("cannot log in to token \"%s\"%s: %s%s", target->label, user == CKU_SO ? " as the SO" : "",
                 cause, tries_advice(target, user, rv));
    return false;
}

bool target_login(const struct target *target, CK_USER_TYPE user, const char *pin_file)
{
    if (pin_file == NULL && user == CKU_USER)
        pin_file = target->pin_file;

    char *pin = target_read_pin(&target->info, user, pin_file);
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
    if (rv != CKR_OK)
        output_error("cannot search token \"%s\": %s", target->label, module_error(rv));
    p11->C_FindObjectsFinal(target->session);
    if (rv == CKR_OK)
        return objects;
    free(objects);
    *count = 0;
    return NULL;
}

CK_OBJECT_HANDLE *target_find_all(const struct target *target, CK_OBJECT_CLASS class, size_t *count)
{
    CK_ATTRIBUTE template[3];
    size_t length = 0;

    if (class == TARGET_ANY_CLASS)
        class = target->object_class;
    if (class != TARGET_ANY_CLASS)
        template[length++] = (CK_ATTRIBUTE){ CKA_CLASS, &class, sizeof(class) };
    if (target->object_label.pValue != NULL)
        template[length++] = target->object_label;
    if (target->object_id.pValue != NULL)
        template[length++] = target->object_id;
    return target_search(target, template, length, count);
}

CK_OBJECT_HANDLE *target_find_some(const struct target *target, CK_OBJECT_CLASS class, size_t *count)
{
    CK_OBJECT_CLASS wanted = class != TARGET_ANY_CLASS ? class : target->object_class;
    const char *label = target->object_label.pValue;
    const char *noun = wanted != TARGET_ANY_CLASS ? target_class_name(wanted) : "object";
    CK_OBJECT_HANDLE *objects = target_find_all(target, class, count);

    if (objects == NULL || *count > 0)
        return objects;
    if (target->object_id.pValue != NULL)
        output_error("token \"%s\" has no %s that matches the URI", target->label, noun);
    else if (label != NULL)
        output_error("token \"%s\" has no %s labelled \"%s\"", target->label, noun, label);
    else
        output_error("token \"%s\" has no %s", target->label, noun);
    free(objects);
    return NULL;
}

bool target_find_one(const struct target *target, CK_OBJECT_CLASS class, CK_OBJECT_HANDLE *object)
{
    size_t count;
    CK_OBJECT_HANDLE *objects = target_find_some(target, class, &count);

    if (objects == NULL)
        return false;
    if (count == 1) {
        *object = objects[0];
    } else {
        output_error("%zu %ss match; choose one by its label or URI:", count, target_class_name(class));
        target_list(target, objects, count < MAX_CANDIDATES_SHOWN ? count : MAX_CANDIDATES_SHOWN);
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

bool target_flag(const struct target *target, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type)
{
    CK_BBOOL flag = CK_FALSE;
    CK_ATTRIBUTE attribute = { type, &flag, sizeof(flag) };

    return target->module->p11->C_GetAttributeValue(target->session, object, &attribute, 1) == CKR_OK && flag;
}

const char *target_class_name(CK_OBJECT_CLASS class)
{
    static const char *const names[] = {
        [CKO_DATA] = "data object",        [CKO_CERTIFICATE] = "certificate", [CKO_PUBLIC_KEY] = "public key",
        [CKO_PRIVATE_KEY] = "private key", [CKO_SECRET_KEY] = "secret key",
    };

    return class < sizeof(names) / sizeof(*names) ? names[class] : "vendor object";
}

char *target_uri(const struct target *target, CK_OBJECT_HANDLE object)
{
    if (object == CK_INVALID_HANDLE)
        return uri_format(&target->info, NULL, 0);

    CK_OBJECT_CLASS class = target_number(target, object, CKA_CLASS);
    size_t label_size, id_size;
    void *label = target_attribute(target, object, CKA_LABEL, &label_size);
    void *id = target_attribute(target, object, CKA_ID, &id_size);
    CK_ATTRIBUTE attributes[] = { { CKA_CLASS, &class, sizeof(class) },
                                  { CKA_LABEL, label, label_size },
                                  { CKA_ID, id, id_size } };
    char *uri = uri_format(&target->info, attributes, sizeof(attributes) / sizeof(*attributes));

    free(label);
    free(id);
    return uri;
}

void target_print_uri(FILE *stream, const struct target *target, CK_OBJECT_HANDLE object)
{
    char *uri = target_uri(target, object);

    if (uri != NULL)
        fputs(uri, stream);
    else
        output_error("out of memory");
    free(uri);
}

void target_list(const struct target *target, const CK_OBJECT_HANDLE *objects, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        fputs("  ", stderr);
        target_print_uri(stderr, target, objects[i]);
        fputc('\n', stderr);
    }
}
