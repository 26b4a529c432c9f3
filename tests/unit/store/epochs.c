/* Changes of PIN: what an old PIN still opens, what an old login may do, and what a former PIN costs. */
#include "store/backup/backup.h"
#include "store/check/check.h"
#include "store/records/envelope.h"
#include "store/records/token_key.h"
#include "store/resumption.h"
#include "tests/unit/store/support.h"

#include <fcntl.h>
#include <unistd.h>

#define NEW_PIN "a new pin"

static const char *const first_pins[STORE_ROLES] = { SO_PIN, USER_PIN };

static void change(const struct fixture *fixture, enum store_role role, const char *from, const char *to)
{
    OK(store_pin_change(fixture->store, &fixture->user.token, role, NULL, TEXT(from), TEXT(to)));
}

static void reset(const struct fixture *fixture, const char *so_pin, const char *to)
{
    struct store_access so = fixture_login(fixture->store, 0, STORE_SO, so_pin);

    OK(store_pin_init(so.store, &so.token, so.key, TEXT(to)));
}

static CK_RV try_pin(const struct fixture *fixture, enum store_role role, const char *pin)
{
    return store_login(fixture->store, &fixture->user.token, role, TEXT(pin), NULL);
}

static void close_backup(void *file)
{
    close(((struct store_backup_file *)file)->descriptor);
}

static struct store_backup_file *new_backup(void)
{
    struct store_backup_file *file = test_alloc(sizeof *file);

    *file = (struct store_backup_file){
        open(test_format("%s/backup", test_scratch_dir()), O_RDWR | O_CREAT, 0600), TEXT("phrase")
    };
    test_defer(close_backup, file);
    return file;
}

static struct store_backup_file *back_up(const struct store_access *access)
{
    struct store_backup_file *file = new_backup();

    OK(store_backup_write(access, file, &(struct store_backup_summary){ 0 }));
    return file;
}

static CK_RV try_restore(const struct fixture *fixture, const struct store_backup_file *file)
{
    struct store_restore_target target = { .label = (unsigned char *)test_format("%-32s", "first"),
                                           .so_pin = SO_PIN,
                                           .so_pin_size = strlen(SO_PIN) };

    return store_backup_restore(fixture->store, file, &target, NULL);
}

static void restore(const struct fixture *fixture, const struct store_backup_file *file)
{
    OK(try_restore(fixture, file));
}

/* ---- What an old PIN opens */

/* Every secret that a PIN and the store yield at one moment. */
struct loot {
    struct store_key *key;
    uint8_t secrets[32][SEAL_KEY_SIZE];
    size_t count;
};

static uint8_t *add_secret(struct loot *loot, const uint8_t *secret)
{
    CHECK(loot->count < TEST_COUNT(loot->secrets));
    return memcpy(loot->secrets[loot->count++], secret, SEAL_KEY_SIZE);
}

static struct loot steal(const struct fixture *fixture, enum store_role role, const char *pin)
{
    struct loot loot = { .key = fixture_login(fixture->store, 0, role, pin).key };
    const struct buffer *epochs = &loot.key->ring.epochs;
    struct store_token token;
    struct pin_record record;
    uint8_t secret[PIN_KEY_SIZE];

    OK(transaction_begin(fixture->store, TRANSACTION_READ));
    OK(record_get_token(fixture->store, 0, &token));
    OK(keyring_require_newest(fixture->store, &token, loot.key));
    OK(transaction_end(fixture->store, record_get_pin(fixture->store, &token.id, role, &record)));
    OK(pin_stretch(&record.parameters, TEXT(pin), secret));
    seal_mac(add_secret(&loot, secret), TEXT("gpuhsm wrapping key"), secret);
    add_secret(&loot, secret);
    add_secret(&loot, record.verifier);
    add_secret(&loot, loot.key->root);
    add_secret(&loot, loot.key->sealing);
    add_secret(&loot, loot.key->tagging);
    add_secret(&loot, loot.key->private_key);
    for (size_t at = sizeof(uint64_t); at < epochs->size; at += sizeof(uint64_t) + SEAL_KEY_SIZE)
        add_secret(&loot, epochs->data + at);
    return loot;
}

/* Tries a secret as the key of whatever epoch the object names. */
static bool opens_object(const struct fixture *fixture, const uint8_t *secret, uint64_t id)
{
    struct store_access access = fixture->nobody;
    struct attrs attrs = { 0 };
    struct head head;
    struct body body;

    OK(token_key_from_root(&access.token, NULL, &access.key));
    OK(transaction_begin(access.store, TRANSACTION_READ));
    OK(row_get_head(access.store, 0, id, &head));
    OK(row_get_body(access.store, id, &body));
    memcpy(access.key->sealing, secret, SEAL_KEY_SIZE);
    buffer_put_u64(&access.key->ring.epochs, envelope_epoch(&body));
    buffer_put(&access.key->ring.epochs, secret, SEAL_KEY_SIZE);
    CK_RV rv = transaction_end(access.store, envelope_open(&access, &head, &body, &attrs));
    attrs_clear(&attrs);
    store_key_release(access.key);
    return rv == CKR_OK;
}

/* Tries a secret, or none, as a role's private key, and as its stretched PIN. */
static bool opens_role(const struct fixture *fixture, const struct loot *loot, const uint8_t *secret,
                       enum store_role role)
{
    struct store_key *key, *unwrapped = NULL;
    struct store_token token;
    struct pin_record record;

    OK(token_key_from_root(&fixture->user.token, loot->key->root, &key));
    key->role = role;
    if (secret)
        token_key_set_private(key, secret);
    OK(transaction_begin(fixture->store, TRANSACTION_READ));
    OK(record_get_token(fixture->store, 0, &token));
    OK(record_get_pin(fixture->store, &token.id, role, &record));
    bool opens = transaction_end(fixture->store, keyring_open(fixture->store, &token, key)) == CKR_OK ||
                 (secret && token_key_unwrap(secret, &token.id, role, &record, &unwrapped) == CKR_OK);
    store_key_release(key);
    store_key_release(unwrapped);
    return opens;
}

static bool opens_anything(const struct fixture *fixture, const struct loot *loot, const uint64_t ids[2])
{
    bool opens = opens_role(fixture, loot, NULL, STORE_SO) || opens_role(fixture, loot, NULL, STORE_USER);

    for (size_t i = 0; i < loot->count; i++)
        opens |= opens_object(fixture, loot->secrets[i], ids[0]) ||
                 opens_object(fixture, loot->secrets[i], ids[1]) ||
                 opens_role(fixture, loot, loot->secrets[i], STORE_SO) ||
                 opens_role(fixture, loot, loot->secrets[i], STORE_USER);
    return opens;
}

/* Makes two sealed objects, which both present PINs must open, and nothing in the loot. */
static void check_shut_out(const struct fixture *fixture, const struct loot *loot, const char *so_pin,
                           const char *user_pin)
{
    struct store_access user = fixture_login(fixture->store, 0, STORE_USER, user_pin);
    const uint64_t ids[] = { sample_create(&user, KIND_PUBLIC_WITH_SECRET, "later"),
                             sample_create(&user, KIND_PRIVATE, "later") };

    CHECK(!opens_anything(fixture, loot, ids));
    for (enum store_role role = 0; role < STORE_ROLES; role++) {
        struct loot present = steal(fixture, role, role == STORE_SO ? so_pin : user_pin);
        const uint8_t *newest = present.secrets[present.count - 1];
        CHECK(opens_object(fixture, newest, ids[0]) && opens_object(fixture, newest, ids[1]));
        CHECK(opens_role(fixture, &present, present.key->private_key, role));
    }
}

TEST(no_old_key_opens_a_later_object)
{
    struct fixture *(*const starts[])(void) = { fixture_token_with_user, fixture_format_1 };

    for (size_t i = 0; i < TEST_COUNT(starts); i++) {
        struct fixture *fixture = starts[i]();
        struct loot so = steal(fixture, STORE_SO, SO_PIN), first = steal(fixture, STORE_USER, USER_PIN);

        change(fixture, STORE_USER, USER_PIN, "second");
        check_shut_out(fixture, &first, SO_PIN, "second");
        struct loot second = steal(fixture, STORE_USER, "second");
        reset(fixture, SO_PIN, "third");
        check_shut_out(fixture, &first, SO_PIN, "third");
        check_shut_out(fixture, &second, SO_PIN, "third");
        struct loot late_so = steal(fixture, STORE_SO, SO_PIN);
        change(fixture, STORE_SO, SO_PIN, NEW_PIN);
        check_shut_out(fixture, &so, NEW_PIN, "third");
        check_shut_out(fixture, &late_so, NEW_PIN, "third");
    }
}

TEST(a_pin_that_a_restore_replaces_opens_no_later_object_and_costs_no_try)
{
    struct fixture *fixture = fixture_token_with_user();
    struct store_backup_file *file = back_up(&fixture->user);

    change(fixture, STORE_USER, USER_PIN, NEW_PIN);
    struct loot loot = steal(fixture, STORE_USER, NEW_PIN);
    restore(fixture, file);
    check_shut_out(fixture, &loot, SO_PIN, USER_PIN);
    CHECK_EQ(try_pin(fixture, STORE_USER, NEW_PIN), STORE_FORMER_PIN);
}

TEST(a_pin_that_a_backup_of_format_1_replaces_costs_no_try_either)
{
    struct fixture *fixture = fixture_format_1();
    struct store_backup_file *file = back_up(&fixture->user);

    change(fixture, STORE_USER, USER_PIN, NEW_PIN);
    restore(fixture, file);
    CHECK_EQ(try_pin(fixture, STORE_USER, NEW_PIN), STORE_FORMER_PIN);
    OK(try_pin(fixture, STORE_USER, USER_PIN)); /* which upgrades its record */
    CHECK_EQ(try_pin(fixture, STORE_USER, NEW_PIN), STORE_FORMER_PIN);
    CHECK_EQ(fixture_failures(&fixture->user, STORE_USER), 0);
}

TEST(in_format_1_the_epoch_waits_for_the_other_role_which_loses_nothing)
{
    for (enum store_role role = 0; role < STORE_ROLES; role++) {
        struct fixture *fixture = fixture_format_1();
        enum store_role other = role == STORE_SO ? STORE_USER : STORE_SO;
        struct loot loot = steal(fixture, role, first_pins[role]);

        change(fixture, role, first_pins[role], NEW_PIN);
        struct store_access early = fixture_login(fixture->store, 0, role, NEW_PIN);
        uint64_t id = sample_create(&early, KIND_PRIVATE, "between");
        struct store_access late = fixture_login(fixture->store, 0, other, first_pins[other]);
        OK(sample_read(&late, id, KIND_PRIVATE, "between"));
        for (enum kind kind = 0; kind < KINDS; kind++)
            OK(sample_read(&late, kind + 1, kind, "old"));
        OK(sample_read(&late, sample_create(&early, KIND_PRIVATE, "after"), KIND_PRIVATE, "after"));
        check_shut_out(fixture, &loot, role == STORE_SO ? NEW_PIN : SO_PIN,
                       role == STORE_SO ? USER_PIN : NEW_PIN);
    }
}

TEST(a_record_of_format_1_that_is_put_back_does_not_replace_the_keyring)
{
    struct fixture *fixture = fixture_format_1();

    fixture_sql(fixture, "CREATE TABLE old_pins AS SELECT * FROM pins WHERE id = 1;"
                         "CREATE TABLE old_tokens AS SELECT * FROM tokens");
    OK(try_pin(fixture, STORE_SO, SO_PIN));
    change(fixture, STORE_USER, USER_PIN, NEW_PIN);
    struct store_access user = fixture_login(fixture->store, 0, STORE_USER, NEW_PIN);
    uint64_t id = sample_create(&user, KIND_PRIVATE, "later");
    fixture_sql(fixture,
                "REPLACE INTO pins SELECT * FROM old_pins; REPLACE INTO tokens SELECT * FROM old_tokens");
    CHECK_EQ(try_pin(fixture, STORE_USER, USER_PIN), CKR_DEVICE_ERROR);

    OK(store_check_file(fixture->store, &(struct store_check){ .repair = true }));
    CHECK_EQ(try_pin(fixture, STORE_USER, USER_PIN), CKR_DEVICE_ERROR);
    struct store_access so = fixture_login(fixture->store, 0, STORE_SO, SO_PIN);
    OK(sample_read(&so, id, KIND_PRIVATE, "later"));
}

TEST(either_role_mends_the_other_s_copy_of_the_keyring)
{
    for (enum store_role role = 0; role < STORE_ROLES; role++) {
        struct fixture *fixture = fixture_token_with_user();
        enum store_role other = role == STORE_SO ? STORE_USER : STORE_SO;
        uint64_t id = sample_create(&fixture->user, KIND_PRIVATE, "key");
        struct store_check check = { .repair = true };

        fixture_sql(fixture,
                    test_format("UPDATE keyrings SET record = substr(record, 2) WHERE id = %u", role));
        CHECK_EQ(try_pin(fixture, role, first_pins[role]), CKR_DEVICE_ERROR);
        CHECK_EQ(fixture_failures(&fixture->user, role), 0);
        struct store_access access = fixture_login(fixture->store, 0, other, first_pins[other]);
        OK(store_check_token(&access, &check));
        CHECK_EQ(check.faults, 1);
        access = fixture_login(fixture->store, 0, role, first_pins[role]);
        OK(sample_read(&access, id, KIND_PRIVATE, "key"));
    }
}

TEST(a_repair_mends_a_key_within_its_epoch_so_that_older_logins_keep_it)
{
    struct fixture *fixture = fixture_token_with_user();
    struct store_access stale = fixture_login(fixture->store, 0, STORE_USER, USER_PIN);
    uint64_t old = sample_create(&stale, KIND_PRIVATE, "old");

    change(fixture, STORE_USER, USER_PIN, NEW_PIN);
    struct store_access fresh = fixture_login(fixture->store, 0, STORE_USER, NEW_PIN);
    uint64_t later = sample_create(&fresh, KIND_PRIVATE, "later");
    fixture_sql(fixture, "UPDATE objects SET format = 1, checksum = NULL");
    OK(store_check_token(&fresh, &(struct store_check){ .repair = true }));
    OK(sample_read(&stale, old, KIND_PRIVATE, "old"));
    CHECK_EQ(sample_read(&stale, later, KIND_PRIVATE, "later"), CKR_USER_NOT_LOGGED_IN);
    OK(sample_read(&fresh, later, KIND_PRIVATE, "later"));
}

static void copy_key_records(const struct fixture *fixture, const char *name)
{
    fixture_sql(fixture, test_format("CREATE TABLE %s_pins AS SELECT * FROM pins;"
                                     "CREATE TABLE %s_tokens AS SELECT * FROM tokens;"
                                     "CREATE TABLE %s_keyrings AS SELECT * FROM keyrings",
                                     name, name, name));
}

static void put_back_key_records(const struct fixture *fixture, const char *name)
{
    fixture_sql(fixture, test_format("REPLACE INTO pins SELECT * FROM %s_pins;"
                                     "REPLACE INTO tokens SELECT * FROM %s_tokens;"
                                     "REPLACE INTO keyrings SELECT * FROM %s_keyrings",
                                     name, name, name));
}

TEST(a_repair_and_a_restore_leave_the_objects_of_an_unknown_epoch)
{
    struct fixture *fixture = fixture_token_with_user();
    struct store_backup_file *file = back_up(&fixture->user);
    struct store_check check = { .repair = true };

    copy_key_records(fixture, "old");
    change(fixture, STORE_USER, USER_PIN, NEW_PIN);
    struct store_access user = fixture_login(fixture->store, 0, STORE_USER, NEW_PIN);
    uint64_t open = sample_create(&user, KIND_PUBLIC_WITH_SECRET, "later"),
             closed = sample_create(&user, KIND_PRIVATE, "later");
    copy_key_records(fixture, "new");

    put_back_key_records(fixture, "old");
    struct store_access behind = fixture_login(fixture->store, 0, STORE_USER, USER_PIN);
    CHECK_EQ(sample_read(&behind, closed, KIND_PRIVATE, "later"), CKR_DEVICE_ERROR);
    OK(store_check_token(&behind, &check));
    CHECK_EQ(check.faults, 2);
    CHECK_EQ(try_restore(fixture, file), STORE_KEYS_WOULD_BE_LOST);

    put_back_key_records(fixture, "new");
    user = fixture_login(fixture->store, 0, STORE_USER, NEW_PIN);
    OK(sample_read(&user, open, KIND_PUBLIC_WITH_SECRET, "later"));
    OK(sample_read(&user, closed, KIND_PRIVATE, "later"));
    check = (struct store_check){ 0 };
    OK(store_check_token(&user, &check));
    CHECK_EQ(check.faults, 0);
}

/* ---- Logins from before a change */

TEST(a_stale_login_reads_what_it_had_and_changes_nothing)
{
    for (enum store_role role = 0; role < STORE_ROLES; role++) {
        struct fixture *fixture = fixture_token_with_user();
        struct store_access stale = fixture_login(fixture->store, 0, role, first_pins[role]);
        struct store_check check = { 0 };
        uint64_t old = sample_create(&stale, KIND_PRIVATE, "old"), id;

        change(fixture, role, first_pins[role], NEW_PIN);
        struct store_access fresh = fixture_login(fixture->store, 0, role, NEW_PIN);
        uint64_t later = sample_create(&fresh, KIND_PRIVATE, "later");
        OK(store_object_update(&fresh, old, 1, sample(KIND_PRIVATE, "renamed")));

        struct bytes before = read_file(fixture->path);
        OK(sample_read(&stale, old, KIND_PRIVATE, "renamed"));
        CHECK_EQ(sample_read(&stale, later, KIND_PRIVATE, "later"), CKR_USER_NOT_LOGGED_IN);
        CHECK_EQ(fixture_find(&stale, "later", later), CKR_USER_NOT_LOGGED_IN);
        CHECK_EQ(sample_try_create(&stale, KIND_PRIVATE, "new", &id), CKR_USER_NOT_LOGGED_IN);
        CHECK_EQ(store_object_update(&stale, old, 2, sample(KIND_PRIVATE, "new")), CKR_USER_NOT_LOGGED_IN);
        CHECK_EQ(store_object_delete(&stale, later), CKR_USER_NOT_LOGGED_IN);
        CHECK_EQ(store_pin_init(stale.store, &stale.token, stale.key, TEXT("taken")), CKR_USER_NOT_LOGGED_IN);
        CHECK_EQ(store_backup_write(&stale, new_backup(), &(struct store_backup_summary){ 0 }),
                 CKR_USER_NOT_LOGGED_IN);
        CHECK_EQ(store_check_token(&stale, &(struct store_check){ .repair = true }), CKR_USER_NOT_LOGGED_IN);
        OK(store_check_token(&stale, &check));
        CHECK(check.faults == 0 && check.objects == 2);
        struct bytes after = read_file(fixture->path);
        CHECK_BYTES(after.data, after.size, before.data, before.size);

        OK(store_login_renew(stale.store, &stale.token, stale.key, TEXT(NEW_PIN), true));
        OK(sample_read(&fresh, sample_create(&stale, KIND_PRIVATE, "new"), KIND_PRIVATE, "new"));
    }
}

TEST(a_login_follows_a_change_of_the_other_pin)
{
    struct fixture *fixture = fixture_token_with_user();
    struct store_access user = fixture_login(fixture->store, 0, STORE_USER, USER_PIN);

    change(fixture, STORE_SO, SO_PIN, NEW_PIN);
    struct store_access so = fixture_login(fixture->store, 0, STORE_SO, NEW_PIN);
    OK(sample_read(&user, sample_create(&so, KIND_PRIVATE, "key"), KIND_PRIVATE, "key"));
    OK(sample_read(&so, sample_create(&user, KIND_PRIVATE, "key"), KIND_PRIVATE, "key"));
}

TEST(a_login_from_after_a_backup_seals_nothing_once_that_is_restored)
{
    struct fixture *fixture = fixture_token_with_user();
    uint64_t id = sample_create(&fixture->user, KIND_PRIVATE, "saved");
    struct store_backup_file *file = back_up(&fixture->user);

    change(fixture, STORE_USER, USER_PIN, NEW_PIN);
    struct store_access ahead = fixture_login(fixture->store, 0, STORE_USER, NEW_PIN);
    restore(fixture, file);
    OK(sample_read(&ahead, id + 1, KIND_PRIVATE, "saved"));
    CHECK_EQ(sample_try_create(&ahead, KIND_PRIVATE, "lost", &id), CKR_USER_NOT_LOGGED_IN);
}

TEST(a_thousand_changes_lose_no_key_and_fit_in_a_backup)
{
    enum { CHANGES = 1000, EVERY = 100 };
    struct fixture *fixture = fixture_token_with_user();
    struct store_access user = fixture_login(fixture->store, 0, STORE_USER, USER_PIN);

    for (int i = 0; i < CHANGES; i++) {
        if (i % EVERY == 0)
            sample_create(&user, KIND_PRIVATE, "key");
        OK(store_pin_change(user.store, &user.token, STORE_USER, user.key, TEXT(USER_PIN), TEXT(USER_PIN)));
    }
    restore(fixture, back_up(&fixture->user));
    user = fixture_login(fixture->store, 0, STORE_USER, USER_PIN);
    for (uint64_t id = 1; id <= CHANGES / EVERY; id++)
        OK(sample_read(&user, CHANGES / EVERY + id, KIND_PRIVATE, "key"));
}

/* ---- Former PINs and locks */

TEST(a_former_pin_neither_costs_a_try_nor_gives_one)
{
    struct fixture *fixture = fixture_token_with_user();

    change(fixture, STORE_USER, USER_PIN, "second");
    change(fixture, STORE_USER, "second", "third");
    reset(fixture, SO_PIN, "fourth");
    for (unsigned failures = 0; failures < STORE_PIN_TRIES; failures++) {
        CHECK_EQ(try_pin(fixture, STORE_USER, USER_PIN), STORE_FORMER_PIN);
        CHECK_EQ(try_pin(fixture, STORE_USER, "third"), STORE_FORMER_PIN);
        CHECK_EQ(fixture_failures(&fixture->user, STORE_USER), failures);
        CHECK_EQ(try_pin(fixture, STORE_USER, "wrong"), CKR_PIN_INCORRECT);
    }
    CHECK_EQ(try_pin(fixture, STORE_USER, "third"), CKR_PIN_LOCKED);
    CHECK_EQ(try_pin(fixture, STORE_USER, "fourth"), CKR_PIN_LOCKED);
}

TEST(a_former_pin_can_be_set_again)
{
    struct fixture *fixture = fixture_token_with_user();

    change(fixture, STORE_SO, SO_PIN, NEW_PIN);
    change(fixture, STORE_SO, NEW_PIN, SO_PIN);
    CHECK_EQ(try_pin(fixture, STORE_SO, "wrong"), CKR_PIN_INCORRECT);
    OK(try_pin(fixture, STORE_SO, SO_PIN));
    CHECK_EQ(fixture_failures(&fixture->user, STORE_SO), 0);
}

static void give_the_former_pin(void *fixture)
{
    struct store_access own = fixture_reopen(fixture);

    for (int i = 0; i < 5; i++)
        CHECK_EQ(store_login(own.store, &own.token, STORE_USER, TEXT(USER_PIN), NULL), STORE_FORMER_PIN);
}

TEST(more_servers_than_tries_give_the_former_pin_at_once)
{
    struct fixture *fixture = fixture_token_with_user();
    pid_t children[2 * STORE_PIN_TRIES];

    change(fixture, STORE_USER, USER_PIN, NEW_PIN);
    for (size_t i = 0; i < TEST_COUNT(children); i++)
        children[i] = test_fork(give_the_former_pin, fixture);
    for (size_t i = 0; i < TEST_COUNT(children); i++)
        test_wait(children[i]);
    CHECK_EQ(fixture_failures(&fixture->user, STORE_USER), 0);
}

TEST(only_its_own_pin_clears_a_lock_and_format_1_then_opens_whole)
{
    struct fixture *fixture = fixture_format_1();

    for (enum store_role role = 0; role < STORE_ROLES; role++) {
        for (int i = 0; i < STORE_PIN_TRIES; i++)
            CHECK_EQ(try_pin(fixture, role, "wrong"), CKR_PIN_INCORRECT);
        CHECK_EQ(store_pin_unlock(fixture->store, &fixture->user.token, role, TEXT(first_pins[1 - role])),
                 CKR_PIN_INCORRECT);
        CHECK_EQ(try_pin(fixture, role, first_pins[role]), CKR_PIN_LOCKED);
        OK(store_pin_unlock(fixture->store, &fixture->user.token, role, TEXT(first_pins[role])));
        struct store_access access = fixture_login(fixture->store, 0, role, first_pins[role]);
        OK(sample_read(&access, KIND_PRIVATE + 1, KIND_PRIVATE, "old"));
    }
}

/* ---- Resuming a login */

#define CLAIMS(text) ((struct reader){ .data = (const uint8_t *)(text), .size = strlen(text) })

static uint8_t *secret_of(const struct store_access *access)
{
    uint8_t *secret = test_alloc(STORE_RESUMPTION_SIZE);

    OK(store_resumption_make(access, CLAIMS("peer"), secret));
    return secret;
}

static struct store_access resumable_login(const struct fixture *fixture, const char *pin)
{
    store_allow_resumption(fixture->store);
    return fixture_login(fixture->store, 0, STORE_USER, pin);
}

/* A login that resumes must be able to write. */
static CK_RV try_resume(const struct fixture *fixture, uint32_t slot, const char *claims,
                        const uint8_t *secret)
{
    struct store_access access = { .store = fixture->store };
    struct store_token token;
    CK_RV rv = store_resumption_open(fixture->store, slot, CLAIMS(claims), secret, &token, &access.key);

    if (rv == CKR_OK) {
        access.token = token.id;
        OK(sample_read(&access, sample_create(&access, KIND_PRIVATE, "new"), KIND_PRIVATE, "new"));
        CHECK_MEM(secret_of(&access), secret, STORE_RESUMPTION_SIZE);
    }
    store_key_release(access.key);
    return rv;
}

TEST(a_secret_resumes_only_as_it_was_made_and_leaves_the_count_alone)
{
    struct fixture *fixture = fixture_format_1();
    struct store_access user = resumable_login(fixture, USER_PIN);
    struct store_access so = fixture_login(fixture->store, 0, STORE_SO, SO_PIN);
    uint8_t *secret = secret_of(&user);

    CHECK_EQ(store_resumption_make(&so, CLAIMS("peer"), secret), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(try_resume(fixture, 0, "another peer", secret), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(try_resume(fixture, 1, "peer", secret), CKR_USER_NOT_LOGGED_IN);
    for (size_t i = 0; i < STORE_RESUMPTION_SIZE; i++) {
        secret[i] ^= 1;
        CHECK_EQ(try_resume(fixture, 0, "peer", secret), CKR_USER_NOT_LOGGED_IN);
        secret[i] ^= 1;
    }
    CHECK_EQ(fixture_failures(&user, STORE_USER), 0);
    for (int i = 0; i < STORE_PIN_TRIES; i++)
        CHECK_EQ(try_pin(fixture, STORE_USER, "wrong"), CKR_PIN_INCORRECT);
    OK(try_resume(fixture, 0, "peer", secret));
    CHECK_EQ(fixture_failures(&user, STORE_USER), STORE_PIN_TRIES);
}

TEST(a_secret_ends_with_its_pin)
{
    struct fixture *fixture = fixture_token_with_user();
    struct store_access changer = resumable_login(fixture, USER_PIN);
    struct store_access other = resumable_login(fixture, USER_PIN);
    const uint8_t *first = secret_of(&changer);

    change(fixture, STORE_SO, SO_PIN, SO_PIN);
    OK(try_resume(fixture, 0, "peer", first));
    CHECK(!store_login_is_stale(&other));

    OK(store_pin_change(fixture->store, &changer.token, STORE_USER, changer.key, TEXT(USER_PIN),
                        TEXT(NEW_PIN)));
    CHECK(store_login_is_stale(&other) && !store_login_is_stale(&changer));
    CHECK_EQ(try_resume(fixture, 0, "peer", first), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(try_resume(fixture, 0, "peer", secret_of(&other)), CKR_USER_NOT_LOGGED_IN);
    OK(try_resume(fixture, 0, "peer", secret_of(&changer)));
    OK(store_login_renew(fixture->store, &other.token, other.key, TEXT(NEW_PIN), true));
    const uint8_t *second = secret_of(&other);
    OK(try_resume(fixture, 0, "peer", second));

    reset(fixture, SO_PIN, NEW_PIN);
    CHECK_EQ(try_resume(fixture, 0, "peer", second), CKR_USER_NOT_LOGGED_IN);
    other = resumable_login(fixture, NEW_PIN);
    const uint8_t *third = secret_of(&other);
    OK(fixture_init(fixture->store, 0, false, "again", SO_PIN));
    reset(fixture, SO_PIN, NEW_PIN);
    CHECK_EQ(try_resume(fixture, 0, "peer", third), CKR_USER_NOT_LOGGED_IN);
}

TEST(a_restore_brings_back_the_secret_of_its_own_pin_but_a_copy_takes_none)
{
    struct fixture *fixture = fixture_token_with_user();
    struct store_access user = resumable_login(fixture, USER_PIN);
    const uint8_t *saved = secret_of(&user);
    struct store_backup_file *file = back_up(&user);
    struct store_restore_target beside = { .slot = 1,
                                           .label = (unsigned char *)test_format("%-32s", "copy") };

    change(fixture, STORE_USER, USER_PIN, NEW_PIN);
    user = resumable_login(fixture, NEW_PIN);
    const uint8_t *later = secret_of(&user);
    restore(fixture, file);
    OK(store_backup_restore(fixture->store, file, &beside, NULL));
    CHECK_EQ(try_resume(fixture, 0, "peer", later), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(try_resume(fixture, 1, "peer", saved), CKR_USER_NOT_LOGGED_IN);
    OK(try_resume(fixture, 0, "peer", saved));
}
