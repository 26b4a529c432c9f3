#include "tools/token/parts.h"

#include "tools/io/output.h"
#include "tools/token/key_attributes.h"

#include <stdlib.h>
#include <string.h>

/* The bytes settle it even for an algorithm that this OpenSSL lacks. */
static bool same_info(const struct target *target, CK_OBJECT_HANDLE one, CK_OBJECT_HANDLE other)
{
    size_t size, other_size;
    void *info = target_attribute(target, one, CKA_PUBLIC_KEY_INFO, &size);
    void *other_info = target_attribute(target, other, CKA_PUBLIC_KEY_INFO, &other_size);
    bool same = size > 0 && size == other_size && memcmp(info, other_info, size) == 0;

    free(info);
    free(other_info);
    return same;
}

static bool read_key_id(const struct target *target, CK_OBJECT_HANDLE object, uint8_t id[SHA_DIGEST_LENGTH])
{
    EVP_PKEY *key = key_attributes_read_public_key(target, object);
    bool ok = key_attributes_key_id(key, id);

    EVP_PKEY_free(key);
    return ok;
}

bool parts_share_key(const struct target *target, CK_OBJECT_HANDLE one, CK_OBJECT_HANDLE other)
{
    uint8_t id[SHA_DIGEST_LENGTH], other_id[SHA_DIGEST_LENGTH];

    return one == other || same_info(target, one, other) ||
           (read_key_id(target, one, id) && read_key_id(target, other, other_id) &&
            memcmp(id, other_id, sizeof(id)) == 0);
}

bool parts_include(const CK_OBJECT_HANDLE *parts, size_t count, CK_OBJECT_HANDLE object)
{
    for (size_t i = 0; i < count; i++) {
        if (parts[i] == object)
            return true;
    }
    return false;
}

static CK_OBJECT_HANDLE *find_alike(const struct target *target, CK_OBJECT_HANDLE object,
                                    CK_ATTRIBUTE_TYPE type, size_t *count)
{
    size_t size;
    void *value = target_attribute(target, object, type, &size);
    CK_OBJECT_HANDLE *found = target_search(target, &(CK_ATTRIBUTE){ type, value, size }, 1, count);

    free(value);
    return found;
}

/* A certificate under the id of a second copy of the key belongs to that copy. */
static bool is_lone_certificate(const struct target *target, CK_OBJECT_HANDLE object)
{
    size_t count = 0;
    bool lone = target_number(target, object, CKA_CLASS) == CKO_CERTIFICATE;
    CK_OBJECT_HANDLE *alike = lone ? find_alike(target, object, CKA_ID, &count) : NULL;

    for (size_t i = 0; lone && i < count; i++)
        lone = target_number(target, alike[i], CKA_CLASS) != CKO_PRIVATE_KEY ||
               !parts_share_key(target, object, alike[i]);
    free(alike);
    return lone;
}

CK_OBJECT_HANDLE *parts_find(const struct target *target, CK_OBJECT_HANDLE object, size_t *count)
{
    size_t ids = 0, labels = 0;
    CK_OBJECT_HANDLE *by_id = find_alike(target, object, CKA_ID, &ids);
    CK_OBJECT_HANDLE *by_label = by_id != NULL ? find_alike(target, object, CKA_LABEL, &labels) : NULL;
    CK_OBJECT_HANDLE *parts = by_label != NULL ? calloc(1 + ids + labels, sizeof(*parts)) : NULL;

    *count = 0;
    if (parts != NULL)
        parts[(*count)++] = object;
    else if (by_label != NULL)
        output_error("out of memory");
    for (size_t i = 0; parts != NULL && i < ids + labels; i++) {
        CK_OBJECT_HANDLE other = i < ids ? by_id[i] : by_label[i - ids];

        if (!parts_include(parts, *count, other) && parts_share_key(target, object, other) &&
            (i < ids || is_lone_certificate(target, other)))
            parts[(*count)++] = other;
    }
    free(by_id);
    free(by_label);
    return parts;
}
