/* The client's calls on objects. */
#include "tests/support/client.h"

CK_OBJECT_HANDLE client_create(CK_SESSION_HANDLE session, struct attrs attrs)
{
    CK_OBJECT_HANDLE object = CK_INVALID_HANDLE;
    CHECK_OK(p11->C_CreateObject(session, attrs.items, attrs.count, &object));
    CHECK(object != CK_INVALID_HANDLE);
    return object;
}

CK_RV client_try_create(CK_SESSION_HANDLE session, struct attrs attrs)
{
    return p11->C_CreateObject(session, attrs.items, attrs.count, &(CK_OBJECT_HANDLE){ 0 });
}

CK_OBJECT_HANDLE client_copy(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct attrs changes)
{
    CK_OBJECT_HANDLE copy = CK_INVALID_HANDLE;
    CHECK_OK(p11->C_CopyObject(session, object, changes.items, changes.count, &copy));
    CHECK(copy != CK_INVALID_HANDLE && copy != object);
    return copy;
}

CK_RV client_try_copy(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct attrs changes)
{
    return p11->C_CopyObject(session, object, changes.items, changes.count, &(CK_OBJECT_HANDLE){ 0 });
}

CK_RV client_set(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct attrs changes)
{
    return p11->C_SetAttributeValue(session, object, changes.items, changes.count);
}

struct bytes client_get(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type)
{
    CK_ATTRIBUTE attribute = { type, NULL, 0 };
    CK_RV rv = p11->C_GetAttributeValue(session, object, &attribute, 1);
    CHECK_MSG(rv == CKR_OK, "reading attribute %#lx gives %#lx", type, rv);
    attribute.pValue = test_alloc(attribute.ulValueLen);
    CHECK_OK(p11->C_GetAttributeValue(session, object, &attribute, 1));
    return (struct bytes){ attribute.pValue, attribute.ulValueLen };
}

CK_RV client_try_get(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type)
{
    return p11->C_GetAttributeValue(session, object, &(CK_ATTRIBUTE){ type, NULL, 0 }, 1);
}

void client_check_attrs(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, struct attrs want)
{
    for (CK_ATTRIBUTE *item = want.items; item < want.items + want.count; item++)
        bytes_check_same(__FILE__, __LINE__, test_format("attribute %#lx", item->type),
                         client_get(session, object, item->type),
                         (struct bytes){ item->pValue, item->ulValueLen });
}

static size_t search(CK_SESSION_HANDLE session, struct attrs match, CK_OBJECT_HANDLE *last)
{
    size_t total = 0;
    CK_OBJECT_HANDLE found[7];
    CK_ULONG count = 0;
    CHECK_OK(p11->C_FindObjectsInit(session, match.items, match.count));
    do {
        CHECK_OK(p11->C_FindObjects(session, found, TEST_COUNT(found), &count));
        CHECK(count <= TEST_COUNT(found));
        total += count;
        if (count > 0)
            *last = found[count - 1];
    } while (count > 0);
    CHECK_OK(p11->C_FindObjectsFinal(session));
    return total;
}

size_t client_count(CK_SESSION_HANDLE session, struct attrs match)
{
    CK_OBJECT_HANDLE last = CK_INVALID_HANDLE;
    return search(session, match, &last);
}

CK_OBJECT_HANDLE client_find(CK_SESSION_HANDLE session, struct attrs match)
{
    CK_OBJECT_HANDLE object = CK_INVALID_HANDLE;
    CHECK_EQ(search(session, match, &object), 1);
    return object;
}

CK_RV client_generate(CK_SESSION_HANDLE session, struct attrs public_attrs, struct attrs private_attrs,
                      struct key_pair *pair)
{
    return p11->C_GenerateKeyPair(session, MECH(CKM_RSA_PKCS_KEY_PAIR_GEN), public_attrs.items,
                                  public_attrs.count, private_attrs.items, private_attrs.count,
                                  &pair->public_key, &pair->private_key);
}
