#include "token/object/profile.h"

#include "token/object/registry.h"

#include <stdio.h>

/* The last one lets NSS read certificates without asking for a PIN. */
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
