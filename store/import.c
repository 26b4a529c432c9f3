#include "store/import.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/random.h"
#include "store/records/encoding.h"
#include "store/records/envelope.h"
#include "store/records/token_key.h"

#include <stdlib.h>
#include <string.h>

/* In ordinary memory, because far less may be locked than a large token takes. */
struct sealed_object {
    uint8_t *data; /* NULL if it is absent */
    size_t size;
};

/* In secret memory. */
struct store_import {
    uint8_t key[SEAL_KEY_SIZE];
    struct sealed_object *objects;
    size_t count;
};

static const struct buffer no_context;

CK_RV store_import_new(size_t count, struct store_import **import)
{
    struct store_import *made = *import = secret_alloc(sizeof *made);

    if (!made || !(made->objects = calloc(count + 1, sizeof *made->objects)))
        return fail(CKR_HOST_MEMORY, "no memory for %zu objects", count);
    made->count = count;
    return random_bytes(made->key, sizeof made->key);
}

void store_import_remove(struct store_import *import, size_t index)
{
    free(import->objects[index].data);
    import->objects[index] = (struct sealed_object){ 0 };
}

void store_import_free(struct store_import *import)
{
    if (!import)
        return;
    for (size_t i = 0; i < import->count; i++)
        store_import_remove(import, i);
    free(import->objects);
    secret_free(import);
}

CK_RV store_import_set(struct store_import *import, size_t index, const struct attrs *attrs)
{
    struct buffer plain = { 0 }, sealed = { 0 };
    uint8_t *copy = NULL;

    encoding_put_attrs(&plain, attrs, ENCODING_WHOLE);
    CK_RV rv = plain.failed ? fail(CKR_HOST_MEMORY, "no memory to encode an object")
                            : seal_encrypt(import->key, &no_context, plain.data, plain.size, &sealed);
    if (rv == CKR_OK && !(copy = malloc(sealed.size)))
        rv = fail(CKR_HOST_MEMORY, "no memory to keep an object");
    if (copy) {
        store_import_remove(import, index);
        import->objects[index] =
            (struct sealed_object){ memcpy(copy, sealed.data, sealed.size), sealed.size };
    }
    buffer_clear(&plain);
    buffer_clear(&sealed);
    return rv;
}

CK_RV store_import_get(const struct store_import *import, size_t index, struct attrs *attrs)
{
    const struct sealed_object *object = &import->objects[index];
    struct buffer plain = { 0 };
    CK_RV rv = seal_decrypt(import->key, &no_context, object->data, object->size, &plain);

    if (rv == CKR_OK)
        rv = encoding_get(attrs, plain.data, plain.size, ENCODING_WHOLE);
    buffer_clear(&plain);
    return rv;
}

/* Leaves the key as the SO's login would have it. */
static CK_RV put_pins(struct store *store, struct store_token *token, struct store_key *key,
                      const struct new_pin pins[STORE_ROLES])
{
    CK_RV rv = CKR_OK;

    for (enum store_role role = 0; rv == CKR_OK && role < STORE_ROLES; role++) {
        memcpy(key->ring.public_keys[role], pins[role].public_key, X25519_SIZE);
        rv = record_replace_pin(store, &token->id, role, &pins[role].record);
    }
    if (rv == CKR_OK)
        rv = keyring_advance(store, token, key, STORE_SO, NULL);
    token_key_set_private(key, pins[STORE_SO].private_key);
    return rv == CKR_OK ? keyring_open(store, token, key) : rv;
}

static CK_RV put_objects(const struct store_access *access, const struct store_import *import,
                         struct counters *counters)
{
    CK_RV rv = CKR_OK;

    for (size_t i = 0; rv == CKR_OK && i < import->count; i++) {
        struct attrs attrs = { 0 };

        if (import->objects[i].data && (rv = store_import_get(import, i, &attrs)) == CKR_OK &&
            (rv = record_take_ids(access->store, counters, 1)) == CKR_OK)
            rv = envelope_put(access, counters->last_object, STORE_FIRST_REVISION, &attrs);
        attrs_clear(&attrs);
    }
    return rv;
}

CK_RV store_import_commit(struct store *store, const struct store_import *import,
                          const struct store_new_token *wanted)
{
    struct store_token token = { .id.slot = wanted->slot, .has_user_pin = true };
    struct new_pin pins[STORE_ROLES];
    struct store_key *key = NULL;
    struct counters counters;
    CK_RV rv = random_bytes(token.id.instance, sizeof token.id.instance);

    memcpy(token.label, wanted->label, sizeof token.label);
    memcpy(token.serial, wanted->serial, sizeof token.serial);
    if (rv == CKR_OK)
        rv = token_key_from_root(&token.id, NULL, &key);
    for (enum store_role role = 0; rv == CKR_OK && role < STORE_ROLES; role++)
        rv = token_key_wrap(key, &token.id, role, wanted->pins[role], wanted->pin_sizes[role], &pins[role]);
    if (rv != CKR_OK || (rv = transaction_begin(store, TRANSACTION_CREATE)) != CKR_OK)
        goto out;
    if ((rv = record_get_counters(store, &counters)) == CKR_OK &&
        (rv = record_check_blank_slot(store, wanted->slot, counters.tokens)) == CKR_OK &&
        (rv = record_choose_serial(store, counters.tokens, &token)) == CKR_OK &&
        (rv = put_pins(store, &token, key, pins)) == CKR_OK &&
        (rv = put_objects(&(struct store_access){ store, token.id, key }, import, &counters)) == CKR_OK) {
        counters.tokens++;
        rv = record_put_counters(store, &counters);
    }
    rv = transaction_end(store, rv);
out:
    store_key_release(key);
    secret_wipe(pins, sizeof pins);
    return rv;
}
