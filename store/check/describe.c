/* The head of a damaged object still has its tags, which confirm a guess at its class and its label. */
#include "store/check/describe.h"

#include "store/records/encoding.h"
#include "store/records/envelope.h"

#include <inttypes.h>
#include <stdio.h>

/* A key's other half and its certificate are usually made with it, and under its label. */
enum { NEIGHBOURS = 2 };

static bool has_tag(const struct store_access *access, const struct head *head, enum tag_column column,
                    const void *value, size_t size)
{
    int64_t tag;

    return row_compute_tag(head->sealing == SEALING_WHOLE ? access->key : NULL, column, value, size, &tag) ==
               CKR_OK &&
           tag == head->tags[column];
}

const char *describe_class(CK_OBJECT_CLASS class)
{
    static const char *const nouns[] = { [CKO_DATA] = "data",
                                         [CKO_CERTIFICATE] = "certificate",
                                         [CKO_PUBLIC_KEY] = "public key",
                                         [CKO_PRIVATE_KEY] = "private key",
                                         [CKO_SECRET_KEY] = "secret key" };

    return class < sizeof nouns / sizeof *nouns ? nouns[class] : NULL;
}

static const char *guess_class(const struct store_access *access, const struct head *head)
{
    for (CK_OBJECT_CLASS class = 0; describe_class(class); class ++)
        if (has_tag(access, head, TAG_CLASS, &class, sizeof class))
            return describe_class(class);
    return head->sealing == SEALING_WHOLE ? "private" : "public";
}

/* Reads whatever attributes it can of an object, damaged or not. */
static CK_RV read_any_attrs(const struct store_access *access, uint64_t id, struct attrs *attrs)
{
    struct head heads[ROW_TABLES];
    struct body body;
    CK_RV rv = row_get_heads(access->store, id, heads);

    if (rv != CKR_OK || heads[ROW_OBJECTS].slot == ROW_NO_SLOT ||
        (rv = row_get_body(access->store, id, &body)) != CKR_OK)
        return rv;
    if (body.clear.size > 0)
        return encoding_get(attrs, body.clear.data, body.clear.size, ENCODING_PUBLIC);
    return envelope_open(access, &heads[ROW_OBJECTS], &body, attrs);
}

static bool try_label(const struct store_access *access, const struct head *head, const struct attrs *attrs,
                      char name[DESCRIPTION_SIZE])
{
    const struct attr *label = attrs_find(attrs, CKA_LABEL);

    if (!label || label->size == 0 || !has_tag(access, head, TAG_LABEL, label->value, label->size))
        return false;
    snprintf(name, DESCRIPTION_SIZE, "object %" PRId64 " (%s \"%.*s\")", head->id, guess_class(access, head),
             label->size < LABEL_SHOWN ? (int)label->size : LABEL_SHOWN, (const char *)label->value);
    return true;
}

void describe_object(const struct store_access *access, const struct head *head, const struct attrs *known,
                     char name[DESCRIPTION_SIZE])
{
    bool named = try_label(access, head, known, name);

    for (int offset = -NEIGHBOURS; offset <= NEIGHBOURS && !named; offset++) {
        struct attrs attrs = { 0 };

        named = read_any_attrs(access, (uint64_t)head->id + (uint64_t)offset, &attrs) != CKR_HOST_MEMORY &&
                try_label(access, head, &attrs, name);
        attrs_clear(&attrs);
    }
    if (!named)
        snprintf(name, DESCRIPTION_SIZE, "object %" PRId64 " (%s)", head->id, guess_class(access, head));
}
