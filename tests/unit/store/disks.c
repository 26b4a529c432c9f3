/* Disks that are full, failing or read-only, and writers that die. */
#include "tests/unit/store/support.h"

#include <errno.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static int writes_left;
static int write_error; /* 0: die instead */

static ssize_t faulty_pwrite(int fd, const void *data, size_t size, off64_t offset)
{
    if (writes_left-- != 0)
        return pwrite64(fd, data, size, offset);
    if (!write_error)
        _exit(0);
    errno = write_error;
    return -1;
}

static int fatal_unlink(const char *path)
{
    (void)path;
    _exit(0);
}

static void restore_system_calls(void *argument)
{
    sqlite3_vfs *vfs = argument;

    vfs->xSetSystemCall(vfs, NULL, NULL);
}

static void replace_system_call(const char *name, sqlite3_syscall_ptr call)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find("unix");

    if (!vfs->xGetSystemCall(vfs, name))
        SKIP("this SQLite does not call %s", name);
    CHECK_EQ(vfs->xSetSystemCall(vfs, name, call), SQLITE_OK);
    test_defer(restore_system_calls, vfs);
}

static struct fixture *fixture_with_faulty_writes(void)
{
    writes_left = -1;
    replace_system_call("pwrite64", (sqlite3_syscall_ptr)faulty_pwrite);
    return fixture_token();
}

static CK_RV create_pair(const struct store_access *access)
{
    const struct attrs *pair[] = { sample(KIND_PUBLIC, "pair"), sample(KIND_PRIVATE, "pair") };
    uint64_t ids[2];

    return store_object_create(access, 0, pair, 2, ids);
}

TEST(a_failure_of_any_write_changes_nothing_and_the_next_works)
{
    struct fixture *fixture = fixture_with_faulty_writes();
    uint64_t id = sample_create(&fixture->user, KIND_PRIVATE, "old");
    int step = 0;

    for (;; step++) {
        test_context("write %d", step);
        writes_left = step;
        write_error = step % 2 ? EIO : ENOSPC;
        CK_RV rv = create_pair(&fixture->user);
        if (writes_left >= 0)
            break;
        CHECK_EQ(rv, step % 2 ? CKR_DEVICE_ERROR : CKR_DEVICE_MEMORY);
        CHECK_EQ(fixture_count(&fixture->user), 1);
        OK(sample_read(&fixture->user, id, KIND_PRIVATE, "old"));
    }
    CHECK(step > 10 && fixture_count(&fixture->user) == 3);
}

static int fatal_step;

static void die_at_a_write(void *fixture)
{
    struct store_access own = fixture_reopen(fixture);

    writes_left = fatal_step;
    write_error = 0;
    OK(create_pair(&own));
}

TEST(death_at_any_write_leaves_a_pair_whole_or_absent)
{
    struct fixture *fixture = fixture_with_faulty_writes();

    for (fatal_step = 0; fixture_count(&fixture->user) == 0; fatal_step++)
        test_wait(test_fork(die_at_a_write, fixture));
    CHECK(fatal_step > 10 && fixture_count(&fixture->user) == 2);
    OK(sample_read(&fixture->user, 1, KIND_PUBLIC, "pair"));
    OK(sample_read(&fixture->user, 2, KIND_PRIVATE, "pair"));
}

static void die_just_before_the_commit(void *fixture)
{
    struct store_access own = fixture_reopen(fixture);

    replace_system_call("unlink", (sqlite3_syscall_ptr)fatal_unlink);
    OK(create_pair(&own));
    FAIL("the commit deleted no journal");
}

/* The dead writer's change counter is in the file. The next commit, after the rollback, has the same one. */
TEST(a_commit_is_noticed_after_one_that_was_rolled_back)
{
    struct fixture *fixture = fixture_token();
    struct store_access other = fixture_reopen(fixture);

    test_wait(test_fork(die_just_before_the_commit, fixture));
    store_generation(fixture->store);
    CHECK_EQ(fixture_count(&fixture->user), 0);
    uint64_t generation = store_generation(fixture->store);
    OK(create_pair(&other));
    CHECK(store_generation(fixture->store) > generation);
}

/* What must hold on any store that cannot be written. It has one private object. */
static void check_unwritable(const struct fixture *fixture, const struct store_access *access, CK_RV refusal)
{
    struct bytes before = read_file(fixture->path);

    CHECK_EQ(store_login(access->store, &access->token, STORE_SO, TEXT("wrong"), NULL), CKR_PIN_INCORRECT);
    CHECK_EQ(fixture_failures(access, STORE_SO), 1);
    struct store_access user = fixture_login(access->store, 0, STORE_SO, SO_PIN);
    CHECK_EQ(fixture_failures(access, STORE_SO), 0);
    CHECK_EQ(create_pair(&user), refusal);
    CHECK_EQ(store_object_delete(&user, 1), refusal);
    OK(sample_read(&user, 1, KIND_PRIVATE, "old"));
    struct bytes after = read_file(fixture->path);
    CHECK_BYTES(after.data, after.size, before.data, before.size);
}

static void limit_file_size(rlim_t size)
{
    struct rlimit limit;

    CHECK_EQ(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = size < limit.rlim_max ? size : limit.rlim_max;
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

static void use_under_a_size_limit(void *fixture)
{
    struct store_access own = fixture_reopen(fixture);

    limit_file_size(read_file(((struct fixture *)fixture)->path).size - 1);
    check_unwritable(fixture, &own, CKR_DEVICE_MEMORY);
    limit_file_size(RLIM_INFINITY);
    OK(create_pair(&own));
}

TEST(a_full_store_still_logs_in)
{
    struct fixture *fixture = fixture_token();

    sample_create(&fixture->user, KIND_PRIVATE, "old");
    test_wait(test_fork(use_under_a_size_limit, fixture));
}

/* Modes do not bind root, so root hands the store to an ordinary user and becomes that user. */
static void become_ordinary(struct fixture *fixture)
{
    enum { NOBODY = 65534 };

    if (geteuid() != 0)
        return;
    CHECK(chown(fixture->path, NOBODY, NOBODY) == 0 && chown(fixture->directory, NOBODY, NOBODY) == 0);
    CHECK_EQ(chmod(test_format("%s/..", fixture->directory), 0711), 0);
    CHECK_EQ(chmod(test_format("%s/../..", fixture->directory), 0711), 0);
    CHECK_EQ(setuid(NOBODY), 0);
}

static void use_read_only(void *argument)
{
    struct fixture *fixture = argument;
    struct store_access own = fixture_reopen(fixture);

    become_ordinary(fixture);
    CHECK(chmod(fixture->path, 0400) == 0 && chmod(fixture->directory, 0500) == 0);
    check_unwritable(fixture, &own, CKR_TOKEN_WRITE_PROTECTED);
    CHECK_EQ(chmod(fixture->path, 0600), 0);
    check_unwritable(fixture, &own, CKR_TOKEN_WRITE_PROTECTED);
    CHECK_EQ(chmod(fixture->directory, 0700), 0);
    OK(create_pair(&own));

    uint32_t count;
    CHECK_EQ(chmod(fixture->path, 0), 0);
    CHECK_EQ(store_token_count(fixture_reopen(fixture).store, &count), CKR_DEVICE_ERROR);
}

TEST(a_read_only_store_still_logs_in)
{
    struct fixture *fixture = fixture_token();

    sample_create(&fixture->user, KIND_PRIVATE, "old");
    test_wait(test_fork(use_read_only, fixture));
}

static void read_format_1(const struct fixture *fixture, enum store_role role)
{
    struct store_access access =
        fixture_login(fixture_reopen(fixture).store, 0, role, role == STORE_SO ? SO_PIN : USER_PIN);

    for (enum kind kind = 0; kind < KINDS; kind++) {
        const char *name = test_format("kind %u", kind);
        OK(fixture_find(&access, name, kind + 1));
        OK(sample_read(&access, kind + 1, kind, name));
    }
}

static void use_format_1_read_only(void *argument)
{
    struct fixture *fixture = argument;
    struct bytes before = read_file(fixture->path);

    become_ordinary(fixture);
    CHECK_EQ(chmod(fixture->path, 0400), 0);
    read_format_1(fixture, STORE_USER);
    read_format_1(fixture, STORE_SO);
    struct bytes after = read_file(fixture->path);
    CHECK_BYTES(after.data, after.size, before.data, before.size);
}

TEST(a_read_only_store_of_format_1_opens_whole)
{
    test_wait(test_fork(use_format_1_read_only, fixture_from_dump("store-format-1.sql")));
}

static void use_format_1_with_no_room_to_grow(void *argument)
{
    struct fixture *fixture = argument;

    CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    limit_file_size(read_file(fixture->path).size);
    read_format_1(fixture, STORE_USER);
}

TEST(a_store_of_format_1_with_no_room_for_the_upgrade_opens_whole_and_is_upgraded_later)
{
    struct fixture *fixture = fixture_from_dump("store-format-1.sql");
    struct store_token token;

    test_wait(test_fork(use_format_1_with_no_room_to_grow, fixture));
    read_format_1(fixture, STORE_SO);
    OK(store_token_read(fixture->store, 0, &token));
    CHECK_EQ(token.format, 1);
    read_format_1(fixture, STORE_USER);
    OK(store_token_read(fixture->store, 0, &token));
    CHECK_EQ(token.format, 2);
}
