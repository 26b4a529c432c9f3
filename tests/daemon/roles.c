/* What each kind of access rule allows, and what a reload does to those who are connected. */
#include "tests/daemon/settings.h"
#include "tests/support/secrets.h"

#include <sys/mman.h>
#include <sys/stat.h>

enum { GUEST = 61001, OTHER_GUEST = 61002 };

#define FULL "allow = 61001: " TOKEN_LABEL "\n"
#define USE_ONLY "allow_use = 61001, 61002: " TOKEN_LABEL "\n"
#define ON_TOKEN A_TRUE(CKA_TOKEN)
#define REFUSED CKR_TOKEN_WRITE_PROTECTED

static CK_SESSION_HANDLE session;

static void be_root(void *unused)
{
    (void)unused;
    CHECK_EQ(seteuid(0), 0);
}

/* Becomes a new client, with a session. */
static void become(uid_t user)
{
    p11->C_Finalize(NULL);
    CHECK(seteuid(0) == 0 && seteuid(user) == 0);
    client_initialize();
    session = client_open(READ_WRITE);
}

static void start(const char *settings)
{
    if (geteuid() != 0)
        SKIP("only root can become other users");
    serve_with(prepare_token(), settings);
    test_defer(be_root, NULL);
}

static CK_OBJECT_HANDLE add_readable_key(void)
{
    return secret_import(session, CKK_AES, bytes_filled(32, 7),
                         ATTRS(ON_TOKEN, READABLE, A_TEXT(CKA_LABEL, "readable")));
}

static CK_OBJECT_HANDLE wrapping_key(void)
{
    return secret_import(session, CKK_AES, bytes_filled(32, 9), ATTRS(A_TRUE(CKA_WRAP), A_TRUE(CKA_UNWRAP)));
}

static struct gpuhsm_backup empty_backup(void)
{
    return (struct gpuhsm_backup){ .size = sizeof(struct gpuhsm_backup),
                                   .descriptor = memfd_create("backup", MFD_CLOEXEC),
                                   .passphrase = (const CK_UTF8CHAR *)"passphrase",
                                   .passphrase_size = 10 };
}

TEST(a_use_only_peer_uses_keys_and_changes_no_object)
{
    start(USE_ONLY);
    become(GUEST);
    CHECK(client_token_info(0).flags & CKF_WRITE_PROTECTED);
    CHECK_EQ(client_try_create(session, attrs_of_data("data", ATTRS(ON_TOKEN))), REFUSED);
    CK_OBJECT_HANDLE key = the_key(client_login(session)), wrapping = wrapping_key();
    ref_check_signs(session, key, ref_usual_key());
    ref_check_signs(session, client_copy(session, key, ATTRS(A_FALSE(CKA_TOKEN))), ref_usual_key());

    CK_MECHANISM *wrap = MECH(CKM_AES_KEY_WRAP);
    struct bytes wrapped = ref_aes(wrap, bytes_filled(32, 9), bytes_filled(32, 1));
    struct attrs stored = secret_attrs(CKK_AES, ATTRS(ON_TOKEN));
    struct attrs data = attrs_of_data("data", ATTRS(ON_TOKEN));
    struct key_pair pair;
    CK_OBJECT_HANDLE made = 0;
    CHECK_OK(p11->C_DestroyObject(
        session, key_of(client_unwrap(session, wrap, wrapping, wrapped, secret_attrs(CKK_AES, NO_ATTRS)))));
    CHECK_EQ(client_unwrap(session, wrap, wrapping, wrapped, stored).rv, REFUSED);
    CHECK_EQ(secret_generate_with(session, CKM_AES_KEY_GEN, ATTRS(ON_TOKEN, A_ULONG(CKA_VALUE_LEN, 16))).rv,
             REFUSED);
    CHECK_EQ(client_generate(session, ATTRS(A_ULONG(CKA_MODULUS_BITS, 1024)), ATTRS(ON_TOKEN), &pair),
             REFUSED);
    CHECK_EQ(vendor->create_objects(session, &(struct gpuhsm_template){ data.items, data.count }, 1, &made),
             REFUSED);
    CHECK_EQ(client_try_copy(session, key, NO_ATTRS), REFUSED);
    CHECK_EQ(client_try_copy(session, wrapping, ATTRS(ON_TOKEN)), REFUSED);
    CHECK_EQ(client_set(session, key, LABELLED("other")), REFUSED);
    CHECK_EQ(p11->C_DestroyObject(session, key), REFUSED);
    become(0);
    CHECK_EQ(client_count(client_login(session), NO_ATTRS), 1);
    CHECK_STR(member(last_line("C_UnwrapKey"), "rv"), "0xe2");
    CHECK_STR(member(last_line("C_DestroyObject"), "peer"), "uid=61001");
}

/* Where OpenSSL lacks ML-KEM, there is only the deriving. */
static bool add_kem_pair(struct key_pair *pair)
{
    struct attrs half = ATTRS(ON_TOKEN, A_ULONG(CKA_PARAMETER_SET, CKP_ML_KEM_768));
    struct attrs secret = ATTRS(ON_TOKEN, A_TEXT(CKA_LABEL, "kem"));
    CK_RV rv = p11->C_GenerateKeyPair(session, MECH(CKM_ML_KEM_KEY_PAIR_GEN), half.items, half.count,
                                      secret.items, secret.count, &pair->public_key, &pair->private_key);
    CHECK_ONE_OF(rv, CKR_OK, CKR_MECHANISM_INVALID);
    return rv == CKR_OK;
}

static void check_kem(struct key_pair pair, struct attrs attrs, struct bytes ciphertext, CK_RV expected)
{
    CK_OBJECT_HANDLE made = 0;
    CHECK_EQ(p11_3_2->C_EncapsulateKey(session, MECH(CKM_ML_KEM), pair.public_key, attrs.items, attrs.count,
                                       ciphertext.data, &ciphertext.size, &made),
             expected);
    CHECK_EQ(p11_3_2->C_DecapsulateKey(session, MECH(CKM_ML_KEM), pair.private_key, attrs.items, attrs.count,
                                       ciphertext.data, ciphertext.size, &made),
             expected);
}

TEST(derived_and_encapsulated_keys_are_logged_and_stored_only_for_a_full_peer)
{
    struct key_pair pair;
    start(FULL);
    become(GUEST);
    be_root(NULL); /* to read the log. The connection stays the guest's */
    CK_OBJECT_HANDLE base = secret_import(client_login(session), CKK_AES, bytes_filled(32, 7),
                                          ATTRS(ON_TOKEN, A_TRUE(CKA_DERIVE), A_TEXT(CKA_LABEL, "base")));
    CK_MECHANISM *derive = mech_encrypt_data(bytes_filled(32, 1));
    struct attrs passing = secret_attrs(CKK_AES, ATTRS(A_ULONG(CKA_VALUE_LEN, 32)));
    struct attrs stored = attrs_with(passing, ATTRS(ON_TOKEN, A_TEXT(CKA_LABEL, "new")));
    struct bytes ciphertext = bytes_filled(1088, 0);
    bool has_kem = add_kem_pair(&pair);
    key_of(client_derive(session, derive, base, stored));
    CHECK_STR(member(last_line("C_DeriveKey"), "made.label"), "new");
    if (has_kem) {
        check_kem(pair, stored, ciphertext, CKR_OK);
        CHECK_STR(member(last_line("C_EncapsulateKey"), "made.label"), "new");
        CHECK_STR(member(last_line("C_DecapsulateKey"), "made.label"), "new");
    }

    reload(USE_ONLY "audit_each = " TOKEN_LABEL);
    CHECK_EQ(client_derive(session, derive, base, stored).rv, REFUSED);
    CHECK_STR(member(last_line("C_DeriveKey"), "rv"), "0xe2");
    key_of(client_derive(session, derive, base, passing));
    CHECK_STR(member(last_line("C_DeriveKey"), "object.label"), "base");
    if (has_kem) {
        check_kem(pair, stored, ciphertext, REFUSED);
        CHECK_STR(member(last_line("C_EncapsulateKey"), "rv"), "0xe2");
        check_kem(pair, passing, ciphertext, CKR_OK);
        CHECK_STR(member(last_line("C_DecapsulateKey"), "object.label"), "kem");
    }
    CHECK_EQ(client_count(session, LABELLED("new")), has_kem ? 3 : 1);
}

TEST(a_use_only_peer_administers_nothing_and_tries_no_so_pin)
{
    start(USE_ONLY);
    become(0);
    struct gpuhsm_backup backup = empty_backup();
    struct gpuhsm_losses losses = { .size = sizeof losses };
    struct gpuhsm_check check = { .size = sizeof check };
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    CHECK_OK(vendor->write_backup(session, &backup));
    become(GUEST);
    for (const char *const *pin = (const char *const[]){ SO_PIN, "wrong-pin", NULL }; *pin; pin++) {
        CHECK_EQ(p11->C_Login(session, CKU_SO, TEXT_ARGS(*pin)), REFUSED);
        CHECK_EQ(p11_3_2->C_LoginUser(session, CKU_SO, TEXT_ARGS(*pin), TEXT_ARGS("so")), REFUSED);
        CHECK_EQ(p11->C_SetPIN(session, TEXT_ARGS(*pin), TEXT_ARGS("new-pin")), REFUSED);
        CHECK_OK(p11->C_CloseAllSessions(0));
        CHECK_EQ(client_init_token(0, *pin, TOKEN_LABEL), REFUSED);
        CHECK_EQ(vendor->restore_backup(0, TEXT_ARGS(*pin), &backup), REFUSED);
        CHECK_EQ(vendor->preview_restore(0, TEXT_ARGS(*pin), &backup, &losses), REFUSED);
        CHECK_EQ(vendor->unlock_pin(0, CKU_SO, TEXT_ARGS(*pin)), CKR_ACTION_PROHIBITED);
        session = client_open(READ_WRITE);
    }
    CHECK(!(client_token_info(0).flags & (CKF_SO_PIN_COUNT_LOW | CKF_USER_PIN_COUNT_LOW)));
    client_login(session);
    CHECK_EQ(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), TEXT_ARGS("new-pin")), REFUSED);
    CHECK_EQ(p11->C_InitPIN(session, TEXT_ARGS("new-pin")), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(vendor->check_backup(&backup), CKR_ACTION_PROHIBITED);
    CHECK_EQ(vendor->check(0, GPUHSM_REPAIR, &check), REFUSED);
    CHECK_OK(vendor->check(0, 0, &check));
    CHECK_EQ(ftruncate(backup.descriptor, 0), 0);
    CHECK_EQ(vendor->write_backup(session, &backup), CKR_USER_NOT_LOGGED_IN);
    close(backup.descriptor);
}

TEST(a_use_only_peer_locks_out_only_itself)
{
    start(USE_ONLY);
    for (int i = 0; i < 10; i++) {
        become(GUEST);
        CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS("wrong")), CKR_PIN_INCORRECT);
    }
    become(GUEST);
    CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN)), CKR_PIN_LOCKED);
    CHECK(daemon_metrics().locked_out_peers == 1 && daemon_metrics().locked_user_pins == 0);
    become(OTHER_GUEST);
    CHECK(!(client_token_info(0).flags & CKF_USER_PIN_COUNT_LOW));
    client_login(session);
    reload(USE_ONLY);
    become(GUEST);
    client_login(session);

    for (int i = 0; i < 10; i++) {
        become(0);
        CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS("wrong")), CKR_PIN_INCORRECT);
    }
    become(GUEST);
    CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN)), CKR_PIN_LOCKED);
    CHECK(daemon_metrics().locked_user_pins == 1 && daemon_metrics().locked_so_pins == 0);
}

TEST(a_demoted_peer_keeps_its_handles_and_takes_no_key_out)
{
    start(FULL);
    become(GUEST);
    CK_OBJECT_HANDLE key = the_key(client_login(session)), readable = add_readable_key();
    CK_OBJECT_HANDLE wrapping = wrapping_key();
    CK_MECHANISM *wrap = MECH(CKM_AES_KEY_WRAP);
    CHECK_OK(client_try_wrap(session, wrap, wrapping, readable));

    reload(USE_ONLY);
    ref_check_signs(session, key, ref_usual_key());
    CHECK_EQ(p11->C_DestroyObject(session, key), REFUSED);
    CHECK_EQ(client_try_copy(session, readable, ATTRS(A_FALSE(CKA_TOKEN), READABLE)),
             CKR_ATTRIBUTE_READ_ONLY);
    CK_OBJECT_HANDLE both[] = { readable, client_copy(session, readable, ATTRS(A_FALSE(CKA_TOKEN))) };
    for (size_t i = 0; i < TEST_COUNT(both); i++) {
        CHECK_EQ(client_try_get(session, both[i], CKA_VALUE), CKR_ATTRIBUTE_SENSITIVE);
        CHECK_EQ(client_try_wrap(session, wrap, wrapping, both[i]), CKR_KEY_UNEXTRACTABLE);
    }

    reload(USE_ONLY FULL);
    CHECK_OK(client_set(session, readable, LABELLED("renamed")));
    CHECK_SAME(client_get(session, readable, CKA_VALUE), bytes_filled(32, 7));

    CHECK_OK(p11->C_Logout(session));
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    reload(USE_ONLY);
    CHECK_EQ(client_state(session), CKS_RW_PUBLIC_SESSION);
}

TEST(a_reload_admits_and_cuts_off_and_a_bad_one_changes_nothing)
{
    struct stat status;
    start("");
    CHECK_CONTAINS(reload(FULL), "reloaded");
    become(GUEST);
    CK_OBJECT_HANDLE key = the_key(client_login(session));

    CHECK_CONTAINS(reload("alow = 1: web"), "settings, line 2: \"alow\" is not a setting");
    CHECK_CONTAINS(reload(USE_ONLY "allow_use = no-such-user: web"), "\"no-such-user\" is no user");
    CHECK_CONTAINS(reload(USE_ONLY "audit = absent/audit"), "absent/audit: No such file");
    CHECK_EQ(daemon_metrics().reload_failed, 1);
    CHECK_OK(client_set(session, key, ATTRS(A_TEXT(CKA_ID, "id"))));

    CHECK_OK(p11->C_SignInit(session, MECH(CKM_SHA256_RSA_PKCS), key));
    CHECK_OK(p11->C_SignUpdate(session, TEXT_ARGS("part")));
    reload("allow = 61001: another token");
    CHECK_EQ(daemon_metrics().reload_failed, 0);
    CHECK(client_try_final(p11->C_SignFinal, session) != CKR_OK);
    CHECK_EQ(p11->C_Login(session, CKU_USER, TEXT_ARGS(USER_PIN)), CKR_SLOT_ID_INVALID);

    reload("allow = 61002: another token");
    CHECK_EQ(p11->C_GetSlotList(CK_FALSE, NULL, &(CK_ULONG){ 0 }), CKR_DEVICE_ERROR);
    be_root(NULL);
    WAIT_UNTIL(json_array_size(audit_lines("client_end")) > 0);
    reload("");
    CHECK(stat(server->socket, &status) == 0 && (status.st_mode & ALLPERMS) == (S_IRUSR | S_IWUSR));
    CHECK_STR(member(json_array_get(audit_lines("reload"), 1), "ok"), "false");
}

TEST(a_resumed_login_has_the_role_that_the_rules_now_give)
{
    start(FULL);
    become(GUEST);
    CK_OBJECT_HANDLE key = the_key(client_login(session));
    be_root(NULL);
    daemon_stop(server, SIGKILL);
    write_settings(USE_ONLY);
    test_setenv("GPUHSM_CONF", settings_path);
    daemon_start_again(server);
    CHECK_EQ(seteuid(GUEST), 0);
    ref_check_signs(session, key, ref_usual_key());
    CHECK_EQ(p11->C_DestroyObject(session, key), REFUSED);
    be_root(NULL);
    CHECK_STR(member(last_line("resume_login"), "peer"), "uid=61001");
    CHECK_STR(member(last_line("resume_login"), "token"), TOKEN_LABEL);
}

TEST(a_monitor_gets_the_metrics_and_no_token)
{
    CK_ULONG count = 1;
    start("allow_status = 61001");
    CHECK_EQ(seteuid(GUEST), 0);
    client_initialize();
    CHECK_EQ(daemon_metrics().clients, 1);
    CHECK(p11->C_GetSlotList(CK_FALSE, NULL, &count) == CKR_OK && count == 0);
    CHECK_EQ(p11->C_OpenSession(0, READ_ONLY, NULL, NULL, &session), CKR_SLOT_ID_INVALID);
    CHECK_EQ(client_init_token(1, SO_PIN, TOKEN_LABEL), CKR_SLOT_ID_INVALID);
}
