/* The vendor interface's backups, and its making of several objects at once. */
#include "tests/support/reference_curves.h"

#include "include/gpuhsm.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PASSPHRASE "pass phrase"

enum { CHECKED_SIZE = 72, HEADER_SIZE = CHECKED_SIZE + SHA256_DIGEST_LENGTH };

static const struct gpuhsm_functions *vendor(void)
{
    CK_INTERFACE *found;
    CHECK_OK(client_functions_3_0()->C_GetInterface((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, NULL, &found, 0));
    return found->pFunctionList;
}

static void close_file(void *backup)
{
    close(((struct gpuhsm_backup *)backup)->descriptor);
}

static struct gpuhsm_backup *new_file(void)
{
    struct gpuhsm_backup *backup = test_alloc(sizeof *backup);
    int descriptor = open(test_format("%s/backup", test_scratch_dir()), O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
    CHECK(descriptor >= 0);
    *backup = (struct gpuhsm_backup){ .size = sizeof *backup,
                                      .descriptor = descriptor,
                                      .passphrase = (const CK_UTF8CHAR *)PASSPHRASE,
                                      .passphrase_size = strlen(PASSPHRASE) };
    test_defer(close_file, backup);
    return backup;
}

static CK_SESSION_HANDLE become_so(void)
{
    CK_SESSION_HANDLE session = client_restart();
    CHECK_OK(p11->C_Login(session, CKU_SO, TEXT_ARGS(SO_PIN)));
    return session;
}

/* Leaves no session open. */
static struct gpuhsm_backup *back_up(void)
{
    struct gpuhsm_backup *backup = new_file();
    CHECK_OK(vendor()->write_backup(become_so(), backup));
    CHECK_OK(p11->C_CloseAllSessions(client_slot));
    return backup;
}

static struct attrs stored_data(const char *label)
{
    return attrs_of_data(label, ATTRS(A_TRUE(CKA_TOKEN)));
}

static CK_RV create_all(CK_SESSION_HANDLE session, struct attrs most, struct attrs last, size_t count)
{
    struct gpuhsm_template templates[GPUHSM_MAX_CREATE + 1];
    CK_OBJECT_HANDLE made[GPUHSM_MAX_CREATE + 1];
    for (size_t i = 0; i < count; i++)
        templates[i] = i + 1 < count ? (struct gpuhsm_template){ most.items, most.count }
                                     : (struct gpuhsm_template){ last.items, last.count };
    return vendor()->create_objects(session, templates, count, made);
}

TEST(several_objects_are_made_together_or_not_at_all)
{
    CK_SESSION_HANDLE session = client_start();
    struct attrs good = stored_data("good");
    CHECK_EQ(create_all(session, good, attrs_without(good, CKA_CLASS), 3), CKR_TEMPLATE_INCOMPLETE);
    CHECK_EQ(create_all(session, good, (struct attrs){ NULL, 1 }, 3), CKR_ARGUMENTS_BAD);
    CHECK_EQ(create_all(session, good, good, GPUHSM_MAX_CREATE + 1), CKR_ARGUMENTS_BAD);
    CHECK_EQ(create_all(session, good, good, 0), CKR_ARGUMENTS_BAD);
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
    CHECK_OK(create_all(session, good, good, GPUHSM_MAX_CREATE));
    CHECK_EQ(client_count(session, NO_ATTRS), GPUHSM_MAX_CREATE);
}

TEST(only_the_so_makes_a_backup_and_only_into_an_empty_file)
{
    CK_SESSION_HANDLE session = client_start_public();
    struct gpuhsm_backup *backup = new_file(), odd = *backup;
    CHECK_EQ(vendor()->write_backup(session, backup), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(vendor()->write_backup(client_login(session), backup), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(lseek(backup->descriptor, 0, SEEK_END), 0);

    session = become_so();
    CHECK_EQ(vendor()->write_backup(session, NULL), CKR_ARGUMENTS_BAD);
    odd.passphrase_size = GPUHSM_MIN_PASSPHRASE - 1;
    CHECK_EQ(vendor()->write_backup(session, &odd), CKR_PIN_LEN_RANGE);
    odd.size--;
    CHECK_EQ(vendor()->write_backup(session, &odd), CKR_ARGUMENTS_BAD);
    CHECK_OK(vendor()->write_backup(session, backup));
    CHECK_EQ(vendor()->write_backup(session, backup), CKR_ARGUMENTS_BAD);
    CHECK_EQ(vendor()->restore_backup(0, TEXT_ARGS(SO_PIN), backup), CKR_SESSION_EXISTS);
    CHECK_OK(p11->C_CloseAllSessions(0));
    CHECK_EQ(vendor()->restore_backup(0, NULL, 0, backup), CKR_DEVICE_REMOVED);
    CHECK_EQ(vendor()->restore_backup(0, TEXT_ARGS(USER_PIN), backup), CKR_PIN_INCORRECT);
}

TEST(a_restored_key_keeps_its_attributes_and_its_secrets)
{
    CK_SESSION_HANDLE session = client_start();
    struct attrs asked = ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, "made"), A_FALSE(CKA_DECRYPT),
                               A_FALSE(CKA_COPYABLE), A_ULONG(CKA_ALLOWED_MECHANISMS, CKM_SHA256_RSA_PKCS));
    struct key_pair pair;
    CHECK_OK(client_generate(session, ATTRS(A_ULONG(CKA_MODULUS_BITS, 2048)), asked, &pair));
    struct bytes signature = client_sign(session, MECH(CKM_SHA256_RSA_PKCS), pair.private_key, TEXT("text"));
    struct curve_key on_curves[CURVE_COUNT];
    FOR_EACH_CURVE (curve) {
        struct curve_key *key = &on_curves[curve - curves];
        *key = curve_key_new(curve);
        client_create(session,
                      curve_private_attrs(*key, ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_LABEL, curve->name))));
    }

    CHECK_OK(vendor()->restore_backup(1, NULL, 0, back_up()));
    CHECK_OK(p11->C_OpenSession(1, READ_WRITE, NULL, NULL, &session));
    CHECK_EQ(client_count(session, NO_ATTRS), 0);
    CK_OBJECT_HANDLE key = client_find(client_login(session), LABELLED("made"));
    client_check_attrs(session, key, asked);
    client_check_attrs(session, key,
                       ATTRS(A_TRUE(CKA_LOCAL), A_TRUE(CKA_NEVER_EXTRACTABLE), A_TRUE(CKA_ALWAYS_SENSITIVE)));
    CHECK_EQ(client_try_get(session, key, CKA_PRIME_1), CKR_ATTRIBUTE_SENSITIVE);
    CHECK_SAME(client_sign(session, MECH(CKM_SHA256_RSA_PKCS), key, TEXT("text")), signature);
    FOR_EACH_CURVE (curve)
        curve_check_works(session, client_find(session, LABELLED(curve->name)), on_curves[curve - curves]);
}

static void add_key(const char *value)
{
    CK_SESSION_HANDLE session = client_login(client_open(READ_WRITE));
    struct attrs key =
        ATTRS(A_ULONG(CKA_CLASS, CKO_SECRET_KEY), A_ULONG(CKA_KEY_TYPE, CKK_GENERIC_SECRET),
              A_TRUE(CKA_TOKEN), A_TRUE(CKA_PRIVATE), A_TEXT(CKA_LABEL, "key"), A_TEXT(CKA_VALUE, value));
    client_create(session, key);
    CHECK_OK(p11->C_CloseAllSessions(client_slot));
}

TEST(a_restore_drops_only_the_keys_that_it_was_allowed_to)
{
    struct gpuhsm_losses losses = { .size = sizeof losses, .report = test_alloc(100), .report_size = 100 };
    CHECK_OK(p11->C_CloseSession(client_start()));
    add_key("the value that is saved");
    struct gpuhsm_backup *backup = back_up();
    add_key("another, under the same label");
    CHECK_EQ(vendor()->restore_backup(0, TEXT_ARGS(SO_PIN), backup), GPUHSM_KEYS_WOULD_BE_LOST);
    CHECK_EQ(vendor()->preview_restore(0, TEXT_ARGS(USER_PIN), backup, &losses), CKR_PIN_INCORRECT);
    CHECK_OK(vendor()->preview_restore(0, TEXT_ARGS(SO_PIN), backup, &losses));
    CHECK_STR(losses.report, "secret key \"key\"\n");
    CHECK(losses.keys == 1 && losses.others == 0 && !losses.so_pin_differs && !losses.user_pin_differs);

    add_key("made after the question");
    CHECK_EQ(vendor()->replace_token(0, TEXT_ARGS(SO_PIN), backup, losses.drop_keys),
             GPUHSM_KEYS_WOULD_BE_LOST);
    CHECK_OK(vendor()->preview_restore(0, TEXT_ARGS(SO_PIN), backup, &losses));
    CHECK_EQ(losses.keys, 2);
    CHECK_OK(vendor()->replace_token(0, TEXT_ARGS(SO_PIN), backup, losses.drop_keys));
    CHECK_EQ(client_count(client_login(client_open(READ_WRITE)), NO_ATTRS), 1);
}

static struct bytes contents_of(const struct gpuhsm_backup *backup)
{
    struct bytes whole = bytes_filled((size_t)lseek(backup->descriptor, 0, SEEK_END), 0);
    CHECK_EQ(pread(backup->descriptor, whole.data, whole.size, 0), whole.size);
    return whole;
}

static CK_RV restore_from(const struct gpuhsm_backup *backup, const CK_BYTE *data, size_t size)
{
    CHECK_EQ(ftruncate(backup->descriptor, 0), 0);
    CHECK_EQ(pwrite(backup->descriptor, data, size, 0), size);
    return vendor()->restore_backup(1, NULL, 0, backup);
}

static size_t after_record(struct bytes file, size_t at)
{
    return at + 4 + (size_t)(file.data[at + 2] << 8 | file.data[at + 3]);
}

TEST(no_change_to_the_file_goes_unnoticed)
{
    CK_SESSION_HANDLE session = client_start();
    client_create(session, stored_data("one"));
    client_create(session, stored_data("two"));
    struct gpuhsm_backup *backup = back_up();
    struct bytes good = contents_of(backup), bad = contents_of(backup);

    /* Past the header each try costs a run of Argon2id, so there the bytes are sampled. */
    for (size_t at = 0; at < good.size; at += at < HEADER_SIZE ? 1 : 1 + test_random_below(good.size / 4)) {
        test_context("byte %zu", at);
        bad.data[at] ^= (CK_BYTE)(1 << test_random_below(8));
        CHECK_ONE_OF(restore_from(backup, bad.data, bad.size), CKR_DATA_INVALID, CKR_ENCRYPTED_DATA_INVALID,
                     CKR_ENCRYPTED_DATA_LEN_RANGE);
        bad.data[at] = good.data[at];
        CHECK_EQ(restore_from(backup, good.data, at), at ? CKR_ENCRYPTED_DATA_LEN_RANGE : CKR_DATA_INVALID);
    }
    size_t first = after_record(good, HEADER_SIZE), second = after_record(good, first),
           end = after_record(good, second);
    CHECK_EQ(restore_from(backup, good.data, end), CKR_ENCRYPTED_DATA_LEN_RANGE);
    memcpy(bad.data + first, good.data + second, good.size - second);
    CHECK_EQ(restore_from(backup, bad.data, good.size - (second - first)), CKR_ENCRYPTED_DATA_INVALID);
    CHECK(!(client_token_info(1).flags & CKF_TOKEN_INITIALIZED));
    CHECK_OK(restore_from(backup, good.data, good.size));
}

TEST(a_header_cannot_ask_for_a_newer_format_or_an_endless_derivation)
{
    static const struct {
        size_t at;
        CK_RV rv;
    } changes[] = { { 19, CKR_MECHANISM_INVALID },
                    { 20, CKR_ENCRYPTED_DATA_INVALID },
                    { 24, CKR_ENCRYPTED_DATA_INVALID },
                    { 28, CKR_WRAPPED_KEY_INVALID } };
    client_start();
    struct gpuhsm_backup *backup = back_up();
    struct bytes file = contents_of(backup);
    for (size_t i = 0; i < TEST_COUNT(changes); i++) {
        file.data[changes[i].at]++;
        SHA256(file.data, CHECKED_SIZE, file.data + CHECKED_SIZE);
        CHECK_EQ(restore_from(backup, file.data, file.size), changes[i].rv);
        file.data[changes[i].at]--;
    }
}

TEST(a_token_that_has_lost_a_row_gives_no_backup)
{
    const char *store = client_prepare();
    sqlite3 *db;
    client_initialize();
    client_create(client_open(READ_WRITE), stored_data("lost"));
    CHECK_EQ(sqlite3_open(test_format("%s/store.db", store), &db), SQLITE_OK);
    CHECK_EQ(sqlite3_exec(db, "DELETE FROM objects", NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
    CHECK_EQ(vendor()->write_backup(become_so(), new_file()), CKR_DEVICE_ERROR);
}

static void kill_and_reap(pid_t child)
{
    kill(child, SIGKILL);
    CHECK_EQ(waitpid(child, NULL, 0), child);
}

static void write_sevens(void *unused)
{
    CK_SESSION_HANDLE session = client_start_in_child();
    struct attrs data = stored_data("one of seven");
    (void)unused;
    alarm(60);
    for (;;)
        CHECK_OK(create_all(session, data, data, 7));
}

TEST(a_backup_beside_a_writer_holds_whole_transactions)
{
    client_start();
    CK_SESSION_HANDLE session = become_so();
    pid_t writer = test_fork(write_sevens, NULL);
    uint64_t seen = 0;
    for (int round = 0, growths = 0; growths < 3; round++) {
        struct gpuhsm_backup *backup = new_file();
        CHECK(round < 100);
        CHECK_OK(vendor()->write_backup(session, backup));
        CHECK_OK(vendor()->check_backup(backup));
        CHECK_EQ(backup->objects % 7, 0);
        growths += backup->objects > seen;
        seen = backup->objects;
    }
    kill_and_reap(writer);
    CHECK_EQ(client_count(session, NO_ATTRS) % 7, 0);
}

static void restore_in_child(void *backup)
{
    CHECK_OK(p11->C_CloseSession(client_start_in_child()));
    CHECK_OK(vendor()->restore_backup(0, TEXT_ARGS(SO_PIN), backup));
}

/* Until the store has grown, which a restore of this size makes it do long before it commits. */
static void await_growth(const char *path, off_t size)
{
    struct stat status;
    for (int waited_ms = 0; stat(path, &status) == 0 && status.st_size <= size; waited_ms++) {
        CHECK(waited_ms < 60000);
        usleep(1000);
    }
}

TEST(a_killed_restore_leaves_the_token_as_before_and_a_whole_one_as_after)
{
    const char *path = test_format("%s/store.db", client_prepare());
    struct attrs large =
        attrs_with(stored_data("saved"), ATTRS(A_BYTES(CKA_VALUE, bytes_filled(128 << 10, 1))));
    client_initialize();
    CHECK_OK(create_all(client_open(READ_WRITE), large, large, GPUHSM_MAX_CREATE));
    struct gpuhsm_backup *backup = back_up();
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK_EQ(unlink(path), 0);

    client_initialize();
    client_make_token(0, "before");
    CK_SESSION_HANDLE session = client_login(client_open(READ_WRITE));
    CK_OBJECT_HANDLE older = client_create(session, stored_data("older"));
    pid_t child = test_fork(restore_in_child, backup);
    await_growth(path, 1 << 20);
    kill_and_reap(child);
    if (memcmp(client_token_info(0).label, "before", strlen("before")) == 0)
        CHECK_EQ(client_find(session, NO_ATTRS), older);
    else
        CHECK_EQ(client_count(session, NO_ATTRS), GPUHSM_MAX_CREATE);

    test_wait(test_fork(restore_in_child, backup));
    CHECK_EQ(client_try_get(session, older, CKA_LABEL), CKR_OBJECT_HANDLE_INVALID);
    CHECK_EQ(client_count(session, LABELLED("saved")), GPUHSM_MAX_CREATE);
    CHECK_EQ(client_count(session, NO_ATTRS), GPUHSM_MAX_CREATE);
}
