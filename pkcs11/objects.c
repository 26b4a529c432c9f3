/* Entry points: objects, searches, and generating, wrapping, deriving and encapsulating keys. */
#include "pkcs11/call.h"
#include "token/exchange/deriving.h"
#include "token/exchange/encapsulation.h"
#include "token/exchange/wrapping.h"
#include "token/object/manage.h"
#include "token/object/search.h"

CK_RV C_CreateObject(CK_SESSION_HANDLE session, CK_ATTRIBUTE *items, CK_ULONG length, CK_OBJECT_HANDLE *made)
{
    FORWARD(C_CreateObject, session, items, length, made);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, is_array(items, length) && made);
    if (rv == CKR_OK)
        rv = manage_create(call.session, &(struct template){ items, length }, 1, made);
    return call_end(&call, rv);
}

CK_RV C_CopyObject(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE *items, CK_ULONG length,
                   CK_OBJECT_HANDLE *made)
{
    FORWARD(C_CopyObject, session, object, items, length, made);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, is_array(items, length) && made);
    if (rv == CKR_OK)
        rv = manage_copy(call.session, object, (struct template){ items, length }, made);
    return call_end(&call, rv);
}

CK_RV C_DestroyObject(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object)
{
    FORWARD(C_DestroyObject, session, object);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, true);
    if (rv == CKR_OK)
        rv = manage_destroy(call.session, object);
    return call_end(&call, rv);
}

CK_RV C_GetObjectSize(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ULONG *size)
{
    FORWARD(C_GetObjectSize, session, object, size);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, size != NULL);
    if (rv == CKR_OK)
        rv = manage_get_size(call.session, object, size);
    return call_end(&call, rv);
}

CK_RV C_GetAttributeValue(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE *items,
                          CK_ULONG length)
{
    FORWARD(C_GetAttributeValue, session, object, items, length);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, is_array(items, length));
    if (rv == CKR_OK)
        rv = manage_get(call.session, object, items, length);
    return call_end(&call, rv);
}

CK_RV C_SetAttributeValue(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE *items,
                          CK_ULONG length)
{
    FORWARD(C_SetAttributeValue, session, object, items, length);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, is_array(items, length));
    if (rv == CKR_OK)
        rv = manage_set(call.session, object, (struct template){ items, length });
    return call_end(&call, rv);
}

CK_RV C_FindObjectsInit(CK_SESSION_HANDLE session, CK_ATTRIBUTE *items, CK_ULONG length)
{
    FORWARD(C_FindObjectsInit, session, items, length);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, is_array(items, length));
    if (rv == CKR_OK)
        rv = search_begin(call.session, (struct template){ items, length });
    return call_end(&call, rv);
}

CK_RV C_FindObjects(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE *found, CK_ULONG room, CK_ULONG *length)
{
    FORWARD(C_FindObjects, session, found, room, length);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, is_array(found, room) && length);
    if (rv == CKR_OK)
        rv = search_next(call.session, found, room, length);
    return call_end(&call, rv);
}

CK_RV C_FindObjectsFinal(CK_SESSION_HANDLE session)
{
    FORWARD(C_FindObjectsFinal, session);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, true);
    if (rv == CKR_OK)
        rv = search_end(call.session);
    return call_end(&call, rv);
}

CK_RV C_GenerateKeyPair(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_ATTRIBUTE *public_items,
                        CK_ULONG public_length, CK_ATTRIBUTE *private_items, CK_ULONG private_length,
                        CK_OBJECT_HANDLE *public_key, CK_OBJECT_HANDLE *private_key)
{
    FORWARD(C_GenerateKeyPair, session, mechanism, public_items, public_length, private_items, private_length,
            public_key, private_key);
    struct call call;
    CK_RV rv = call_begin_session(&call, session,
                                  mechanism && is_array(public_items, public_length) &&
                                      is_array(private_items, private_length) && public_key && private_key);
    if (rv == CKR_OK)
        rv =
            manage_generate_pair(call.session, mechanism, (struct template){ public_items, public_length },
                                 (struct template){ private_items, private_length }, public_key, private_key);
    return call_end(&call, rv);
}

CK_RV C_GenerateKey(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_ATTRIBUTE *items, CK_ULONG length,
                    CK_OBJECT_HANDLE *key)
{
    FORWARD(C_GenerateKey, session, mechanism, items, length, key);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, mechanism && is_array(items, length) && key);
    if (rv == CKR_OK)
        rv = manage_generate_secret(call.session, mechanism, (struct template){ items, length }, key);
    return call_end(&call, rv);
}

CK_RV C_WrapKey(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE wrapping_key,
                CK_OBJECT_HANDLE key, CK_BYTE *wrapped, CK_ULONG *wrapped_size)
{
    FORWARD(C_WrapKey, session, mechanism, wrapping_key, key, wrapped, wrapped_size);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, mechanism && wrapped_size);
    if (rv == CKR_OK)
        rv = wrapping_wrap(call.session, mechanism, wrapping_key, key,
                           (struct output){ wrapped, wrapped_size });
    return call_end(&call, rv);
}

CK_RV C_UnwrapKey(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE unwrapping_key,
                  CK_BYTE *wrapped, CK_ULONG wrapped_size, CK_ATTRIBUTE *items, CK_ULONG length,
                  CK_OBJECT_HANDLE *key)
{
    FORWARD(C_UnwrapKey, session, mechanism, unwrapping_key, wrapped, wrapped_size, items, length, key);
    struct call call;
    CK_RV rv = call_begin_session(
        &call, session, mechanism && is_array(wrapped, wrapped_size) && is_array(items, length) && key);
    if (rv == CKR_OK)
        rv = wrapping_unwrap(call.session, mechanism, unwrapping_key, (struct bytes){ wrapped, wrapped_size },
                             (struct template){ items, length }, key);
    return call_end(&call, rv);
}

CK_RV C_DeriveKey(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE base_key,
                  CK_ATTRIBUTE *items, CK_ULONG length, CK_OBJECT_HANDLE *key)
{
    FORWARD(C_DeriveKey, session, mechanism, base_key, items, length, key);
    struct call call;
    CK_RV rv = call_begin_session(&call, session, mechanism && is_array(items, length) && key);
    if (rv == CKR_OK)
        rv = deriving_derive(call.session, mechanism, base_key, (struct template){ items, length }, key);
    return call_end(&call, rv);
}

CK_RV C_EncapsulateKey(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE public_key,
                       CK_ATTRIBUTE *attributes, CK_ULONG count, CK_BYTE *ciphertext,
                       CK_ULONG *ciphertext_size, CK_OBJECT_HANDLE *key)
{
    if (!ciphertext)
        key = NULL; /* a question about size makes none */
    FORWARD(C_EncapsulateKey, session, mechanism, public_key, attributes, count, ciphertext, ciphertext_size,
            key);
    struct call call;
    CK_RV rv = call_begin_session(
        &call, session, mechanism && is_array(attributes, count) && ciphertext_size && (key || !ciphertext));
    if (rv == CKR_OK)
        rv = encapsulation_encapsulate(call.session, mechanism, public_key,
                                       (struct template){ attributes, count },
                                       (struct output){ ciphertext, ciphertext_size }, key);
    return call_end(&call, rv);
}

/* The size is a number, as in the standard, even where p11-kit's header has it as a pointer. */
CK_RV C_DecapsulateKey(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE private_key,
                       CK_ATTRIBUTE *attributes, CK_ULONG count, CK_BYTE *ciphertext,
                       cryptoki_decapsulate_size ciphertext_size, CK_OBJECT_HANDLE *key)
{
    CK_ULONG size = (CK_ULONG)ciphertext_size;
    FORWARD(C_DecapsulateKey, session, mechanism, private_key, attributes, count, ciphertext, size, key);
    struct call call;
    CK_RV rv = call_begin_session(
        &call, session, mechanism && is_array(attributes, count) && is_array(ciphertext, size) && key);
    if (rv == CKR_OK)
        rv = encapsulation_decapsulate(call.session, mechanism, private_key,
                                       (struct template){ attributes, count },
                                       (struct bytes){ ciphertext, size }, key);
    return call_end(&call, rv);
}
