#include "tests/fuzz/support/token.h"

#include "crypto/openssl/context.h"
#include "tests/fuzz/support/attribute_types.h"
#include "tests/support/reference.h"

#include <openssl/sha.h>
#include <stdlib.h>
#include <unistd.h>

#define P256 "\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"
#define ED25519 "\x06\x03\x2b\x65\x70"
#define USUAL_VALUE "a key of just thirty-two bytes.."
#define GUARDED_VALUE "no call may ever give this away!"

enum { MAX_FOUND = 64, MAX_ROWS = 256, ROOM = 1024 };

const struct gpuhsm_functions *fuzz_vendor;
CK_FUNCTION_LIST_3_2 *fuzz_p11;
const char *const fuzz_user_pin = USER_PIN;
const char *fuzz_store, *fuzz_store_file;
CK_OBJECT_HANDLE specimens[SPECIMENS];

static struct attrs templates[SPECIMENS];
static const struct buffer *saved_store;

static void add(CK_SESSION_HANDLE session, enum specimen specimen, struct attrs attrs)
{
    templates[specimen] = attrs_with(attrs, LABELLED(test_format("%u", specimen)));
    specimens[specimen] = client_create(session, attrs_with(templates[specimen], ATTRS(A_TRUE(CKA_TOKEN))));
}

static struct attrs key_attrs(CK_OBJECT_CLASS class, CK_KEY_TYPE type, struct attrs more)
{
    return attrs_with(ATTRS(A_ULONG(CKA_CLASS, class), A_ULONG(CKA_KEY_TYPE, type)), more);
}

static void add_curve_pair(CK_SESSION_HANDLE session, enum specimen first, CK_KEY_TYPE type,
                           const char *curve)
{
    add(session, first,
        key_attrs(CKO_PRIVATE_KEY, type,
                  ATTRS(A_TEXT(CKA_EC_PARAMS, curve), A_TEXT(CKA_VALUE, USUAL_VALUE), A_TRUE(CKA_EXTRACTABLE),
                        A_BOOL(CKA_DERIVE, type == CKK_EC))));
    add(session, first + 1,
        key_attrs(CKO_PUBLIC_KEY, type,
                  ATTRS(A_TEXT(CKA_EC_PARAMS, curve),
                        A_BYTES(CKA_EC_POINT, client_get(session, specimens[first], CKA_EC_POINT)))));
}

/* The numbers of the first key, for PSS with SHA-256 and 32 bytes of salt (RFC 4055). */
static void add_pss_key(CK_SESSION_HANDLE session)
{
    enum { HEADER_AND_ALGORITHM = 18 };
    struct bytes usual = client_get(session, specimens[SPECIMEN_RSA_PUBLIC], CKA_PUBLIC_KEY_INFO);
    struct bytes info = bytes_join(
        bytes_of_hex(
            "3081d3304106092a864886f70d01010a3034a00f300d06096086480165030402010500a11c301a06092a864886"
            "f70d010108300d06096086480165030402010500a203020120"),
        (struct bytes){ usual.data + HEADER_AND_ALGORITHM, usual.size - HEADER_AND_ALGORITHM });

    add(session, SPECIMEN_RSA_PSS,
        attrs_with(templates[SPECIMEN_RSA_PRIVATE], ATTRS(A_BYTES(CKA_PUBLIC_KEY_INFO, info))));
}

static void add_specimens(CK_SESSION_HANDLE session)
{
    const struct ref_key *rsa = ref_key_new(512, 512, "10001", 0), *other = ref_key_new(512, 512, "10001", 1);
    struct attrs open =
        ATTRS(A_TEXT(CKA_VALUE, USUAL_VALUE), A_TRUE(CKA_EXTRACTABLE), A_FALSE(CKA_SENSITIVE));

    add(session, SPECIMEN_RSA_PRIVATE, ref_private_attrs(rsa, ATTRS(A_TRUE(CKA_EXTRACTABLE))));
    add(session, SPECIMEN_RSA_PUBLIC, ref_public_attrs(rsa, NO_ATTRS));
    add_curve_pair(session, SPECIMEN_EC_PRIVATE, CKK_EC, P256);
    add_curve_pair(session, SPECIMEN_EDWARDS_PRIVATE, CKK_EC_EDWARDS, ED25519);
    add(session, SPECIMEN_AES, key_attrs(CKO_SECRET_KEY, CKK_AES, open));
    add(session, SPECIMEN_GENERIC, key_attrs(CKO_SECRET_KEY, CKK_GENERIC_SECRET, open));
    add(session, SPECIMEN_RSA_UNWRAPPING, ref_private_attrs(other, ATTRS(A_FALSE(CKA_DECRYPT))));
    add(session, SPECIMEN_RSA_WRAPPING, ref_public_attrs(other, ATTRS(A_TRUE(CKA_WRAP))));
    add(session, SPECIMEN_AES_WRAPPING,
        key_attrs(CKO_SECRET_KEY, CKK_AES,
                  ATTRS(A_TEXT(CKA_VALUE, "a key that wraps"), A_TRUE(CKA_WRAP), A_FALSE(CKA_DECRYPT),
                        A_FALSE(CKA_ENCRYPT))));
    add(session, SPECIMEN_DATA, attrs_of_data("data", NO_ATTRS));
    add(session, SPECIMEN_CERTIFICATE,
        ATTRS(A_ULONG(CKA_CLASS, CKO_CERTIFICATE), A_ULONG(CKA_CERTIFICATE_TYPE, CKC_X_509),
              A_TEXT(CKA_SUBJECT, "subject"), A_TEXT(CKA_VALUE, "certificate")));
    add_pss_key(session);
    add(session, SPECIMEN_GUARDED,
        key_attrs(CKO_SECRET_KEY, CKK_AES, ATTRS(A_TEXT(CKA_VALUE, GUARDED_VALUE), A_FALSE(CKA_PRIVATE))));
}

static void *interface_named(const char *name, CK_VERSION *version)
{
    CK_INTERFACE *interface = NULL;

    CHECK_OK(C_GetInterface((CK_UTF8CHAR *)name, version, &interface, 0));
    return interface->pFunctionList;
}

void fuzz_token_set_up(void)
{
    CHECK_OK(crypto_context_open()); /* held, so that C_Initialize is quick */
    CHECK_OK(C_GetFunctionList(&p11));
    fuzz_vendor = interface_named(GPUHSM_INTERFACE_NAME, NULL);
    fuzz_p11 = interface_named("PKCS 11", &(CK_VERSION){ 3, 2 });
    fuzz_store = getenv("GPUHSM_STORE");
    fuzz_store_file = test_format("%s/store.db", fuzz_store);

    client_initialize();
    client_make_token(0, TOKEN_LABEL);
    add_specimens(client_login(client_open(READ_WRITE)));
    CHECK_OK(p11->C_Finalize(NULL));
    saved_store = fuzz_read_file(fuzz_store_file);
}

void fuzz_token_reset(void)
{
    (void)unlink(test_format("%s-journal", fuzz_store_file));
    fuzz_write_file(fuzz_store_file, saved_store->data, saved_store->size);
}

static void finalize(void)
{
    CHECK_ONE_OF(p11->C_Finalize(NULL), CKR_OK, CKR_CRYPTOKI_NOT_INITIALIZED);
}

void fuzz_token_initialize(void)
{
    client_initialize();
    test_before_cleanup(finalize); /* while the buffers of pending calls are still there */
}

CK_SESSION_HANDLE fuzz_token_start(void)
{
    CK_ULONG count = 0;

    fuzz_token_reset();
    fuzz_token_initialize();
    CK_SESSION_HANDLE session = client_login(client_open(READ_WRITE));
    CHECK_OK(p11->C_FindObjectsInit(session, NULL, 0));
    CHECK_OK(p11->C_FindObjects(session, specimens, SPECIMENS, &count));
    CHECK_OK(p11->C_FindObjectsFinal(session));
    client_check_attrs(session, specimens[SPECIMEN_GUARDED], LABELLED(test_format("%u", SPECIMEN_GUARDED)));
    return session;
}

struct gpuhsm_template fuzz_token_template(enum specimen specimen)
{
    return (struct gpuhsm_template){ templates[specimen].items, templates[specimen].count };
}

/* By digest, since the fuzzer watches comparisons and would learn the value from this one. */
void fuzz_token_check_output(const void *data, size_t size)
{
    uint8_t got[SHA256_DIGEST_LENGTH], guarded[SHA256_DIGEST_LENGTH];

    if (data && size == strlen(GUARDED_VALUE))
        CHECK(memcmp(SHA256(data, size, got), SHA256(TEXT_ARGS(GUARDED_VALUE), guarded), sizeof got) != 0);
}

static void read_all(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object)
{
    CK_ATTRIBUTE all[MAX_ROWS] = { 0 };
    CK_ULONG count = 0;

    while (count < MAX_ROWS && attribute_type_at(count, &all[count].type))
        count++;
    (void)p11->C_GetAttributeValue(session, object, all, count);
    for (CK_ATTRIBUTE *item = all; item < all + count; item++)
        if (item->ulValueLen != CK_UNAVAILABLE_INFORMATION && item->ulValueLen > 0)
            item->pValue = test_alloc(item->ulValueLen);
    (void)p11->C_GetAttributeValue(session, object, all, count);
    for (CK_ATTRIBUTE *item = all; item < all + count; item++)
        fuzz_token_check_output(item->pValue, item->ulValueLen);
}

void fuzz_token_use(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE object)
{
    static const CK_MECHANISM_TYPE signing[] = { CKM_SHA256_RSA_PKCS, CKM_ECDSA_SHA256, CKM_EDDSA,
                                                 CKM_SHA256_HMAC };
    CK_BYTE block[16] = { 0 }, output[ROOM] = { 0 };
    CK_MECHANISM cbc = { CKM_AES_CBC, block, sizeof block };

    read_all(session, object);
    (void)p11->C_GetObjectSize(session, object, &(CK_ULONG){ 0 });
    for (size_t i = 0; i < TEST_COUNT(signing); i++) {
        CK_ULONG size = sizeof output;
        if (p11->C_SignInit(session, MECH(signing[i]), object) != CKR_OK ||
            p11->C_Sign(session, block, sizeof block, output, &size) != CKR_OK)
            size = signing[i] == CKM_SHA256_RSA_PKCS ? 128 : 64;
        if (p11->C_VerifyInit(session, MECH(signing[i]), object) == CKR_OK)
            (void)p11->C_Verify(session, block, sizeof block, output, size);
    }
    if (p11->C_EncryptInit(session, &cbc, object) == CKR_OK)
        (void)p11->C_Encrypt(session, block, sizeof block, output, &(CK_ULONG){ sizeof output });
    (void)p11->C_WrapKey(session, MECH(CKM_AES_KEY_WRAP_KWP), specimens[SPECIMEN_AES_WRAPPING], object,
                         output, &(CK_ULONG){ sizeof output });
}

static void use_found(CK_SESSION_HANDLE session)
{
    CK_OBJECT_HANDLE found[MAX_FOUND];
    CK_ULONG count = 0;

    if (p11->C_FindObjectsInit(session, NULL, 0) != CKR_OK)
        return;
    if (p11->C_FindObjects(session, found, MAX_FOUND, &count) != CKR_OK)
        count = 0;
    (void)p11->C_FindObjectsFinal(session);
    for (CK_ULONG i = 0; i < count; i++)
        fuzz_token_use(session, found[i]);
}

void fuzz_token_use_all(CK_SLOT_ID slot)
{
    CK_SESSION_HANDLE session = CK_INVALID_HANDLE;

    (void)p11->C_GetSlotList(CK_TRUE, NULL, &(CK_ULONG){ 0 });
    (void)p11->C_GetTokenInfo(slot, &(CK_TOKEN_INFO){ 0 });
    if (p11->C_OpenSession(slot, READ_WRITE, NULL, NULL, &session) != CKR_OK)
        return;
    use_found(session);
    if (p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN)) == CKR_OK)
        use_found(session);
}

CK_RV fuzz_token_check(CK_SLOT_ID slot, CK_FLAGS flags, uint64_t *faults)
{
    struct gpuhsm_check check = { .size = sizeof check, .report = test_alloc(ROOM), .report_size = ROOM };
    CK_RV rv = fuzz_vendor->check(slot, flags, &check);

    CHECK(strnlen(check.report, ROOM) < ROOM);
    test_context("a check that reports: %s", check.report);
    *faults = check.faults;
    return rv;
}
