#include "store/backup/losses.h"

#include "common/log.h"
#include "store/check/describe.h"
#include "store/check/finding.h"
#include "store/check/salvage.h"
#include "store/records/encoding.h"
#include "store/records/envelope.h"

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
        encoding_put_attrs(&bytes, attrs, ENCODING_WHOLE);
    }
    if (bytes.failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to compare an object with a backup");
    else
        seal_mac(contents->key, bytes.data, bytes.size, fingerprint);
    buffer_clear(&bytes);
    return rv;
}

/* Of a key beyond repair, only the tags of its class, id and label are left to know it by. */
static void fingerprint_of_tags(const struct backup_contents *contents, const struct head *head,
                                uint8_t fingerprint[SEAL_MAC_SIZE])
{
    seal_mac(contents->key, head->tags, sizeof head->tags, fingerprint);
}

CK_RV losses_add_saved(struct backup_contents *contents, const struct attrs *attrs)
{
    bool key = is_key(attrs);
    uint8_t *fingerprints = buffer_extend(&contents->fingerprints, key ? 2 * SEAL_MAC_SIZE : SEAL_MAC_SIZE);
    struct head head = { 0 };

    if (!fingerprints)
        return fail(CKR_HOST_MEMORY, "no memory to list the objects of a backup");
    CK_RV rv = fingerprint_of(contents, attrs, fingerprints);
    if (rv == CKR_OK && key && (rv = envelope_fill_head(&contents->token, attrs, &head)) == CKR_OK)
        fingerprint_of_tags(contents, &head, fingerprints + SEAL_MAC_SIZE);
    return rv;
}

static int compare_fingerprints(const void *one, const void *other)
{
    return memcmp(one, other, SEAL_MAC_SIZE);
}

static bool is_saved(const struct backup_contents *contents, const uint8_t fingerprint[SEAL_MAC_SIZE])
{
    const struct buffer *saved = &contents->fingerprints;

    return saved->size > 0 && bsearch(fingerprint, saved->data, saved->size / SEAL_MAC_SIZE, SEAL_MAC_SIZE,
                                      compare_fingerprints);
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
    uint8_t fingerprint[SEAL_MAC_SIZE];

    if (!attrs) {
        count_key(state->losses, (uint64_t)head->id);
        finding_add(&state->losses->report, "object %" PRId64 ", which cannot be opened", head->id);
        return CKR_OK;
    }
    CK_RV rv = fingerprint_of(state->contents, attrs, fingerprint);
    if (rv != CKR_OK || is_saved(state->contents, fingerprint))
        return rv;
    if (is_key(attrs)) {
        count_key(state->losses, (uint64_t)head->id);
        name_key(state->losses, attrs);
    } else {
        state->losses->others++;
    }
    return CKR_OK;
}

/* Someone may yet recover what a repair cannot, so such a key too is lost unless the backup has its like. */
static CK_RV compare_lost(const struct comparison *state, const struct damaged *object)
{
    const struct store_access *access = &state->contents->token;
    const struct head *head = row_best_head(object->heads);
    uint8_t fingerprint[SEAL_MAC_SIZE];
    char name[DESCRIPTION_SIZE];
    bool key = false;

    for (CK_OBJECT_CLASS class = CKO_PUBLIC_KEY; class <= CKO_SECRET_KEY; class ++) {
        int64_t tag;
        CK_RV rv = row_compute_tag(head->sealing == SEALING_WHOLE ? access->key : NULL, TAG_CLASS, &class,
                                   sizeof class, &tag);
        if (rv != CKR_OK)
            return rv;
        key |= tag == head->tags[TAG_CLASS];
    }
    fingerprint_of_tags(state->contents, head, fingerprint);
    if (!key || is_saved(state->contents, fingerprint)) {
        state->losses->damaged++;
        return CKR_OK;
    }
    count_key(state->losses, object->id);
    describe_object(access, head, &object->attrs, name);
    finding_add(&state->losses->report, "%s, which is damaged", name);
    return CKR_OK;
}

/* A damaged key that a repair would mend counts like a sound one. */
CK_RV losses_find(struct backup_contents *contents, struct store_losses *losses)
{
    struct comparison state = { contents, losses };
    struct buffer *saved = &contents->fingerprints;
    struct salvage salvage = { 0 };

    if (saved->size > 0)
        qsort(saved->data, saved->size / SEAL_MAC_SIZE, SEAL_MAC_SIZE, compare_fingerprints);
    CK_RV rv = salvage_token(&contents->token, &(struct salvage_visitor){ compare, NULL, &state }, &salvage);
    for (size_t i = 0; rv == CKR_OK && i < salvage.count; i++) {
        const struct damaged *object = &salvage.objects[i];

        if (salvage_recovered(object))
            rv = compare(&state, &object->head, &object->attrs);
        else if (salvage_undecided(object))
            rv = compare(&state, row_best_head(object->heads), NULL);
        else if (object->fate == FATE_LOST)
            rv = compare_lost(&state, object);
    }
    salvage_clear(&salvage);
    return rv;
}
