/* ML-DSA from the inside: a stored key that libcrypto may be too old for, and one that a fault has changed.
 */
#include "crypto/lattice/ml_dsa.h"
#include "crypto/openssl/context.h"
#include "include/gpuhsm.h"
#include "pkcs11/call.h"
#include "tests/support/harness.h"
#include "token/object/manage.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static CK_BYTE pin[] = "123456", passphrase[] = "pass phrase", seed[32] = "a seed", value[2560] = "expanded";
static CK_BBOOL yes = CK_TRUE, no = CK_FALSE;
static CK_ULONG set = CKP_ML_DSA_44;
static CK_ATTRIBUTE items[] = { { CKA_TOKEN, &yes, 1 },          { CKA_SENSITIVE, &no, 1 },
                                { CKA_EXTRACTABLE, &yes, 1 },    { CKA_PARAMETER_SET, &set, sizeof set },
                                { CKA_SEED, seed, sizeof seed }, { CKA_VALUE, value, sizeof value } };

enum { ITEMS = sizeof items / sizeof items[0] };

static CK_SESSION_HANDLE log_in(CK_USER_TYPE user)
{
    CK_SESSION_HANDLE session = 0;
    CHECK_EQ(C_CloseAllSessions(0), CKR_OK);
    CHECK_EQ(C_OpenSession(0, CKF_SERIAL_SESSION | CKF_RW_SESSION, NULL, NULL, &session), CKR_OK);
    CHECK_EQ(C_Login(session, user, pin, sizeof pin), CKR_OK);
    return session;
}

static void store_key(CK_SESSION_HANDLE session)
{
    struct draft draft = { .kind = rules_kind(CKO_PRIVATE_KEY, CKK_ML_DSA) };
    struct call call;
    CK_RV rv = call_begin_session(&call, session, true);
    if (rv == CKR_OK)
        rv = manage_start_draft(call.session, (struct template){ items, ITEMS }, TEMPLATE_CREATE, &draft);
    if (rv == CKR_OK)
        rv = registry_add(call.session, &draft, 1, &(CK_OBJECT_HANDLE){ 0 });
    attrs_clear(&draft.attrs);
    CHECK_EQ(call_end(&call, rv), CKR_OK);
}

static void finalize(void *unused)
{
    C_Finalize(unused);
}

TEST(a_key_outlasts_a_repair_and_a_backup_whether_or_not_it_can_be_used)
{
    CK_BYTE label[STORE_LABEL_SIZE];
    CK_INTERFACE *interface = NULL;
    memset(label, 'k', sizeof label);
    test_setenv("GPUHSM_STORE", test_scratch_dir());
    test_setenv("GPUHSM_ENGINE", "cpu");
    CHECK_EQ(C_Initialize(NULL), CKR_OK);
    test_defer(finalize, NULL);
    CHECK_EQ(C_GetInterface((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, NULL, &interface, 0), CKR_OK);
    const struct gpuhsm_functions *vendor = interface->pFunctionList;
    CHECK_EQ(C_InitToken(0, pin, sizeof pin, label), CKR_OK);
    CHECK_EQ(C_InitPIN(log_in(CKU_SO), pin, sizeof pin), CKR_OK);
    store_key(log_in(CKU_USER));

    CK_SESSION_HANDLE session = log_in(CKU_SO);
    struct gpuhsm_check check = { .size = sizeof check, .report = test_alloc(100), .report_size = 100 };
    CHECK_EQ(vendor->check(0, GPUHSM_REPAIR, &check), CKR_OK);
    CHECK(check.objects == 1 && check.faults == 0 && check.unopened == 0);
    struct gpuhsm_backup backup = { .size = sizeof backup,
                                    .passphrase = passphrase,
                                    .passphrase_size = sizeof passphrase,
                                    .descriptor = open(test_format("%s/backup", test_scratch_dir()),
                                                       O_RDWR | O_CREAT, 0600) };
    CHECK_EQ(vendor->write_backup(session, &backup), CKR_OK);
    CHECK_EQ(C_CloseAllSessions(0), CKR_OK);
    memcpy(backup.label, label, sizeof label);
    CHECK_EQ(vendor->restore_backup(0, pin, sizeof pin, &backup), CKR_OK);
    close(backup.descriptor);

    CK_OBJECT_HANDLE key = 0;
    CK_ULONG count = 0;
    char reason[200] = "";
    bool offered = lattice_is_offered(CKK_ML_DSA);
    CHECK_EQ(C_FindObjectsInit(session = log_in(CKU_USER), items, ITEMS), CKR_OK);
    CHECK_EQ(C_FindObjects(session, &key, 1, &count), CKR_OK);
    CHECK_EQ(count, 1);
    CHECK_EQ(C_SetAttributeValue(session, key, &(CK_ATTRIBUTE){ CKA_LABEL, label, 3 }, 1), CKR_OK);
    CHECK_EQ(vendor->keep_reasons(reason, sizeof reason), CKR_OK);
    CK_RV rv = C_SignInit(session, &(CK_MECHANISM){ .mechanism = CKM_ML_DSA }, key);
    CHECK_EQ(vendor->keep_reasons(NULL, 0), CKR_OK);
    CHECK_EQ(rv, offered ? CKR_OK : CKR_MECHANISM_INVALID);
    CHECK_CONTAINS(reason, offered ? "" : "needs OpenSSL 3.5");
    CHECK_EQ(C_DestroyObject(session, key), CKR_OK);
}

TEST(a_key_that_has_changed_in_memory_gives_no_signature)
{
    static const uint8_t mu[ML_DSA_MU_SIZE], zeros[ML_DSA_MAX_SIGNATURE];
    uint8_t signature[ML_DSA_MAX_SIGNATURE] = { 0 };
    struct lattice_key *key = NULL;
    CHECK_EQ(crypto_context_open(), CKR_OK);
    CK_RV rv = lattice_key_new(lattice_set_by_id(CKK_ML_DSA, set), LATTICE_SEED, seed, NULL, &key);
    CHECK_EQ(rv, lattice_is_offered(CKK_ML_DSA) ? CKR_OK : CKR_PARAMETER_SET_NOT_SUPPORTED);
    if (key) {
        CHECK_EQ(ml_dsa_sign(key, mu, false, signature), CKR_OK);
        key->source[0] ^= 1;
        CHECK_EQ(ml_dsa_sign(key, mu, false, signature), CKR_FUNCTION_FAILED);
        CHECK_MEM(signature, zeros, sizeof zeros);
    }
    lattice_key_free(key);
    crypto_context_close();
}
