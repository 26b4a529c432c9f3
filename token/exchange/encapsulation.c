#include "token/exchange/encapsulation.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/lattice/ml_kem.h"
#include "token/exchange/parent.h"
#include "token/mechanism/secret/keys.h"

#include <string.h>

struct exchange {
    struct session *session;
    enum function use;
    const CK_MECHANISM *given;
    CK_OBJECT_HANDLE key;
    struct parent parent;
    struct draft draft;
    size_t size;     /* of the new key, which takes the start of the secret */
    uint8_t *result; /* in secret memory: the secret, and then any ciphertext */
};

static CK_RV start_key(struct exchange *exchange, struct template template)
{
    struct attrs *attrs = &exchange->draft.attrs;
    CK_RV rv =
        parent_read(exchange->session, exchange->use, exchange->given, exchange->key, &exchange->parent);
    if (rv != CKR_OK)
        return rv;
    const struct attrs *imposed = attr_template(&exchange->parent.attrs, exchange->use == FUNCTION_ENCAPSULATE
                                                                             ? CKA_ENCAPSULATE_TEMPLATE
                                                                             : CKA_DECAPSULATE_TEMPLATE);
    rv = parent_start_child(exchange->session, imposed, template, TEMPLATE_GENERATE, &exchange->draft);
    if (rv != CKR_OK || (rv = secret_wanted_size(attrs, &exchange->size)) != CKR_OK)
        return rv;
    if (exchange->size == 0)
        exchange->size = ML_KEM_SECRET_SIZE;
    if (exchange->size > ML_KEM_SECRET_SIZE)
        return fail(CKR_TEMPLATE_INCONSISTENT, "ML-KEM gives only %d bytes", ML_KEM_SECRET_SIZE);
    if (attrs_get_bool(attrs, CKA_TRUSTED, false))
        return fail(CKR_TEMPLATE_INCONSISTENT,
                    "this key could be decapsulated again, so it cannot be trusted");
    /* PKCS#11 sets this default. */
    if (!template_has(template, CKA_EXTRACTABLE) && !attrs_find(imposed, CKA_EXTRACTABLE))
        rv = attrs_set_bool(attrs, CKA_EXTRACTABLE, true);
    return rv == CKR_OK ? parent_check_cut(attrs, exchange->size) : rv;
}

static CK_RV add_key(struct exchange *exchange, struct bytes input, CK_ULONG result_size,
                     CK_OBJECT_HANDLE *made)
{
    if (!(exchange->result = secret_alloc(result_size)))
        return fail(CKR_HOST_MEMORY, "no memory for a shared secret");
    CK_RV rv = operation_run_once(exchange->session, exchange->use, exchange->given, exchange->key, input,
                                  (struct output){ exchange->result, &result_size });
    if (rv == CKR_OK)
        rv = secret_set_value(&exchange->draft.attrs, exchange->result, exchange->size);
    return rv == CKR_OK ? registry_add(exchange->session, &exchange->draft, 1, made) : rv;
}

static void clear(struct exchange *exchange)
{
    secret_free(exchange->result);
    attrs_clear(&exchange->draft.attrs);
    attrs_clear(&exchange->parent.attrs);
}

CK_RV encapsulation_encapsulate(struct session *session, const CK_MECHANISM *given,
                                CK_OBJECT_HANDLE public_key, struct template template,
                                struct output ciphertext, CK_OBJECT_HANDLE *made)
{
    struct exchange exchange = {
        .session = session, .use = FUNCTION_ENCAPSULATE, .given = given, .key = public_key
    };
    CK_RV rv = start_key(&exchange, template);
    const struct lattice_set *set =
        lattice_set_by_id(CKK_ML_KEM, attrs_get_ulong(&exchange.parent.attrs, CKA_PARAMETER_SET, 0));
    size_t size = set ? set->output_size : 0;
    if (rv == CKR_OK)
        rv = output_reserve(ciphertext, size);
    if (rv == CKR_OK && ciphertext.items &&
        (rv = add_key(&exchange, (struct bytes){ 0 }, ML_KEM_SECRET_SIZE + size, made)) == CKR_OK)
        memcpy(ciphertext.items, exchange.result + ML_KEM_SECRET_SIZE, size);
    clear(&exchange);
    return rv;
}

CK_RV encapsulation_decapsulate(struct session *session, const CK_MECHANISM *given,
                                CK_OBJECT_HANDLE private_key, struct template template,
                                struct bytes ciphertext, CK_OBJECT_HANDLE *made)
{
    struct exchange exchange = {
        .session = session, .use = FUNCTION_DECAPSULATE, .given = given, .key = private_key
    };
    CK_RV rv = start_key(&exchange, template);
    if (rv == CKR_OK)
        rv = add_key(&exchange, ciphertext, ML_KEM_SECRET_SIZE, made);
    clear(&exchange);
    return rv;
}
