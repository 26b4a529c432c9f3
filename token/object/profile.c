#include "token/object/profile.h"

#include "token/object/registry.h"
#include "token/object/template.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_CERTIFICATES_EXAMINED = 1000 }; /* NSS asks for the profiles each time that it starts */

static const CK_ULONG profiles[] = { CKP_BASELINE_PROVIDER, CKP_EXTENDED_PROVIDER, CKP_AUTHENTICATION_TOKEN,
                                     CKP_PUBLIC_CERTIFICATES_TOKEN };

/* It is not in the table of kinds, so no application can make one. */
static const struct object_kind profile_kind = { .name = "profile", .class = CKO_PROFILE };

static CK_RV describe(CK_ULONG profile, struct attrs *attrs)
{
    static const CK_ATTRIBUTE_TYPE denied[] = { CKA_PRIVATE, CKA_MODIFIABLE, CKA_COPYABLE, CKA_DESTROYABLE };
    char id[32];
    CK_RV rv =
        attrs_set_bytes(attrs, CKA_UNIQUE_ID, id, (size_t)snprintf(id, sizeof id, "profile-%lu", profile));
    if (rv == CKR_OK)
        rv = attrs_set_ulong(attrs, CKA_CLASS, CKO_PROFILE);
    if (rv == CKR_OK)
        rv = attrs_set_ulong(attrs, CKA_PROFILE_ID, profile);
    if (rv == CKR_OK)
        rv = attrs_set_bool(attrs, CKA_TOKEN, true);
    for (size_t i = 0; rv == CKR_OK && i < sizeof denied / sizeof denied[0]; i++)
        rv = attrs_set_bool(attrs, denied[i], false);
    return rv;
}

CK_RV profile_add_all_inlock(struct slot *slot)
{
    size_t present = 0;
    CK_RV rv = CKR_OK;
    for (struct object *object = LIST_FIRST(&slot->profiles); object; object = LIST_NEXT(object, in_session))
        present++;
    for (size_t i = present; rv == CKR_OK && i < sizeof profiles / sizeof profiles[0]; i++) {
        struct draft draft = { .kind = &profile_kind };
        if ((rv = describe(profiles[i], &draft.attrs)) == CKR_OK)
            rv = registry_add_profile_inlock(slot, &draft);
        attrs_clear(&draft.attrs);
    }
    return rv;
}

static CK_RV check_has_public_key(const struct store_access *access, uint64_t certificate, bool *has)
{
    struct store_object stored = { 0 };
    uint64_t *keys = NULL;
    size_t count = 0;
    CK_RV rv = store_object_read(access, certificate, &stored);
    struct bytes id = attr_bytes(&stored.attrs, CKA_ID);
    CK_ATTRIBUTE wanted[] = { { CKA_CLASS, &(CK_OBJECT_CLASS){ CKO_PUBLIC_KEY }, sizeof(CK_OBJECT_CLASS) },
                              { CKA_ID, (void *)id.data, id.size } };
    bool needs_key = id.size > 0 && attrs_get_ulong(&stored.attrs, CKA_CERTIFICATE_CATEGORY, 0) !=
                                        CK_CERTIFICATE_CATEGORY_AUTHORITY;
    if (rv == CKR_OK && needs_key)
        rv = store_object_find(access, wanted, 2, &keys, &count);
    *has = rv == CKR_OK && (!needs_key || count > 0);
    free(keys);
    attrs_clear(&stored.attrs);
    return rv;
}

CK_RV profile_check_certificates(struct slot *slot, bool *are_public)
{
    CK_ATTRIBUTE wanted = { CKA_CLASS, &(CK_OBJECT_CLASS){ CKO_CERTIFICATE }, sizeof(CK_OBJECT_CLASS) };
    uint64_t *certificates = NULL;
    size_t count = 0;
    struct view view;
    CK_RV rv = view_begin(slot, &view);
    view.access.key = NULL; /* what counts is what a client sees without a login */
    if (rv == CKR_OK && !view.blank)
        rv = store_object_find(&view.access, &wanted, 1, &certificates, &count);
    *are_public = rv == CKR_OK && count <= MOST_CERTIFICATES_EXAMINED;
    for (size_t i = 0; *are_public && i < count; i++)
        rv = check_has_public_key(&view.access, certificates[i], are_public);
    free(certificates);
    view_end(&view);
    return rv == CKR_HOST_MEMORY ? rv : CKR_OK; /* a damaged certificate costs only this profile */
}
