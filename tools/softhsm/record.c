/* docs/internals/softhsm.md describes the format. */
#include "tools/softhsm/record.h"

#include "common/secret.h"

#include <errno.h>
#include <openssl/evp.h>
#include <string.h>

enum { BLOCK_SIZE = 16, SALT_SIZE = 8, LEAST_HASHES = 1500 };

/* How numbers are written: in files always in one way, and in a database's blobs in the writer's. */
struct layout {
    size_t size, form_size;
    bool big_endian;
};

static const struct layout in_files = { 8, 8, true };
static const struct layout in_memory[] = { { 8, 4, false }, { 8, 4, true }, { 4, 4, false }, { 4, 4, true } };
#define FOR_EACH_MACHINE(layout)                                                                             \
    for (const struct layout *(layout) = in_memory; (layout) < in_memory + 4; (layout)++)

static const char malformed[] = "it is damaged or cut short";

void record_fail(struct record *record, const char *fault, int error)
{
    if (record->fault == NULL) {
        record->fault = fault;
        record->error = error;
    }
}

static CK_ULONG find(const struct record *record, CK_ATTRIBUTE_TYPE type)
{
    CK_ULONG i = 0;

    while (i < record->count && record->items[i].type != type)
        i++;
    return i;
}

struct reader record_get(const struct record *record, CK_ATTRIBUTE_TYPE type)
{
    CK_ULONG i = find(record, type);

    return i < record->count
               ? (struct reader){ .data = record->items[i].pValue, .size = record->items[i].ulValueLen }
               : (struct reader){ 0 };
}

CK_ULONG record_get_number(const struct record *record, CK_ATTRIBUTE_TYPE type)
{
    CK_ULONG i = find(record, type);

    if (i < record->count && record->forms[i] == RECORD_BOOL)
        return *(const CK_BBOOL *)record->items[i].pValue;
    if (i < record->count && record->forms[i] == RECORD_NUMBER)
        return *(const CK_ULONG *)record->items[i].pValue;
    return CK_UNAVAILABLE_INFORMATION;
}

void record_clear(struct record *record)
{
    for (CK_ULONG i = 0; i < record->count; i++) {
        const CK_ATTRIBUTE *item = &record->items[i], *nested = item->pValue;

        for (size_t k = 0; record->forms[i] == RECORD_TEMPLATE && k < item->ulValueLen / sizeof(*nested); k++)
            secret_free(nested[k].pValue);
        secret_free(item->pValue);
    }
    record->count = 0;
    record->fault = NULL;
    record->error = 0;
}

/* The module follows the pointers in a template, so nothing else may stand in one's place. */
static bool is_template(CK_ATTRIBUTE_TYPE type)
{
    return (type & CKF_ARRAY_ATTRIBUTE) && !(type & CKA_VENDOR_DEFINED) && type != CKA_ALLOWED_MECHANISMS;
}

/* Room for a value, or NULL. */
static void *reserve(struct record *record, CK_ATTRIBUTE_TYPE type, enum record_form form, size_t size)
{
    void *value = NULL;

    if (record->fault != NULL || find(record, type) < record->count)
        return NULL;
    if (record->count == RECORD_MAX_ITEMS || is_template(type) != (form == RECORD_TEMPLATE)) {
        record_fail(record, malformed, 0);
    } else if ((value = secret_alloc(size)) == NULL) {
        record_fail(record, "it cannot be read", ENOMEM);
    } else {
        record->forms[record->count] = form;
        record->items[record->count++] = (CK_ATTRIBUTE){ type, value, size };
    }
    return value;
}

static bool add(struct record *record, CK_ATTRIBUTE_TYPE type, enum record_form form, const void *value,
                size_t size)
{
    void *room = reserve(record, type, form, size);

    if (room != NULL && size > 0)
        memcpy(room, value, size);
    return room != NULL;
}

void record_add_number(struct record *record, CK_ATTRIBUTE_TYPE type, enum record_form form, uint64_t value)
{
    /* As a machine of 32 bits writes CK_UNAVAILABLE_INFORMATION. */
    CK_ULONG number = value == UINT32_MAX ? CK_UNAVAILABLE_INFORMATION : (CK_ULONG)value;

    if (form == RECORD_BOOL)
        add(record, type, form, &(CK_BBOOL){ value != 0 }, sizeof(CK_BBOOL));
    else
        add(record, type, form, &number, sizeof(number));
}

static uint64_t get_number(struct reader *in, const struct layout *layout, size_t size)
{
    const uint8_t *bytes = reader_get(in, size);
    uint64_t number = 0;

    for (size_t i = 0; bytes != NULL && i < size; i++)
        number = number << 8 | bytes[layout->big_endian ? i : size - 1 - i];
    return number;
}

/* A count, and that many units. */
static struct reader get_part(struct reader *in, const struct layout *layout, size_t unit)
{
    uint64_t count = get_number(in, layout, layout->size);

    in->failed |= count > in->size / unit;
    size_t size = in->failed ? 0 : (size_t)count * unit;
    return (struct reader){ .data = reader_get(in, size), .size = size };
}

static void add_mechanisms(struct record *record, CK_ATTRIBUTE_TYPE type, struct reader list,
                           const struct layout *layout)
{
    size_t count = list.size / layout->size;
    CK_MECHANISM_TYPE *types = reserve(record, type, RECORD_MECHANISMS, count * sizeof(*types));

    for (size_t i = 0; types != NULL && i < count; i++)
        types[i] = get_number(&list, layout, layout->size);
}

/* Nothing says what machine wrote a list, so this finds the one for which its numbers are least. */
static void add_mechanisms_from_memory(struct record *record, CK_ATTRIBUTE_TYPE type, struct reader list)
{
    const struct layout *best = NULL;
    uint64_t least = (uint64_t)UINT32_MAX + 1;

    FOR_EACH_MACHINE(layout)
    {
        struct reader in = list;
        uint64_t greatest = 0;

        while (in.size > 0 && !in.failed) {
            uint64_t number = get_number(&in, layout, layout->size);
            greatest = number > greatest ? number : greatest;
        }
        if (!in.failed && greatest < least) {
            best = layout;
            least = greatest;
        }
    }
    if (best != NULL)
        add_mechanisms(record, type, list, best);
    else
        record_fail(record, malformed, 0);
}

static void add_bytes(struct record *record, CK_ATTRIBUTE_TYPE type, struct reader value)
{
    if (type == CKA_ALLOWED_MECHANISMS)
        add_mechanisms_from_memory(record, type, value);
    else
        add(record, type, RECORD_BYTES, value.data, value.size);
}

static void add_items(struct record *record, struct reader in, const struct layout *layout, bool nested);

/* False if it is malformed in this layout. */
static bool add_template(struct record *record, CK_ATTRIBUTE_TYPE type, struct reader in,
                         const struct layout *layout)
{
    struct record nested = { 0 };

    add_items(&nested, in, layout, true);
    bool good = nested.fault == NULL;
    if (!good || !add(record, type, RECORD_TEMPLATE, nested.items, nested.count * sizeof(*nested.items)))
        record_clear(&nested);
    return good;
}

static void add_items(struct record *record, struct reader in, const struct layout *layout, bool nested)
{
    while (in.size > 0 && record->fault == NULL) {
        uint64_t type = get_number(&in, layout, layout->size);
        uint64_t form = get_number(&in, layout, layout->form_size), number = 0;
        struct reader part = { 0 };

        if (form == RECORD_BOOL || form == RECORD_NUMBER)
            number = get_number(&in, layout, form == RECORD_BOOL ? 1 : layout->size);
        else
            part = get_part(&in, layout, form == RECORD_MECHANISMS && layout == &in_files ? layout->size : 1);

        bool good = !in.failed && type <= UINT32_MAX && find(record, type) == record->count;
        if (good && (form == RECORD_BOOL || form == RECORD_NUMBER))
            record_add_number(record, type, (enum record_form)form, number);
        else if (good && form == RECORD_BYTES)
            add_bytes(record, type, part);
        else if (good && form == RECORD_MECHANISMS)
            add_mechanisms(record, type, part, layout);
        else if (!good || form != RECORD_TEMPLATE || nested || !add_template(record, type, part, layout))
            record_fail(record, malformed, 0);
    }
}

void record_add_file(struct record *record, struct reader file)
{
    reader_get_u64(&file); /* a count of its changes */
    if (file.failed || file.size == 0)
        record_fail(record, "it is empty", 0);
    add_items(record, file, &in_files, false);
}

void record_add_blob(struct record *record, CK_ATTRIBUTE_TYPE type, enum record_form form,
                     struct reader value)
{
    if (form == RECORD_BYTES) {
        add_bytes(record, type, value);
        return;
    }
    FOR_EACH_MACHINE(layout)
    {
        if (add_template(record, type, value, layout))
            return;
    }
    record_fail(record, malformed, 0);
}

/* ---- Encryption */

/* An IV and then AES-256-CBC with padding. The result, of *size bytes, is for secret_free. NULL on failure.
 */
static uint8_t *decrypt(const uint8_t *key, struct reader in, size_t *size)
{
    const uint8_t *iv = reader_get(&in, BLOCK_SIZE);
    uint8_t *plain = secret_alloc(in.size + BLOCK_SIZE);
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int most = 0, rest = 0;
    bool good = key != NULL && iv != NULL && plain != NULL && cipher != NULL &&
                EVP_DecryptInit_ex2(cipher, EVP_aes_256_cbc(), key, iv, NULL) &&
                EVP_DecryptUpdate(cipher, plain, &most, in.data, (int)in.size) &&
                EVP_DecryptFinal_ex(cipher, plain + most, &rest);

    EVP_CIPHER_CTX_free(cipher);
    secret_wipe_stack(SECRET_STACK_SHALLOW);
    *size = good ? (size_t)most + (size_t)rest : 0;
    if (good)
        return plain;
    secret_free(plain);
    return NULL;
}

static bool stretch(const uint8_t salt[SALT_SIZE], const char *pin, uint8_t key[RECORD_KEY_SIZE])
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool good = hash != NULL && EVP_DigestInit_ex2(hash, EVP_sha256(), NULL) &&
                EVP_DigestUpdate(hash, salt, SALT_SIZE) && EVP_DigestUpdate(hash, pin, strlen(pin)) &&
                EVP_DigestFinal_ex(hash, key, NULL);

    for (int i = 1; good && i < LEAST_HASHES + salt[SALT_SIZE - 1]; i++)
        good = EVP_DigestInit_ex2(hash, NULL, NULL) && EVP_DigestUpdate(hash, key, RECORD_KEY_SIZE) &&
               EVP_DigestFinal_ex(hash, key, NULL);
    EVP_MD_CTX_free(hash);
    return good;
}

bool record_unwrap_key(struct reader wrapped, const char *pin, uint8_t key[RECORD_KEY_SIZE])
{
    static const uint8_t magic[] = { 'R', 'J', 'R' };
    const uint8_t *salt = reader_get(&wrapped, SALT_SIZE);
    size_t size = 0;
    uint8_t *plain = salt != NULL && stretch(salt, pin, key) ? decrypt(key, wrapped, &size) : NULL;
    bool good = size == sizeof(magic) + RECORD_KEY_SIZE && memcmp(plain, magic, sizeof(magic)) == 0;

    secret_wipe(key, RECORD_KEY_SIZE);
    if (good)
        memcpy(key, plain + sizeof(magic), RECORD_KEY_SIZE);
    secret_free(plain);
    return good;
}

void record_decrypt(struct record *record, const uint8_t *key)
{
    if (record_get_number(record, CKA_PRIVATE) == CK_FALSE)
        return;
    for (CK_ULONG i = 0; i < record->count; i++) {
        CK_ATTRIBUTE *item = &record->items[i];
        /* Most versions of SoftHSM leave dates in the clear. */
        bool is_date = item->type == CKA_START_DATE || item->type == CKA_END_DATE;
        size_t size = 0;

        if (record->forms[i] != RECORD_BYTES || item->ulValueLen == 0 ||
            (is_date && item->ulValueLen == sizeof(CK_DATE)))
            continue;
        uint8_t *plain = decrypt(key, record_get(record, item->type), &size);
        if (plain == NULL)
            record_fail(record, "it is damaged, or from another token: the token's key does not decrypt it",
                        0);
        secret_free(item->pValue);
        *item = (CK_ATTRIBUTE){ item->type, plain, size };
    }
}
