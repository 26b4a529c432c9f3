/* A JSON Web Key, or a set of them (RFC 7517, 7518 and 8037). */
#include "tools/keyfile/internal.h"

#include "common/secret.h"

#include <jansson.h>
#include <openssl/ec.h>
#include <stdlib.h>
#include <string.h>

static const char *get_text(const json_t *key, const char *name)
{
    const char *text = json_string_value(json_object_get(key, name));

    return text != NULL ? text : "";
}

/* Appends the member's bytes, if the key has it. */
static bool get_bytes(const struct keyfile *file, const json_t *key, const char *name, struct buffer *out)
{
    const char *text = get_text(key, name);
    struct buffer digits = { 0 };

    if (json_object_get(key, name) == NULL)
        return true;
    for (const char *at = text; *at != '\0'; at++)
        buffer_put_u8(&digits, *at == '-' ? '+' : *at == '_' ? '/' : (uint8_t)*at);
    buffer_put(&digits, "===", -strlen(text) % 4);
    bool ok = !digits.failed && keyfile_decode_base64((char *)digits.data, digits.size, out);
    buffer_clear(&digits);
    return ok || keyfile_refuse(file, "the JWK's \"%s\" is not valid base64url", name);
}

static bool read_certificates(struct keyfile *file, const json_t *chain)
{
    bool ok = true;

    for (size_t i = 0; ok && i < json_array_size(chain); i++) {
        const json_t *text = json_array_get(chain, i);
        struct buffer der = { 0 };
        bool decoded = keyfile_decode_base64(json_string_value(text), json_string_length(text), &der);

        ok = keyfile_count_part(file) &&
             keyfile_add_certificate(
                 file, decoded ? d2i_X509(NULL, &(const uint8_t *){ der.data }, (long)der.size) : NULL);
        buffer_clear(&der);
    }
    return ok;
}

static bool read_key(struct keyfile *file, const json_t *key)
{
    static const char *const rsa_names[NUMBERS] = { "n", "e", "d", "p", "q", "dp", "dq", "qi" };
    const char *type = get_text(key, "kty");
    struct keyfile_numbers numbers = { 0 };
    struct buffer *point = &numbers.part[CURVE_POINT];
    bool ok = true, is_ec = strcmp(type, "EC") == 0;

    if (json_object_get(key, "oth") != NULL)
        return keyfile_refuse(file, "RSA keys with more than two primes are not supported");
    if (strcmp(type, "RSA") == 0) {
        for (size_t i = 0; ok && i < NUMBERS; i++)
            ok = get_bytes(file, key, rsa_names[i], &numbers.part[i]);
        ok = ok && keyfile_add_rsa(file, &numbers);
    } else if (is_ec || strcmp(type, "OKP") == 0) {
        if (is_ec)
            buffer_put_u8(point, POINT_CONVERSION_UNCOMPRESSED);
        ok = get_bytes(file, key, "x", point) && get_bytes(file, key, "y", point) &&
             get_bytes(file, key, "d", &numbers.part[CURVE_SECRET]) &&
             keyfile_add_on_curve(file, get_text(key, "crv"), &numbers);
    } else {
        ok = keyfile_refuse(file, "cannot import a JWK of the type \"%s\", only RSA, EC and OKP", type);
    }
    keyfile_numbers_clear(&numbers);
    return ok && read_certificates(file, json_object_get(key, "x5c"));
}

static bool read_set(struct keyfile *file, const json_t *top)
{
    const json_t *keys = json_is_array(top) ? top : json_object_get(top, "keys");
    size_t count = keys != NULL ? json_array_size(keys) : 1, chosen;
    const char *names[KEYFILE_MAX_PARTS];

    if (count == 0 || count > KEYFILE_MAX_PARTS)
        return keyfile_refuse(file, "a JWK set must hold 1 to %d keys", KEYFILE_MAX_PARTS);
    for (size_t i = 0; i < count; i++)
        names[i] = get_text(keys != NULL ? json_array_get(keys, i) : top, "kid");
    return keyfile_choose_entry(file, names, count, &chosen) &&
           read_key(file, keys != NULL ? json_array_get(keys, chosen) : top);
}

bool keyfile_read_jwk(struct keyfile *file, const char *text)
{
    json_error_t error;

    json_set_alloc_funcs(secret_alloc, secret_free);
    json_t *top = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    /* Jansson's own message quotes the text, which may be the secret. */
    bool ok = top != NULL
                  ? read_set(file, top)
                  : keyfile_refuse(file, "the JWK is truncated, or not valid JSON at line %d", error.line);
    json_decref(top);
    json_set_alloc_funcs(malloc, free);
    secret_wipe(&error, sizeof(error));
    return ok;
}
