/* Every kind of write, cut short at every step: by SIGKILL, by a loss of power and by a failing disk. */
#include "store/backup/backup.h"
#include "store/check/check.h"
#include "tests/unit/store/disk_model.h"
#include "tests/unit/store/support.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define NEW_PIN "a new pin"
#define LABEL(text) ((const unsigned char *)test_format("%-32s", text))

enum { SOME_CUTS = 3 };

static struct store_backup_file backup = { .passphrase = "phrase", .passphrase_size = 6 };

static CK_RV create_pair(const struct store_access *user)
{
    const struct attrs *pair[] = { sample(KIND_PUBLIC, "pair"), sample(KIND_PRIVATE, "pair") };
    uint64_t ids[2];

    return store_object_create(user, 0, pair, 2, ids);
}

static CK_RV change_object(const struct store_access *user)
{
    return store_object_update(user, 2, 1, sample(KIND_PRIVATE, "changed"));
}

static CK_RV destroy_object(const struct store_access *user)
{
    return store_object_delete(user, 2);
}

static CK_RV change_pin(const struct store_access *user)
{
    return store_pin_change(user->store, &user->token, STORE_USER, NULL, TEXT(USER_PIN), TEXT(NEW_PIN));
}

static CK_RV reset_pin(const struct store_access *user)
{
    return store_pin_init(user->store, &user->token, user->key, TEXT(NEW_PIN));
}

static CK_RV initialise(const struct store_access *user)
{
    return fixture_init(user->store, 0, false, "anew", SO_PIN);
}

static CK_RV restore_over(const struct store_access *user)
{
    return store_backup_restore(
        user->store, &backup,
        &(struct store_restore_target){ 0, LABEL("restored"), TEXT(SO_PIN), UINT64_MAX }, NULL);
}

static CK_RV restore_beside(const struct store_access *user)
{
    return store_backup_restore(
        user->store, &backup, &(struct store_restore_target){ .slot = 1, .label = LABEL("restored") }, NULL);
}

static CK_RV change_so_pin(const struct store_access *user)
{
    return store_pin_change(user->store, &user->token, STORE_SO, NULL, TEXT(SO_PIN), TEXT(NEW_PIN));
}

/* It logs in first, which upgrades the store and the user's PIN. */
static CK_RV upgrade_and_change_pin(const struct store_access *user)
{
    struct store_key *key;
    CK_RV rv = store_login(user->store, &user->token, STORE_SO, TEXT(SO_PIN), &key);

    store_key_release(key);
    return rv == CKR_OK ? change_pin(user) : rv;
}

enum start { FROM_A_TOKEN, FROM_FORMAT_1, FROM_NOTHING };

static const struct write {
    const char *name;
    CK_RV (*run)(const struct store_access *user);
    enum start start;
} writes[] = {
    { "a key pair", create_pair, FROM_A_TOKEN },
    { "a change", change_object, FROM_A_TOKEN },
    { "a destruction", destroy_object, FROM_A_TOKEN },
    { "a change of PIN", change_pin, FROM_A_TOKEN },
    { "a change of the SO PIN", change_so_pin, FROM_A_TOKEN },
    { "an upgrade of both PINs and a change", upgrade_and_change_pin, FROM_FORMAT_1 },
    { "a reset of the PIN", reset_pin, FROM_A_TOKEN },
    { "a re-initialisation", initialise, FROM_A_TOKEN },
    { "a restore over the token", restore_over, FROM_A_TOKEN },
    { "a restore beside it", restore_beside, FROM_A_TOKEN },
    { "the first token", initialise, FROM_NOTHING },
};

static void describe_objects(FILE *out, const struct store_access *access)
{
    struct store_check check = { 0 };
    uint64_t *ids;
    size_t count;

    OK(store_object_find(access, NULL, 0, &ids, &count));
    for (size_t i = 0; i < count; i++) {
        struct store_object object;
        OK(store_object_read(access, ids[i], &object));
        const struct attr *label = attrs_find(&object.attrs, CKA_LABEL);
        fprintf(out, " [%.*s]", (int)label->size, label->value);
        attrs_clear(&object.attrs);
    }
    free(ids);
    OK(store_check_token(access, &check));
    CHECK_EQ(check.faults, 0);
}

static void describe_token(FILE *out, struct store *store, uint32_t slot)
{
    static const char *const pins[STORE_ROLES][2] = { { SO_PIN, NEW_PIN }, { USER_PIN, NEW_PIN } };
    struct store_token token;

    OK(store_token_read(store, slot, &token));
    fprintf(out, "%.8s:", token.label);
    for (enum store_role role = 0; role < (token.has_user_pin ? STORE_ROLES : STORE_USER); role++) {
        struct store_key *key;
        size_t i = 0;

        while (store_login(store, &token.id, role, TEXT(pins[role][i]), &key) != CKR_OK)
            CHECK_MSG(++i < TEST_COUNT(pins[role]), "role %u has lost its keys", role);
        fprintf(out, " PIN %zu", i);
        describe_objects(out, &(struct store_access){ store, token.id, key });
        store_key_release(key);
    }
}

/* All that a new process finds in a store, which must also be sound and, as each login shows, writable. */
static const char *describe(const char *directory)
{
    enum { ROOM = 512 };
    char *text = test_alloc(ROOM);
    FILE *out = fmemopen(text, ROOM, "w");
    struct store_check check = { 0 };
    struct store *store;
    uint32_t tokens;

    OK(store_open(directory, &store));
    OK(store_token_count(store, &tokens));
    for (uint32_t slot = 0; slot < tokens; slot++)
        describe_token(out, store, slot);
    OK(store_check_file(store, &check));
    store_close(store);
    CHECK(fclose(out) == 0 && check.faults == 0);
    return text;
}

static struct {
    struct fixture *fixture, *starts[FROM_NOTHING];
    struct bytes files[FROM_NOTHING];
    const struct write *write;
    const char *before, *after;
    int steps; /* so far */
    int fatal_step;
    const char *failed_call;
} trial;

static void empty(const char *directory)
{
    unlink(test_format("%s/store.db", directory));
    unlink(test_format("%s/store.db-journal", directory));
}

static void rewind_store(void)
{
    enum start start = trial.write->start;

    trial.fixture = trial.starts[start == FROM_NOTHING ? FROM_A_TOKEN : start];
    empty(trial.fixture->directory);
    if (start != FROM_NOTHING)
        write_file(trial.fixture->path, trial.files[start].data, trial.files[start].size);
}

/* The model is left watching. */
static CK_RV run_write(struct store_access *user, disk_hook *hook)
{
    *user = trial.fixture->user;
    trial.steps = 0;
    OK(store_open(trial.fixture->directory, &user->store));
    disk_watch(trial.fixture->directory, hook);
    return trial.write->run(user);
}

static void end_write(const struct store_access *user)
{
    disk_stop();
    store_close(user->store);
}

static int count_step(const char *call)
{
    (void)call;
    trial.steps++;
    return 0;
}

static void close_backup(void *unused)
{
    (void)unused;
    close(backup.descriptor);
}

static void make_store(void)
{
    trial.fixture = fixture_token_with_user();
    sample_create(&trial.fixture->user, KIND_PRIVATE, "saved");
    backup.descriptor = open(test_format("%s/backup", test_scratch_dir()), O_RDWR | O_CREAT, 0600);
    test_defer(close_backup, NULL);
    OK(store_backup_write(&trial.fixture->user, &backup, &(struct store_backup_summary){ 0 }));
    sample_create(&trial.fixture->user, KIND_PRIVATE, "later");
    trial.starts[FROM_A_TOKEN] = trial.fixture;
    trial.starts[FROM_FORMAT_1] = fixture_format_1();
    for (enum start start = 0; start < FROM_NOTHING; start++)
        trial.files[start] = read_file(trial.starts[start]->path);
}

static void for_each_write(void (*try_steps)(int steps))
{
    make_store();
    for (trial.write = writes; trial.write < writes + TEST_COUNT(writes); trial.write++) {
        struct store_access user;

        test_context("%s", trial.write->name);
        rewind_store();
        trial.before = describe(trial.fixture->directory);
        rewind_store();
        OK(run_write(&user, count_step));
        end_write(&user);
        trial.after = describe(trial.fixture->directory);
        if (trial.steps < 10)
            SKIP("this SQLite does not write through the C library's pwrite64");
        CHECK(strcmp(trial.before, trial.after) != 0);
        try_steps(trial.steps);
    }
}

/* Returns which. */
static bool check_before_or_after(const char *directory)
{
    const char *found = describe(directory);

    if (strcmp(found, trial.before) == 0)
        return false;
    CHECK_STR(found, trial.after);
    return true;
}

static int die_at_the_step(const char *call)
{
    (void)call;
    return trial.steps++ == trial.fatal_step ? raise(SIGKILL) : 0;
}

static void write_and_die(void *unused)
{
    struct store_access user;

    (void)unused;
    OK(run_write(&user, die_at_the_step));
}

static void kill_at_each(int steps)
{
    bool done = false;

    for (trial.fatal_step = 0; trial.fatal_step < steps; trial.fatal_step++) {
        int status = 0;

        test_context("%s, step %d", trial.write->name, trial.fatal_step);
        rewind_store();
        CHECK(waitpid(test_fork(write_and_die, NULL), &status, 0) > 0);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        done = check_before_or_after(trial.fixture->directory);
    }
    CHECK_MSG(done, "the last step only syncs, so the write should show before it");
}

TEST(sigkill_at_any_step_leaves_the_store_as_before_or_as_after)
{
    for_each_write(kill_at_each);
}

/* The store is in a transaction, so the remains are only gathered here, to be opened later. */
static const char *remains[2048];
static size_t remains_count;

static int cut_power(const char *call)
{
    /* Nothing is promised between two writes that is not promised at the next sync. */
    bool thorough = strcmp(call, "write") != 0;

    for (int luck = thorough ? 0 : DISK_KEEPS_SOME; luck < DISK_KEEPS_SOME + (thorough ? SOME_CUTS : 1);
         luck++) {
        CHECK(remains_count < TEST_COUNT(remains));
        remains[remains_count] = test_scratch_dir();
        disk_cut_power(remains[remains_count++],
                       luck < DISK_KEEPS_SOME ? (enum disk_luck)luck : DISK_KEEPS_SOME);
    }
    return 0;
}

static void cut_power_at_each(int steps)
{
    struct store_access user;

    remains_count = 0;
    rewind_store();
    OK(run_write(&user, cut_power));
    size_t unacknowledged = remains_count;
    cut_power("return");
    end_write(&user);
    CHECK(unacknowledged > (size_t)steps);
    for (size_t i = 0; i < remains_count; i++) {
        test_context("%s, cut %zu of %zu", trial.write->name, i, unacknowledged);
        CHECK_MSG(check_before_or_after(remains[i]) || i < unacknowledged, "an acknowledged write is lost");
    }
}

TEST(power_loss_at_any_step_leaves_it_so_too_and_keeps_what_was_acknowledged)
{
    for_each_write(cut_power_at_each);
}

static bool stays_broken;

static int fail_the_step(const char *call)
{
    int step = trial.steps++;

    if (step == trial.fatal_step)
        trial.failed_call = call;
    if (step < trial.fatal_step || (step > trial.fatal_step && !stays_broken))
        return 0;
    return trial.fatal_step % 2 ? EIO : ENOSPC;
}

static void fail_each(int steps)
{
    for (trial.fatal_step = 0; trial.fatal_step < steps; trial.fatal_step++) {
        struct store_access user;

        rewind_store();
        CK_RV rv = run_write(&user, fail_the_step);
        disk_stop();
        test_context("%s, step %d (%s): %#lx", trial.write->name, trial.fatal_step, trial.failed_call, rv);
        bool done = check_before_or_after(trial.fixture->directory);
        CHECK(rv == CKR_OK || rv == CKR_DEVICE_ERROR || rv == CKR_DEVICE_MEMORY);
        /* The count of a PIN's tries need not be saved, and the last sync comes after the commit. */
        CHECK(done == (rv == CKR_OK) || (done && trial.fatal_step == steps - 1));
        if (!done)
            OK(trial.write->run(&user));
        end_write(&user);
        CHECK_STR(describe(trial.fixture->directory), trial.after);
    }
}

TEST(a_disk_that_fails_once_at_any_step_changes_nothing_and_the_next_write_works)
{
    stays_broken = false;
    for_each_write(fail_each);
}

TEST(a_disk_that_fails_from_any_step_on_changes_nothing_and_the_next_write_works)
{
    stays_broken = true;
    for_each_write(fail_each);
}
