#include "store/backup/losses.h"

#include "common/log.h"
#include "store/check/describe.h"
#include "store/check/finding.h"
#include "store/check/salvage.h"
#include "store/records/encoding.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ID_SHOWN = 20 };

struct comparison {
    const struct backup_contents *contents;
    struct store_losses *losses;
};

static bool is_key(const struct attrs *attrs)
{
    CK_OBJECT_CLASS class = attrs_get_ulong(attrs, CKA_CLASS, CKO_DATA);

    return class == CKO_PUBLIC_KEY || class == CKO_PRIVATE_KEY || class == CKO_SECRET_KEY;
}

/* A key is known by its value, under whatever label, id and uses. Any other object must be equal in all. */
static CK_RV fingerprint_of(const struct backup_contents *contents, const struct attrs *attrs,
                            uint8_t fingerprint[SEAL_MAC_SIZE])
{
    static const CK_ATTRIBUTE_TYPE identity[] = {
        CKA_CLASS, CKA_KEY_TYPE, CKA_MODULUS, CKA_PUBLIC_EXPONENT, CKA_EC_PARAMS, CKA_EC_POINT, CKA_VALUE
    };
    struct buffer bytes = { 0 };
    CK_RV rv = CKR_OK;

    if (is_key(attrs)) {
        for (size_t i = 0; i < sizeof identity / sizeof *identity; i++) {
            const struct attr *attr = attrs_find(attrs, identity[i]);
            buffer_put_field(&bytes, attr ? attr->value : NULL, attr ? attr->size : 0);
        }
    } else {
        encoding_put(&bytes, attrs, ENCODING_WHOLE);
    }
    if (bytes.failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to compare an object with a backup");
    else
        seal_mac(contents->key, bytes.data, bytes.size, fingerprint);
    buffer_clear(&bytes);
    return rv;
}

CK_RV losses_add_saved(struct backup_contents *contents, const struct attrs *attrs)
{
    uint8_t *fingerprint = buffer_extend(&contents->fingerprints, SEAL_MAC_SIZE);

    return fingerprint ? fingerprint_of(contents, attrs, fingerprint)
                       : fail(CKR_HOST_MEMORY, "no memory to list the objects of a backup");
}

static int compare_fingerprints(const void *one, const void *other)
{
    return memcmp(one, other, SEAL_MAC_SIZE);
}

static void count_key(struct store_losses *losses, uint64_t id)
{
    losses->keys++;
    if (id > losses->newest_key)
        losses->newest_key = id;
}

static void name_key(struct store_losses *losses, const struct attrs *attrs)
{
    const struct attr *label = attrs_find(attrs, CKA_LABEL), *id = attrs_find(attrs, CKA_ID);
    int shown = !label ? 0 : label->size < LABEL_SHOWN ? (int)label->size : LABEL_SHOWN;
    char digits[2 * ID_SHOWN + 1] = "";

    for (size_t i = 0; id && i < id->size && i < ID_SHOWN; i++)
        snprintf(digits + 2 * i, sizeof "00", "%02x", id->value[i]);
    finding_add(&losses->report, "%s \"%.*s\"%s%s%s", describe_class(attrs_get_ulong(attrs, CKA_CLASS, 0)),
                shown, shown ? (const char *)label->value : "", digits[0] ? ", id " : "", digits,
                id && id->size > ID_SHOWN ? "..." : "");
}

/* What cannot be opened may be a key, and counts as one. */
static CK_RV compare(void *context, const struct head *head, const struct attrs *attrs)
{
    const struct comparison *state = context;
    const struct buffer *saved = &state->contents->fingerprints;
    uint8_t fingerprint[SEAL_MAC_SIZE];

    if (!attrs) {
        count_key(state->losses, (uint64_t)head->id);
        finding_add(&state->losses->report, "object %" PRId64 ", which cannot be opened", head->id);
        return CKR_OK;
    }
    CK_RV rv = fingerprint_of(state->contents, attrs, fingerprint);
    if (rv != CKR_OK || (saved->size > 0 && bsearch(fingerprint, saved->data, saved->size / SEAL_MAC_SIZE,
                                                    SEAL_MAC_SIZE, compare_fingerprints)))
        return rv;
    if (is_key(attrs)) {
        count_key(state->losses, (uint64_t)head->id);
        name_key(state->losses, attrs);
    } else {
        state->losses->others++;
    }
    return CKR_OK;
}

/* A damaged key that a repair would mend counts like a sound one. One beyond repair is lost already. */
CK_RV losses_find(const struct store_access *access, struct backup_contents *contents,
                  struct store_losses *losses)
{
    struct comparison state = { contents, losses };
    struct buffer *saved = &contents->fingerprints;
    struct salvage salvage = { 0 };

    if (saved->size > 0)
        qsort(saved->data, saved->size / SEAL_MAC_SIZE, SEAL_MAC_SIZE, compare_fingerprints);
    CK_RV rv = salvage_token(access, &(struct salvage_visitor){ compare, NULL, &state }, &salvage);
    for (size_t i = 0; rv == CKR_OK && i < salvage.count; i++) {
        const struct damaged *object = &salvage.objects[i];

        if (salvage_recovered(object))
            rv = compare(&state, &object->head, &object->attrs);
        else if (salvage_undecided(object))
            rv = compare(&state, row_best_head(object->heads), NULL);
        else
            losses->damaged += object->fate == FATE_LOST;
    }
    salvage_clear(&salvage);
    return rv;
}
