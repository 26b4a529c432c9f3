/* Counting the cores that control groups allow. */
#include "common/threads.h"
#include "tests/support/harness.h"

#include <stdio.h>
#include <sys/stat.h>

static const char *root;

static void put(const char *name, const char *text)
{
    FILE *file = fopen(test_format("%s/%s", root, name), "we");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static long limit(long cores)
{
    return threads_limit_by_cgroup(cores, test_format("%s/membership", root), root);
}

TEST(the_least_quota_of_a_group_and_those_above_it_counts)
{
    root = test_scratch_dir();
    CHECK_EQ(limit(64), 64);
    put("cpu.max", "1600000 100000\n");
    CHECK_EQ(limit(64), 16);

    CHECK_EQ(mkdir(test_format("%s/a.slice", root), S_IRWXU), 0);
    CHECK_EQ(mkdir(test_format("%s/a.slice/b.service", root), S_IRWXU), 0);
    put("membership", "1:cpu:/other\n0::/a.slice/b.service\n");
    put("a.slice/b.service/cpu.max", "max 100000\n");
    CHECK_EQ(limit(64), 16);
    put("a.slice/cpu.max", "800000 100000\n");
    CHECK_EQ(limit(64), 8);
    put("a.slice/b.service/cpu.max", "250000 100000\n");
    CHECK_EQ(limit(64), 3);
    CHECK_EQ(limit(2), 2);
}
