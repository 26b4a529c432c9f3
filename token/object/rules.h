/* The kinds of object, and the one table of what each attribute may be and do. */
#ifndef TOKEN_OBJECT_RULES_H
#define TOKEN_OBJECT_RULES_H

#include "store/attrs.h"

struct object_kind {
    const char *name;
    unsigned bit; /* stands for the kind in attribute_rule.kinds */
    CK_OBJECT_CLASS class;
    CK_ATTRIBUTE_TYPE subtype_attribute; /* CKA_KEY_TYPE or CKA_CERTIFICATE_TYPE; CKA_CLASS if it has none */
    CK_ULONG subtype;
    bool has_secrets;
    const struct key_family *family; /* NULL unless it is a key */
    /* Checks an imported object's values against one another, and adds those that follow from them. */
    CK_RV (*complete)(struct attrs *attrs);
};

enum value_form {
    FORM_BOOL,
    FORM_ULONG,
    FORM_ULONGS,
    FORM_BYTES,
    FORM_INTEGER, /* big-endian; kept without leading zeros */
    FORM_DATE,
    FORM_TEMPLATE,
};

/* With none of the flags about change, an attribute is fixed once its object exists. */
enum {
    RULE_REQUIRED = 1 << 0,   /* C_CreateObject needs it */
    RULE_NO_DEFAULT = 1 << 1, /* its kind works it out */
    RULE_GENERATED = 1 << 2,  /* a template for key generation may not give it */
    RULE_READ_ONLY = 1 << 3,  /* no template may give it */
    RULE_CHANGEABLE = 1 << 4,
    RULE_ONLY_TO_TRUE = 1 << 5,
    RULE_ONLY_TO_FALSE = 1 << 6,
    RULE_ONLY_IN_COPY = 1 << 7,
    RULE_SO_SETS = 1 << 8, /* only the SO may make it true */
    RULE_SECRET = 1 << 9,  /* sealed on disk, and hidden if the key is sensitive or unextractable */
};

struct attribute_rule {
    CK_ATTRIBUTE_TYPE type;
    const char *name;
    unsigned kinds;
    enum value_form form;
    unsigned flags;
    CK_ULONG fallback; /* the default of a CK_BBOOL or CK_ULONG; other forms default to empty */
};

extern const struct attribute_rule attribute_rules[];
extern const size_t attribute_rule_count;

/* NULL if the kind has no such attribute. With no kind, finds the first rule for the type. */
const struct attribute_rule *rules_find(const struct object_kind *kind, CK_ATTRIBUTE_TYPE type);

/* For messages. */
const char *rules_name(CK_ATTRIBUTE_TYPE type);

/* Any kind of this class, which tells the class's subtype_attribute.
 * These three give NULL if there is none. */
const struct object_kind *rules_kind_in_class(CK_OBJECT_CLASS class);
const struct object_kind *rules_kind(CK_OBJECT_CLASS class, CK_ULONG subtype);
const struct object_kind *rules_kind_of(const struct attrs *attrs);

/*
 * Anyone who can write to the store can forge a row that is not sealed. This refuses one that poses as a key
 * with secrets, or as a public key with the powers of a private one. A backup can hold any object, so this
 * also refuses bytes in place of a template, in which the reader would follow pointers, and the reverse.
 */
MUST_CHECK CK_RV rules_check_stored(const struct object_kind *kind, const struct attrs *attrs);

/* By its CKA_ALLOWED_MECHANISMS, where an empty list allows all. */
bool rules_allow_mechanism(const struct attrs *attrs, CK_MECHANISM_TYPE type);

/* Whether an object's attribute may be shown to the application, or matched in a search. */
bool rules_reveal(const struct attrs *attrs, const struct attr *attr);

#endif
