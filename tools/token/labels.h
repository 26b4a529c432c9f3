/* The labels and ids that a command line gives to tokens and objects. Failures are reported here. */
#ifndef TOOLS_TOKEN_LABELS_H
#define TOOLS_TOKEN_LABELS_H

#include "tools/token/target.h"

enum { LABELS_MAX_LABEL = 1024, LABELS_MAX_ID = 255, TOKEN_LABEL_SIZE = 32 };

/* Start from { 0 }, and have options set the strings. Each may stay NULL. */
struct labels {
    const char *token, *object; /* labels or URIs */
    const char *label, *hex_id, *type;

    uint8_t id[LABELS_MAX_ID]; /* from labels_check on */
    size_t id_size;
    CK_OBJECT_CLASS class; /* of type, or TARGET_ANY_CLASS */
};

/* False for EXIT_USAGE. An object that is to be made needs a label, and one that is looked for any name. */
enum labels_use { LABELS_TO_MAKE, LABELS_TO_FIND, LABELS_OPTIONAL };
MUST_CHECK bool labels_check(struct labels *labels, enum labels_use use);

/* target_open, with the label, id and type added to what target_find_all looks for. */
MUST_CHECK bool labels_open(const struct labels *labels, struct target *target, const struct module *module,
                            CK_FLAGS flags);

MUST_CHECK bool labels_open_slot(struct target *target, const struct module *module, CK_SLOT_ID slot,
                                 CK_FLAGS flags);

MUST_CHECK bool labels_generate_id(struct labels *labels, const struct target *target);

/* Generates an id, or if one was given, refuses it when any object has it. */
MUST_CHECK bool labels_choose_unused_id(struct labels *labels, const struct target *target,
                                        const char *subject);

/*
 * Call it before the checks of a new object's label and id. If making the object then gives
 * GPUHSM_NAME_TAKEN, another process has overtaken them: start again from here.
 */
MUST_CHECK bool labels_begin_checks(struct target *target);

/*
 * Without --id, a label must be new among the objects of a class, or it could not name the object. A key
 * shares it with no other key but its own half, so choose the id first.
 */
MUST_CHECK bool labels_check_unused(const struct labels *labels, const struct target *target,
                                    CK_OBJECT_CLASS class, const char *subject);

/* The objects of any class with this id, as target_search gives them. */
CK_OBJECT_HANDLE *labels_find_id(const struct labels *labels, const struct target *target, size_t *count);

/* Says that the id belongs to this object. The message starts with subject. */
void labels_report_taken(const struct labels *labels, const struct target *target, CK_OBJECT_HANDLE holder,
                         const char *subject);

/* Pads a new token's label, given plainly or as a URI. Refuses one that padding would change. */
MUST_CHECK bool labels_pad_token(const char *name, CK_UTF8CHAR label[TOKEN_LABEL_SIZE]);

/*
 * Where a token with this label goes: the slot of the one that has it already, or else the blank one. info
 * tells which.
 */
MUST_CHECK bool labels_find_slot(const struct module *module, const CK_UTF8CHAR label[TOKEN_LABEL_SIZE],
                                 CK_SLOT_ID *slot, CK_TOKEN_INFO *info);

/* A padded label as a string. */
const char *labels_unpad(const CK_UTF8CHAR label[TOKEN_LABEL_SIZE], char text[TOKEN_LABEL_SIZE + 1]);

#endif
