/* Key files, as far as the templates that `gpuhsm import` would hand to the module. */
#include "tests/fuzz/support/fuzz.h"
#include "tools/token/key_attributes.h"

#include <openssl/pem.h>
#include <openssl/pkcs12.h>
#include <openssl/provider.h>
#include <string.h>

#define PASSPHRASE "p\u00e4ssphrase"

enum { ITERATIONS_ALLOWED = 200 };

static const char *ask(void *context)
{
    (void)context;
    return PASSPHRASE;
}

static bool read_as(const char *path, enum keyfile_secret_format format)
{
    struct keyfile file = { .path = path,
                            .ask = ask,
                            .secret_format = format,
                            .iterations = KEYFILE_MAX_ITERATIONS - ITERATIONS_ALLOWED };
    struct template key = { 0 }, certificate = { 0 };
    bool good = keyfile_read(&file);

    CHECK(!good || file.key || file.leaf || format != KEYFILE_NO_SECRET);
    if (good && file.key && key_attributes_check(&file)) {
        key_attributes_add_key(&key, file.key, file.is_private);
        (void)key_attributes_key_id(file.key, (uint8_t[SHA_DIGEST_LENGTH]){ 0 });
    }
    if (good && file.leaf)
        key_attributes_add_certificate(&certificate, file.leaf);
    template_clear(&key);
    template_clear(&certificate);
    keyfile_clear(&file);
    return good;
}

/* Takes what was written to the stream, which must be a file that reads. */
static void seed_from(BIO *stream, int written)
{
    char *data = NULL;
    size_t size = (size_t)BIO_get_mem_data(stream, &data);

    CHECK(written == 1 && read_as(fuzz_file(data, size), KEYFILE_NO_SECRET));
    fuzz_seed(data, size);
    CHECK_EQ(BIO_reset(stream), 1);
}

static X509 *certify(EVP_PKEY *key)
{
    X509 *certificate = X509_new();

    CHECK(certificate && X509_set_pubkey(certificate, key) &&
          X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
          X509_gmtime_adj(X509_getm_notAfter(certificate), 0) &&
          X509_sign(certificate, key, EVP_PKEY_is_a(key, "ED25519") ? NULL : EVP_sha256()));
    return certificate;
}

static void seed_with(EVP_PKEY *key)
{
    const unsigned char *passphrase = (const unsigned char *)PASSPHRASE;
    BIO *out = BIO_new(BIO_s_mem());
    X509 *certificate = certify(key);
    PKCS8_PRIV_KEY_INFO *info = EVP_PKEY2PKCS8(key);
    X509_SIG *encrypted = PKCS8_encrypt(-1, EVP_aes_128_cbc(), PASSPHRASE, -1, NULL, 0, 2, info);
    PKCS12 *sealed = PKCS12_create(PASSPHRASE, "name", key, certificate, NULL, 0, 0, 2, 2, 0);
    PKCS12 *plain = PKCS12_create("", "name", key, certificate, NULL, -1, -1, 2, -1, 0);

    CHECK(out && encrypted && sealed && plain);
    seed_from(out, i2d_PrivateKey_bio(out, key));
    seed_from(out, i2d_PUBKEY_bio(out, key) && i2d_X509_bio(out, certificate));
    seed_from(out, i2d_PKCS8_bio(out, encrypted));
    seed_from(out, i2d_PKCS12_bio(out, sealed));
    seed_from(out, i2d_PKCS12_bio(out, plain));
    seed_from(out, PEM_write_bio_PUBKEY(out, key));
    seed_from(out, PEM_write_bio_PKCS8(out, encrypted));
    seed_from(out, PEM_write_bio_PKCS8_PRIV_KEY_INFO(out, info) && PEM_write_bio_X509(out, certificate));
    if (!EVP_PKEY_is_a(key, "ED25519"))
        seed_from(out, PEM_write_bio_PrivateKey_traditional(out, key, EVP_aes_128_cbc(), passphrase,
                                                            (int)strlen(PASSPHRASE), NULL, NULL));
    PKCS12_free(plain);
    PKCS12_free(sealed);
    X509_SIG_free(encrypted);
    PKCS8_PRIV_KEY_INFO_free(info);
    X509_free(certificate);
    BIO_free(out);
    EVP_PKEY_free(key);
}

void fuzz_set_up(void)
{
    static const char *const texts[] = { "0x00:11:22:33 aabbccdd\n", "c2l4dGVlbiBieXRlIGtleQ==\r\n",
                                         "{\"key\": \"-----BEGIN X-----\\nMAA=\\n-----END X-----\\n\"}" };

    (void)OSSL_PROVIDER_try_load(NULL, "legacy", 1); /* held, so that each reading does not load it again */
    seed_with(EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)1024));
    seed_with(EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256"));
    seed_with(EVP_PKEY_Q_keygen(NULL, NULL, "ED25519"));
    for (size_t i = 0; i < TEST_COUNT(texts); i++)
        fuzz_seed(texts[i], strlen(texts[i]));
}

void fuzz_one(struct reader *input)
{
    const char *path = fuzz_file(input->data, input->size);

    read_as(path, KEYFILE_NO_SECRET);
    read_as(path, KEYFILE_HEX);
    read_as(path, KEYFILE_BASE64);
}
