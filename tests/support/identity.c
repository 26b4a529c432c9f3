#include "tests/support/identity.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <sys/stat.h>

static void release(void *argument)
{
    struct identity *identity = argument;
    X509_free(identity->certificate);
    EVP_PKEY_free(identity->key);
}

static void add_extension(X509 *certificate, int nid, const char *value)
{
    X509_EXTENSION *extension = value ? X509V3_EXT_nconf_nid(NULL, NULL, nid, value) : NULL;
    CHECK(!value || (extension && X509_add_ext(certificate, extension, -1)));
    X509_EXTENSION_free(extension);
}

static void set_subject(X509 *certificate, const struct identity_wish *wish)
{
    X509_NAME *subject = X509_NAME_new();
    const char *names[] = { wish->name, wish->second_name };
    CHECK(X509_NAME_add_entry_by_txt(subject, "O", MBSTRING_ASC, (const uint8_t *)"tests", -1, -1, 0));
    for (size_t i = 0; i < TEST_COUNT(names) && names[i]; i++)
        CHECK(X509_NAME_add_entry_by_NID(subject, NID_commonName, V_ASN1_UTF8STRING,
                                         (const uint8_t *)names[i],
                                         wish->name_size ? (int)wish->name_size : -1, -1, 0));
    CHECK(X509_set_subject_name(certificate, subject));
    X509_NAME_free(subject);
}

static void save(struct identity *identity)
{
    const char *folder = test_scratch_dir();
    FILE *chain = fopen(identity->certificate_path = test_format("%s/certificate", folder), "w");
    FILE *key = fopen(identity->key_path = test_format("%s/key", folder), "w");
    CHECK(chain && key && PEM_write_PrivateKey(key, identity->key, NULL, NULL, 0, NULL, NULL));
    for (const struct identity *each = identity; each && (each == identity || each->issuer);
         each = each->issuer)
        CHECK(PEM_write_X509(chain, each->certificate));
    CHECK(fclose(chain) == 0 && fclose(key) == 0 && chmod(folder, S_IRWXU) == 0);
}

const struct identity *identity_new(struct identity_wish wish)
{
    struct identity *made = test_alloc(sizeof *made);
    X509 *certificate = X509_new();
    *made = (struct identity){ certificate, EVP_EC_gen("P-256"), .issuer = wish.issuer };
    test_defer(release, made);
    const struct identity *signer = wish.issuer ? wish.issuer : made;
    CHECK(certificate && made->key && X509_set_version(certificate, X509_VERSION_3) &&
          ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), test_random() / 2) &&
          X509_time_adj_ex(X509_getm_notBefore(certificate), (int)(-1 - wish.days_ago), 0, NULL) &&
          X509_time_adj_ex(X509_getm_notAfter(certificate), (int)(1 - wish.days_ago), 0, NULL) &&
          X509_set_pubkey(certificate, made->key));
    CHECK(!wish.expiry || ASN1_TIME_set(X509_getm_notAfter(certificate), wish.expiry));
    set_subject(certificate, &wish);
    add_extension(certificate, NID_basic_constraints, wish.is_authority ? "CA:TRUE" : NULL);
    add_extension(certificate, NID_subject_alt_name, wish.hosts);
    add_extension(certificate, NID_ext_key_usage, wish.usage);
    CHECK(X509_set_issuer_name(certificate, X509_get_subject_name(signer->certificate)) &&
          X509_sign(certificate, signer->key, EVP_sha256()));
    save(made);
    return made;
}

void identity_use(const struct identity *identity, const struct identity *authority)
{
    test_setenv("GPUHSM_TLS_CERT", identity->certificate_path);
    test_setenv("GPUHSM_TLS_KEY", identity->key_path);
    test_setenv("GPUHSM_TLS_CA", authority->certificate_path);
}
