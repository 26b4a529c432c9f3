/* A store on a mock of NFS, where each descriptor is a host that reads from its cache until it drops that. */
#include "tests/unit/store/support.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { HOSTS = 1024, CHANGE_COUNTER_OFFSET = 24 };

static struct {
    bool valid;
    uint32_t counter;
} caches[HOSTS];
static unsigned drops;

ssize_t __real_pread(int fd, void *data, size_t size, off_t offset);
ssize_t __wrap_pread(int fd, void *data, size_t size, off_t offset);
int __real_stat(const char *path, struct stat *status);
int __wrap_stat(const char *path, struct stat *status);
int __real_fstat(int fd, struct stat *status);
int __wrap_fstat(int fd, struct stat *status);
int __wrap_fstatfs(int fd, struct statfs *system);
int __wrap_posix_fadvise(int fd, off_t offset, off_t size, int advice);

ssize_t __wrap_pread(int fd, void *data, size_t size, off_t offset)
{
    if (offset != CHANGE_COUNTER_OFFSET || fd >= HOSTS)
        return __real_pread(fd, data, size, offset);
    if (!caches[fd].valid)
        caches[fd].valid = __real_pread(fd, &caches[fd].counter, size, offset) > 0;
    memcpy(data, &caches[fd].counter, size);
    return (ssize_t)size;
}

int __wrap_stat(const char *path, struct stat *status)
{
    int result = __real_stat(path, status);

    status->st_ctim = (struct timespec){ 0 };
    return result;
}

int __wrap_fstat(int fd, struct stat *status)
{
    int result = __real_fstat(fd, status);

    status->st_ctim = (struct timespec){ 0 };
    return result;
}

int __wrap_fstatfs(int fd, struct statfs *system)
{
    (void)fd;
    system->f_type = NFS_SUPER_MAGIC;
    return 0;
}

int __wrap_posix_fadvise(int fd, off_t offset, off_t size, int advice)
{
    (void)offset, (void)size, (void)advice;
    caches[fd % HOSTS].valid = false;
    drops++;
    return 0;
}

TEST(a_key_destroyed_on_another_host_is_noticed_by_the_next_call)
{
    struct fixture *fixture = fixture_token();
    struct store_access other = fixture_reopen(fixture);

    for (int round = 0; round < 3; round++) {
        uint64_t id = sample_create(&other, KIND_PRIVATE, "key");

        OK(sample_read(&fixture->user, id, KIND_PRIVATE, "key"));
        uint64_t generation = store_generation(fixture->store);
        OK(store_object_delete(&other, id));
        CHECK(store_generation(fixture->store) > generation);
    }
}

TEST(while_nothing_changes_copies_stay_valid_and_most_calls_take_no_lock)
{
    enum { CALLS = 10000 };
    struct fixture *fixture = fixture_token();

    CHECK_EQ(fixture_count(&fixture->user), 0);
    uint64_t generation = store_generation(fixture->store);
    usleep(60000);
    drops = 0;
    for (int call = 0; call < CALLS; call++)
        CHECK_EQ(store_generation(fixture->store), generation);
    CHECK(drops > 0 && drops < CALLS / 2);
}
