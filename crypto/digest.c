/*
 * OpenSSL's low-level hashes are deprecated, but have what EVP lacks: they never allocate, never consult an
 * ENGINE, and their state can be saved. SHA-3 has no such functions, and comes straight from the provider.
 */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "crypto/digest.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/openssl/context.h"
#include "crypto/openssl/direct.h"

#include <openssl/core_names.h>
#include <openssl/params.h>
#include <string.h>

/* clang-format off */
/* RFC 8017, 9.2, note 1. After SHA-1, the identifiers differ only in their last arc. */
#define SHA1_PREFIX 15, { 0x30, 0x21, 0x30, 0x09, 0x06, 0x05, 0x2b, 0x0e, 0x03, 0x02, 0x1a, 0x05, 0x00, 0x04, 20 }
#define PREFIX(arc, size) 19, { 0x30, 0x11 + (size), 0x30, 0x0d, 0x06, 0x09, 0x60, 0x86, 0x48, 0x01, 0x65, 0x03, \
                                0x04, 0x02, (arc), 0x05, 0x00, 0x04, (size) }
#define SPONGE(openssl_name) &(struct direct_algorithm){ .operation = OSSL_OP_DIGEST, .name = (openssl_name) }
#define NONE CK_UNAVAILABLE_INFORMATION

const struct digest_algorithm
    digest_sha1     = { "SHA-1",    CKM_SHA_1,    CKG_MGF1_SHA1,     20, 64,  SHA1_PREFIX,    NULL },
    digest_sha224   = { "SHA-224",  CKM_SHA224,   CKG_MGF1_SHA224,   28, 64,  PREFIX(4, 28),  NULL },
    digest_sha256   = { "SHA-256",  CKM_SHA256,   CKG_MGF1_SHA256,   32, 64,  PREFIX(1, 32),  NULL },
    digest_sha384   = { "SHA-384",  CKM_SHA384,   CKG_MGF1_SHA384,   48, 128, PREFIX(2, 48),  NULL },
    digest_sha512   = { "SHA-512",  CKM_SHA512,   CKG_MGF1_SHA512,   64, 128, PREFIX(3, 64),  NULL },
    digest_sha3_224 = { "SHA3-224", CKM_SHA3_224, CKG_MGF1_SHA3_224, 28, 144, PREFIX(7, 28),  SPONGE("SHA3-224") },
    digest_sha3_256 = { "SHA3-256", CKM_SHA3_256, CKG_MGF1_SHA3_256, 32, 136, PREFIX(8, 32),  SPONGE("SHA3-256") },
    digest_sha3_384 = { "SHA3-384", CKM_SHA3_384, CKG_MGF1_SHA3_384, 48, 104, PREFIX(9, 48),  SPONGE("SHA3-384") },
    digest_sha3_512 = { "SHA3-512", CKM_SHA3_512, CKG_MGF1_SHA3_512, 64, 72,  PREFIX(10, 64), SPONGE("SHA3-512") },
    digest_shake128 = { "SHAKE128", NONE,         NONE,              32, 168, PREFIX(11, 32), SPONGE("SHAKE128") },
    digest_shake256 = { "SHAKE256", NONE,         NONE,              64, 136, PREFIX(12, 64), SPONGE("SHAKE256") };

static const struct digest_algorithm *const algorithms[] = {
    &digest_sha256, &digest_sha1, &digest_sha224, &digest_sha384, &digest_sha512,
    &digest_sha3_224, &digest_sha3_256, &digest_sha3_384, &digest_sha3_512, NULL
};
/* clang-format on */

const struct digest_algorithm *digest_by_mechanism(CK_MECHANISM_TYPE mechanism)
{
    const struct digest_algorithm *const *algorithm = algorithms;

    while (*algorithm != NULL && (*algorithm)->mechanism != mechanism)
        algorithm++;
    return *algorithm;
}

const struct digest_algorithm *digest_by_mgf(CK_RSA_PKCS_MGF_TYPE mgf)
{
    const struct digest_algorithm *const *algorithm = algorithms;

    while (*algorithm != NULL && (*algorithm)->mgf != mgf)
        algorithm++;
    return *algorithm;
}

const uint8_t *digest_oid(const struct digest_algorithm *algorithm, size_t *size)
{
    enum { OID_OFFSET = 6 };

    *size = algorithm->prefix[OID_OFFSET - 1];
    return algorithm->prefix + OID_OFFSET;
}

const struct digest_algorithm *digest_by_oid(const uint8_t *oid, size_t size)
{
    for (const struct digest_algorithm *const *algorithm = algorithms; *algorithm != NULL; algorithm++) {
        size_t own_size = 0;
        const uint8_t *own = digest_oid(*algorithm, &own_size);

        if (own_size == size && memcmp(own, oid, size) == 0)
            return *algorithm;
    }
    return NULL;
}

#define CALL(digest, name, ID)                                                                               \
    OSSL_FUNC_digest_##name(direct_function((digest)->algorithm->sponge, OSSL_FUNC_DIGEST_##ID))

void digest_clear(struct digest *digest)
{
    if (digest->algorithm && digest->algorithm->sponge && digest->state.sponge)
        CALL(digest, freectx, FREECTX)(digest->state.sponge);
    secret_wipe(&digest->state, sizeof(digest->state));
}

static void sponge_init(struct digest *digest)
{
    size_t size = digest->algorithm->size;
    OSSL_PARAM length[] = { OSSL_PARAM_size_t(OSSL_DIGEST_PARAM_XOFLEN, &size), OSSL_PARAM_END };

    crypto_context_enter();
    digest->state.sponge = CALL(digest, newctx, NEWCTX)(direct_provider_context());
    if (digest->state.sponge && !CALL(digest, init, INIT)(digest->state.sponge, length))
        digest_clear(digest);
    crypto_context_leave();
}

static void sponge_update(struct digest *digest, const void *data, size_t size)
{
    if (digest->state.sponge && !CALL(digest, update, UPDATE)(digest->state.sponge, data, size))
        digest_clear(digest);
}

static CK_RV sponge_final(struct digest *digest, uint8_t *out)
{
    size_t size = digest->algorithm->size;
    bool done = digest->state.sponge && CALL(digest, final, FINAL)(digest->state.sponge, out, &size, size);

    digest_clear(digest);
    if (done)
        return CKR_OK;
    memset(out, 0, digest->algorithm->size);
    return fail(CKR_HOST_MEMORY, "no memory for %s", digest->algorithm->name);
}

void digest_copy(struct digest *copy, const struct digest *original)
{
    *copy = *original;
    if (!original->algorithm || !original->algorithm->sponge || !original->state.sponge)
        return;
    crypto_context_enter();
    copy->state.sponge = CALL(original, dupctx, DUPCTX)(original->state.sponge);
    crypto_context_leave();
}

/* SHA-224 and SHA-384 are SHA-256 and SHA-512 from another start; OpenSSL's state knows where to cut. */
void digest_init(struct digest *digest, const struct digest_algorithm *algorithm)
{
    digest->algorithm = algorithm;
    if (algorithm == &digest_sha256)
        SHA256_Init(&digest->state.sha256);
    else if (algorithm == &digest_sha224)
        SHA224_Init(&digest->state.sha256);
    else if (algorithm == &digest_sha512)
        SHA512_Init(&digest->state.sha512);
    else if (algorithm == &digest_sha384)
        SHA384_Init(&digest->state.sha512);
    else if (algorithm == &digest_sha1)
        SHA1_Init(&digest->state.sha1);
    else
        sponge_init(digest);
}

void digest_update(struct digest *digest, const void *data, size_t size)
{
    if (digest->algorithm->sponge)
        sponge_update(digest, data, size);
    else if (digest->algorithm == &digest_sha1)
        SHA1_Update(&digest->state.sha1, data, size);
    else if (digest->algorithm->block_size == SHA256_CBLOCK)
        SHA256_Update(&digest->state.sha256, data, size);
    else
        SHA512_Update(&digest->state.sha512, data, size);
}

CK_RV digest_final(struct digest *digest, uint8_t *out)
{
    if (digest->algorithm->sponge)
        return sponge_final(digest, out);
    if (digest->algorithm == &digest_sha1)
        SHA1_Final(out, &digest->state.sha1);
    else if (digest->algorithm->block_size == SHA256_CBLOCK)
        SHA256_Final(out, &digest->state.sha256);
    else
        SHA512_Final(out, &digest->state.sha512);
    secret_wipe(&digest->state, sizeof(digest->state));
    return CKR_OK;
}

CK_RV digest_once(const struct digest_algorithm *algorithm, const void *data, size_t size, uint8_t *out)
{
    struct digest digest;

    digest_init(&digest, algorithm);
    digest_update(&digest, data, size);
    return digest_final(&digest, out);
}

/*
 * The saved form, in this machine's byte order. It leaves out the fields that OpenSSL uses as lengths and
 * indices, so that no bytes can make it write out of bounds: restoring derives them again.
 */
struct saved_digest {
    uint32_t mechanism;
    uint32_t version;
    uint8_t chain[DIGEST_MAX_SIZE];
    uint8_t bit_count[16];
    uint8_t pending[SHA512_CBLOCK];
    uint8_t checksum[8]; /* the start of SHA-256 of all the above */
};
_Static_assert(sizeof(struct saved_digest) == DIGEST_SAVED_SIZE, "the saved form has no padding");

enum { SAVED_VERSION = 1 };

/* Where the parts of a state lie in OpenSSL's three structures. */
struct state_view {
    void *chain;
    size_t chain_size;
    void *bit_count; /* the low word, then the high one */
    size_t bit_count_size;
    void *pending;
    unsigned *pending_size;
};

static struct state_view state_view(struct digest *digest)
{
    SHA_CTX *sha1 = &digest->state.sha1;
    SHA256_CTX *sha256 = &digest->state.sha256;
    SHA512_CTX *sha512 = &digest->state.sha512;
    uint8_t *start = (uint8_t *)&digest->state;

    if (digest->algorithm == &digest_sha1)
        return (struct state_view){ start, 20, start + offsetof(SHA_CTX, Nl), 8, sha1->data, &sha1->num };
    if (digest->algorithm->block_size == SHA256_CBLOCK)
        return (
            struct state_view){ start, 32, start + offsetof(SHA256_CTX, Nl), 8, sha256->data, &sha256->num };
    return (struct state_view){ start, 64, start + offsetof(SHA512_CTX, Nl), 16, sha512->u.p, &sha512->num };
}

static uint64_t low_bit_count(const struct digest *digest)
{
    if (digest->algorithm == &digest_sha1)
        return digest->state.sha1.Nl;
    return digest->algorithm->block_size == SHA256_CBLOCK ? digest->state.sha256.Nl : digest->state.sha512.Nl;
}

void digest_save(const struct digest *digest, uint8_t saved[DIGEST_SAVED_SIZE])
{
    struct digest copy = *digest;
    struct state_view view = state_view(&copy);
    struct saved_digest form = { .mechanism = (uint32_t)digest->algorithm->mechanism,
                                 .version = SAVED_VERSION };
    uint8_t checksum[SHA256_DIGEST_LENGTH];

    memcpy(form.chain, view.chain, view.chain_size);
    memcpy(form.bit_count, view.bit_count, view.bit_count_size);
    memcpy(form.pending, view.pending, *view.pending_size);
    digest_once(&digest_sha256, &form, offsetof(struct saved_digest, checksum), checksum);
    memcpy(form.checksum, checksum, sizeof(form.checksum));
    memcpy(saved, &form, sizeof(form));
    secret_wipe(&form, sizeof(form));
    secret_wipe(&copy, sizeof(copy));
}

/* A state is valid if saving it gives the same bytes, which covers the version and the checksum. */
static bool digest_load(struct digest *digest, const struct saved_digest *form)
{
    const struct digest_algorithm *algorithm = digest_by_mechanism(form->mechanism);
    uint8_t again[DIGEST_SAVED_SIZE];

    if (algorithm == NULL || algorithm->sponge)
        return false;
    digest_init(digest, algorithm);

    struct state_view view = state_view(digest);
    memcpy(view.chain, form->chain, view.chain_size);
    memcpy(view.bit_count, form->bit_count, view.bit_count_size);
    *view.pending_size = (unsigned)(low_bit_count(digest) / 8 % algorithm->block_size);
    memcpy(view.pending, form->pending, *view.pending_size);

    digest_save(digest, again);
    bool valid = low_bit_count(digest) % 8 == 0 && memcmp(again, form, sizeof(again)) == 0;
    secret_wipe(again, sizeof(again));
    return valid;
}

CK_RV digest_restore(struct digest *digest, const uint8_t *saved, size_t size)
{
    struct saved_digest form;
    struct digest restored;

    if (size != sizeof(form))
        return fail(CKR_SAVED_STATE_INVALID, "a saved digest has %zu bytes, not %zu", sizeof(form), size);
    memcpy(&form, saved, sizeof(form));

    bool valid = digest_load(&restored, &form);
    if (valid)
        *digest = restored;
    secret_wipe(&form, sizeof(form));
    secret_wipe(&restored, sizeof(restored));
    return valid ? CKR_OK : fail(CKR_SAVED_STATE_INVALID, "the saved digest is damaged");
}
