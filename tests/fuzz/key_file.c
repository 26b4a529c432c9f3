/* Key files, as far as the templates that `gpuhsm import` would hand to the module. */
#include "tests/fuzz/support/fuzz.h"
#include "tools/keyfile/internal.h"
#include "tools/token/key_attributes.h"

#include <openssl/pem.h>
#include <openssl/pkcs12.h>
#include <openssl/provider.h>
#include <string.h>

#define PASSPHRASE "p\u00e4ssphrase"

enum { ITERATIONS_ALLOWED = 200 };

static const char *ask(void *context, bool second)
{
    (void)second;
    (void)context;
    return PASSPHRASE;
}

static bool read_as(const char *path, enum keyfile_secret_format format)
{
    struct keyfile file = { .path = path,
                            .ask = ask,
                            .default_entry = "name",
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

static int write_two_entries(BIO *out, EVP_PKEY *key, X509 *certificate)
{
    STACK_OF(PKCS12_SAFEBAG) *bags = NULL;
    STACK_OF(PKCS7) *safes = NULL;

    CHECK(PKCS12_add_localkeyid(PKCS12_add_cert(&bags, certificate), (uint8_t *)"id", 2) &&
          PKCS12_add_localkeyid(PKCS12_add_key(&bags, key, 0, 0, -1, NULL), (uint8_t *)"id", 2) &&
          PKCS12_add_friendlyname(PKCS12_add_key(&bags, key, 0, 0, -1, NULL), "name", -1) &&
          PKCS12_add_safe(&safes, bags, -1, 0, NULL));
    PKCS12 *pkcs12 = PKCS12_add_safes(safes, 0);
    int written = i2d_PKCS12_bio(out, pkcs12);

    PKCS12_free(pkcs12);
    sk_PKCS7_pop_free(safes, PKCS7_free);
    sk_PKCS12_SAFEBAG_pop_free(bags, PKCS12_SAFEBAG_free);
    return written;
}

/* Throwaway keys in the forms that this OpenSSL may not write. */
static void seed_other_forms(void)
{
    static const char *const texts[] = {
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIMevsd+PExHj2Moq7cpOVG6a4O3slQRMC76CMWUCxwyN \n",
        "ecdsa-sha2-nistp256 AAAAE2VjZHNhLXNoYTItbmlzdHAyNTYAAAAIbmlzdHAyNTYAAABBBO8MNks6SQX7Wj6tHJ8Tsd+K"
        "whVhsl+akzAt7DKiYhR6bIKp5kn3sdofuMbGR10vZyM/kAOBtyf0s+HymoAEhf0= \n",
        "{\"keys\": [{\"kty\": \"OKP\", \"crv\": \"Ed25519\", \"kid\": \"name\", \"x\": "
        "\"bjYQmV2HEkzpbAn5_bnrY3EEHXPLTS9T"
        "254wTHz8XMM\", \"d\": \"5IoTdqVYrdPxKhT8ebYYaIZLEgyl_vF1_DmKrPwLkc0\"}, {}]}",
        "{\"kty\": \"EC\", \"crv\": \"P-256\", \"x\": \"7ww2SzpJBftaPq0cnxOx34rCFWGyX5qTMC3sMqJiFHo\", "
        "\"y\": \"bIKp5kn3"
        "sdofuMbGR10vZyM_kAOBtyf0s-HymoAEhf0\", \"x5c\": []}",
        "{\"kty\": \"RSA\", \"n\": \"DKE\", \"e\": \"EQ\", \"d\": \"AZ0\", \"p\": \"PQ\", \"q\": \"NQ\", "
        "\"dp\": \"NQ\", \"dq\": \"MQ\", "
        "\"qi\": \"Jg\"}",
        "Private-key-format: v1.3\nAlgorithm: 13\nPrivateKey: 5IoTdqVYrdPxKhT8ebYYaIZLEgyl/vF1/DmKrPwLkc0=\n",
        "Private-key-format: v1.3\nAlgorithm: 8\nModulus: DKE=\nPublicExponent: EQ==\nPrivateExponent: "
        "AZ0=\n",
        "<RSAKeyValue><Modulus>DKE=</Modulus><Exponent>EQ==</Exponent><D>AZ0=</D></RSAKeyValue>",
    };
    /* PKCS#8 version 2, PKCS#12 with PBMAC1, and OpenSSH's Ed25519 and ECDSA keys. */
    static const char *const binaries[] = {
        "MFECAQEwBQYDK2VwBCIEIOSKE3alWK3T8SoU/Hm2GGiGSxIMpf7xdfw5iqz8C5HNgSEAbjYQmV2HEkzpbAn5/bnrY3EEHXPL"
        "TS9T254wTHz8XMM=",
        "MIHcAgEDMGUGCSqGSIb3DQEHAaBYBFYwVDBSBgkqhkiG9w0BBwGgRQRDMEEwPwYLKoZIhvcNAQwKAQGgMDAuAgEAMAUGAytl"
        "cAQiBCDkihN2pVit0/EqFPx5thhohksSDKX+8XX8OYqs/AuRzTBwMGgwRAYJKoZIhvcNAQUOMDcwJwYJKoZIhvcNAQUMMBoE"
        "BHNhbHQCAQICASAwDAYIKoZIhvcNAgkFADAMBggqhkiG9w0CCQUABCBObs+mWjJ6gibna00p08eEBxrobn1vh/5TYO7AuYMQ"
        "1gQEc2FsdA==",
        "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZWQyNTUxOQAAACDHr7HfjxMR49jK"
        "Ku3KTlRumuDt7JUETAu+gjFlAscMjQAAAIj6IalW+iGpVgAAAAtzc2gtZWQyNTUxOQAAACDHr7HfjxMR49jKKu3KTlRumuDt"
        "7JUETAu+gjFlAscMjQAAAECpryH2WZkEYiYPQ5ATtsmsPkiBSTW677EbpGmJLQci8Mevsd+PExHj2Moq7cpOVG6a4O3slQRM"
        "C76CMWUCxwyNAAAAAAECAwQF",
        "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAaAAAABNlY2RzYS1zaGEyLW5pc3RwMjU2AAAACG5p"
        "c3RwMjU2AAAAQQTvDDZLOkkF+1o+rRyfE7HfisIVYbJfmpMwLewyomIUemyCqeZJ97HaH7jGxkddL2cjP5ADgbcn9LPh8pqA"
        "BIX9AAAAmF4uIvxeLiL8AAAAE2VjZHNhLXNoYTItbmlzdHAyNTYAAAAIbmlzdHAyNTYAAABBBO8MNks6SQX7Wj6tHJ8Tsd+K"
        "whVhsl+akzAt7DKiYhR6bIKp5kn3sdofuMbGR10vZyM/kAOBtyf0s+HymoAEhf0AAAAgGGabUvn5l9og/uaOPgn10vzQL+0d"
        "2qjz5Xgr0oYA3rAAAAAA",
    };
    BIO *out = BIO_new(BIO_s_mem());

    for (size_t i = 0; i < TEST_COUNT(texts); i++)
        seed_from(out, BIO_puts(out, texts[i]) > 0);
    for (size_t i = 0; i < TEST_COUNT(binaries); i++) {
        struct buffer bytes = { 0 };

        CHECK(keyfile_decode_base64(binaries[i], strlen(binaries[i]), &bytes));
        seed_from(out, BIO_write(out, bytes.data, (int)bytes.size) > 0);
        buffer_clear(&bytes);
    }
    BIO_free(out);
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
    if (EVP_PKEY_is_a(key, "RSA")) {
        seed_from(out, i2b_PVK_bio(out, key, 0, NULL, NULL) > 0);
        seed_from(out, i2b_PrivateKey_bio(out, key) > 0);
    }
    seed_from(out, write_two_entries(out, key, certificate));
    PKCS12_free(plain);
    PKCS12_free(sealed);
    X509_SIG_free(encrypted);
    PKCS8_PRIV_KEY_INFO_free(info);
    X509_free(certificate);
    BIO_free(out);
    EVP_PKEY_free(key);
}

static void unload(void *provider)
{
    if (provider)
        OSSL_PROVIDER_unload(provider);
}

void fuzz_set_up(void)
{
    static const char *const texts[] = { "0x00:11:22:33 aabbccdd\n", "c2l4dGVlbiBieXRlIGtleQ==\r\n",
                                         "{\"key\": \"-----BEGIN X-----\\nMAA=\\n-----END X-----\\n\"}" };

    /* Held, so that each reading does not load it again. */
    test_defer(unload, OSSL_PROVIDER_try_load(NULL, "legacy", 1));
    seed_with(EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)1024));
    seed_with(EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256"));
    seed_with(EVP_PKEY_Q_keygen(NULL, NULL, "ED25519"));
    seed_other_forms();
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
