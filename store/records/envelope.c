#include "store/records/envelope.h"

#include "common/log.h"
#include "crypto/digest.h"
#include "store/records/encoding.h"
#include "store/records/lookup.h"
#include "store/records/token_key.h"

#include <inttypes.h>
#include <string.h>

enum { KIND_OBJECT = 'O', CHECKSUM_SIZE = SHA256_DIGEST_LENGTH };

const char envelope_unknown_epoch[] = "is sealed under a key that the token's keyring lacks";

static enum sealing sealing_of(const struct attrs *attrs)
{
    if (attrs_get_bool(attrs, CKA_PRIVATE, false))
        return SEALING_WHOLE;
    for (size_t i = 0; i < attrs->count; i++)
        if (attrs->items[i].secret)
            return SEALING_SECRETS;
    return SEALING_NONE;
}

static bool any_withheld(const struct attrs *attrs)
{
    for (size_t i = 0; i < attrs->count; i++)
        if (attrs->items[i].withheld)
            return true;
    return false;
}

/* What the seal authenticates. The instance names the token, so the slot is left out. */
static void put_context(struct buffer *out, const struct store_token_id *token, const struct head *head,
                        const struct body *body)
{
    buffer_put_u8(out, KIND_OBJECT);
    buffer_put_u32(out, body->format);
    buffer_put(out, token->instance, sizeof token->instance);
    buffer_put_u64(out, (uint64_t)head->id);
    buffer_put_u64(out, (uint64_t)head->revision);
    buffer_put_u64(out, (uint64_t)head->sealing);
    for (size_t i = 0; i < TAG_COLUMNS; i++)
        buffer_put_u64(out, (uint64_t)head->tags[i]);
    buffer_put_field(out, body->clear.data, body->clear.size);
}

static void checksum_of(const struct buffer *context, const struct reader *sealed, uint8_t out[CHECKSUM_SIZE])
{
    struct digest digest;

    digest_init(&digest, &digest_sha256);
    digest_update(&digest, context->data, context->size);
    digest_update(&digest, sealed->data, sealed->size);
    digest_final(&digest, out);
}

static struct reader view(const struct buffer *buffer)
{
    return (struct reader){ .data = buffer->data, .size = buffer->size };
}

CK_RV envelope_fill_head(const struct store_access *access, const struct attrs *attrs, struct head *head)
{
    CK_RV rv = CKR_OK;

    head->slot = access->token.slot;
    head->sealing = sealing_of(attrs);
    if (any_withheld(attrs))
        return fail(CKR_USER_NOT_LOGGED_IN, "an object that was read without its secrets cannot be written");
    if (head->sealing != SEALING_NONE)
        rv = token_key_require(access->key, &access->token);

    for (enum tag_column column = 0; rv == CKR_OK && column < TAG_COLUMNS; column++) {
        const struct attr *attr = attrs_find(attrs, row_tag_attributes[column]);
        bool indexed = attr && !attr->secret;
        rv = row_compute_tag(head->sealing == SEALING_WHOLE ? access->key : NULL, column,
                             indexed ? attr->value : NULL, indexed ? attr->size : 0, &head->tags[column]);
    }
    return rv;
}

CK_RV envelope_put(const struct store_access *access, uint64_t id, uint64_t revision,
                   const struct attrs *attrs)
{
    return envelope_put_in(access, access->key ? keyring_newest_epoch(access->key) : KEYRING_FIRST_EPOCH, id,
                           revision, attrs);
}

CK_RV envelope_put_in(const struct store_access *access, uint64_t epoch, uint64_t id, uint64_t revision,
                      const struct attrs *attrs)
{
    struct buffer clear = { 0 }, plain = { 0 }, context = { 0 }, sealed = { 0 };
    struct head head = { .id = (int64_t)id, .revision = (int64_t)revision };
    uint8_t checksum[CHECKSUM_SIZE];
    struct body body = { .checksum = { .data = checksum, .size = sizeof checksum } };
    CK_RV rv = envelope_fill_head(access, attrs, &head);

    if (rv != CKR_OK)
        return rv;
    const uint8_t *key = head.sealing != SEALING_NONE ? keyring_sealing_key(access->key, epoch) : NULL;
    if (head.sealing != SEALING_NONE && !key)
        return transaction_damage(access->store, "object", id, envelope_unknown_epoch);
    body.format = key && epoch != KEYRING_FIRST_EPOCH ? 2 : 1;
    if (body.format > 1)
        buffer_put_u64(&sealed, epoch);
    if (head.sealing != SEALING_WHOLE)
        encoding_put_attrs(&clear, attrs, ENCODING_PUBLIC);
    encoding_put_attrs(&plain, attrs, head.sealing == SEALING_WHOLE ? ENCODING_WHOLE : ENCODING_SECRETS);
    body.clear = view(&clear);
    put_context(&context, &access->token, &head, &body);

    if (clear.failed || plain.failed || context.failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to encode an object");
    else if (clear.size + plain.size > STORE_MAX_OBJECT_SIZE)
        rv = fail(CKR_DEVICE_MEMORY, "an object of %zu bytes is too large to store; the limit is %d",
                  clear.size + plain.size, STORE_MAX_OBJECT_SIZE);
    else if (key)
        rv = seal_encrypt(key, &context, plain.data, plain.size, &sealed);
    buffer_clear(&plain);

    if (rv == CKR_OK) {
        body.sealed = view(&sealed);
        checksum_of(&context, &body.sealed, checksum);
        rv = row_insert(access->store, &head, &body);
    }
    if (rv == CKR_OK)
        rv = lookup_put(access, &head, attrs);
    buffer_clear(&clear);
    buffer_clear(&context);
    buffer_clear(&sealed);
    return rv;
}

CK_RV envelope_checksum(const struct store_token_id *token, const struct head *head, const struct body *body,
                        uint8_t checksum[CHECKSUM_SIZE])
{
    struct buffer context = { 0 };

    put_context(&context, token, head, body);
    checksum_of(&context, &body->sealed, checksum);
    CK_RV rv = context.failed ? fail(CKR_HOST_MEMORY, "no memory to hash an object") : CKR_OK;
    buffer_clear(&context);
    return rv;
}

uint64_t envelope_epoch(const struct body *body)
{
    struct reader sealed = body->sealed;

    return body->format > 1 ? reader_get_u64(&sealed) : KEYRING_FIRST_EPOCH;
}

static CK_RV unseal(const struct store_access *access, const struct head *head, const struct body *body,
                    const struct buffer *context, enum encoding_part part, struct attrs *attrs)
{
    struct buffer plain = { 0 };
    struct reader sealed = body->sealed;
    CK_RV rv = token_key_require(access->key, &access->token);

    if (rv != CKR_OK)
        return rv;
    const uint8_t *key = keyring_sealing_key(access->key, envelope_epoch(body));
    if (!key && access->key->stale)
        return fail(CKR_USER_NOT_LOGGED_IN, "object %" PRId64 " was made after a change of PIN; log in again",
                    head->id);
    if (!key)
        return transaction_damage(access->store, "object", (uint64_t)head->id, envelope_unknown_epoch);
    if (body->format > 1)
        (void)reader_get_u64(&sealed);
    if ((rv = seal_decrypt(key, context, sealed.data, sealed.size, &plain)) == CKR_OK &&
        (rv = encoding_get(attrs, plain.data, plain.size, part)) == CKR_OK && any_withheld(attrs))
        rv = CKR_DATA_INVALID;
    buffer_clear(&plain);
    return rv;
}

static CK_RV decode(const struct store_access *access, const struct head *head, const struct body *body,
                    const struct buffer *context, struct attrs *attrs)
{
    CK_RV rv;

    if (head->sealing == SEALING_WHOLE) {
        rv = unseal(access, head, body, context, ENCODING_WHOLE, attrs);
    } else {
        rv = encoding_get(attrs, body->clear.data, body->clear.size, ENCODING_PUBLIC);
        if (rv == CKR_OK && head->sealing == SEALING_SECRETS && access->key)
            rv = unseal(access, head, body, context, ENCODING_SECRETS, attrs);
    }
    /* Anyone can compute a checksum, so a clear row must not be able to pose as a private object. */
    return rv == CKR_OK && sealing_of(attrs) != head->sealing ? CKR_DATA_INVALID : rv;
}

CK_RV envelope_open(const struct store_access *access, const struct head *head, const struct body *body,
                    struct attrs *attrs)
{
    struct buffer context = { 0 };
    uint8_t checksum[CHECKSUM_SIZE];
    const char *fault = NULL;
    CK_RV rv = CKR_OK;

    put_context(&context, &access->token, head, body);
    checksum_of(&context, &body->sealed, checksum);
    if (context.failed)
        rv = fail(CKR_HOST_MEMORY, "no memory to decode an object");
    else if (body->checksum.size != sizeof checksum ||
             memcmp(body->checksum.data, checksum, sizeof checksum) != 0)
        fault = "fails its checksum";
    else
        rv = decode(access, head, body, &context, attrs);
    buffer_clear(&context);

    if (rv == CKR_ENCRYPTED_DATA_INVALID)
        fault = "fails authentication";
    else if (rv == CKR_DATA_INVALID)
        fault = "is malformed";
    return fault ? transaction_damage(access->store, "object", (uint64_t)head->id, fault) : rv;
}

CK_RV envelope_get(const struct store_access *access, uint64_t id, struct head *head, struct attrs *attrs)
{
    struct body body;
    CK_RV rv;

    if ((rv = row_get_head(access->store, access->token.slot, id, head)) == CKR_OK &&
        (rv = row_get_body(access->store, id, &body)) == CKR_OK)
        rv = envelope_open(access, head, &body, attrs);
    return rv;
}
