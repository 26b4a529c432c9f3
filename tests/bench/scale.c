/*
 * Measures a token of $SCALE_KEYS (default 100,000) RSA-2048 key pairs. It is run by hand, and prints figures
 * without judging them. Each is taken in a new process, with the file in the system's cache.
 */
#include "tests/support/requests.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { NAME_SIZE = 12, SAMPLES = 2000, KEYS_USED = 1000 };

static size_t key_count;

struct moment {
    double wall, cpu; /* milliseconds */
};

static double milliseconds(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static struct moment since(struct moment start)
{
    return (struct moment){ milliseconds(CLOCK_MONOTONIC) - start.wall,
                            milliseconds(CLOCK_PROCESS_CPUTIME_ID) - start.cpu };
}

static struct moment now(void)
{
    return since((struct moment){ 0, 0 });
}

static double resident_mib(void)
{
    return (double)test_memory_of(getpid()).resident / (1 << 20);
}

static void name_key(char name[NAME_SIZE + 1], size_t number)
{
    snprintf(name, NAME_SIZE + 1, "key %08u", (unsigned)(number % 100000000));
}

/* Generating so many would take hours, so every pair has the same numbers. The store cannot tell. */
static void fill(void *unused)
{
    static char names[GPUHSM_MAX_CREATE / 2][NAME_SIZE + 1];
    CK_SESSION_HANDLE session = client_start_in_child();
    struct gpuhsm_template templates[GPUHSM_MAX_CREATE];
    CK_OBJECT_HANDLE made[GPUHSM_MAX_CREATE];

    (void)unused;
    for (size_t i = 0; i < GPUHSM_MAX_CREATE; i++) {
        struct attrs more = ATTRS(A_TRUE(CKA_TOKEN), A_TEXT(CKA_ID, "-"), A_TEXT(CKA_LABEL, "-"));
        struct attrs attrs = (i % 2 ? ref_private_attrs : ref_public_attrs)(ref_usual_key(), more);
        for (CK_ATTRIBUTE *item = attrs.items; item < attrs.items + attrs.count; item++)
            if (item->type == CKA_ID || item->type == CKA_LABEL)
                *item = (CK_ATTRIBUTE){ item->type, names[i / 2], NAME_SIZE };
        templates[i] = (struct gpuhsm_template){ attrs.items, attrs.count };
    }
    for (size_t done = 0; done < key_count;) {
        size_t pairs = 0;
        while (pairs < TEST_COUNT(names) && done < key_count)
            name_key(names[pairs++], done++);
        CHECK_OK(vendor->create_objects(session, templates, 2 * pairs, made));
    }
}

static CK_OBJECT_HANDLE find(CK_SESSION_HANDLE session, CK_ATTRIBUTE_TYPE type, size_t number)
{
    char name[NAME_SIZE + 1];
    CK_ATTRIBUTE wanted[] = { A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), { type, name, NAME_SIZE } };
    CK_OBJECT_HANDLE found[2];
    CK_ULONG count = 0;

    name_key(name, number);
    CHECK_OK(p11->C_FindObjectsInit(session, wanted, 2));
    CHECK_OK(p11->C_FindObjects(session, found, 2, &count));
    CHECK_OK(p11->C_FindObjectsFinal(session));
    CHECK_EQ(count, number < key_count);
    return found[0];
}

static void sign_with(CK_SESSION_HANDLE session, size_t number)
{
    client_sign(session, MECH(CKM_SHA256_RSA_PKCS), find(session, CKA_ID, number), TEXT("message"));
}

static int compare(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static void time_searches(CK_SESSION_HANDLE session, const char *what, CK_ATTRIBUTE_TYPE type, size_t first)
{
    static double wall[SAMPLES], cpu[SAMPLES];

    for (size_t i = 0; i < SAMPLES; i++) {
        struct moment start = now();
        find(session, type, first + test_random_below(key_count));
        struct moment taken = since(start);
        wall[i] = taken.wall;
        cpu[i] = taken.cpu;
    }
    qsort(wall, SAMPLES, sizeof *wall, compare);
    qsort(cpu, SAMPLES, sizeof *cpu, compare);
    test_note("search %s: median %.3f ms; CPU time: median %.3f, 99%% %.3f, most %.3f ms", what,
              wall[SAMPLES / 2], cpu[SAMPLES / 2], cpu[SAMPLES / 100 * 99], cpu[SAMPLES - 1]);
}

static void use(void *unused)
{
    double idle = resident_mib();
    struct moment start = now();
    CK_SESSION_HANDLE session = client_start_in_child();

    (void)unused;
    sign_with(session, key_count / 2);
    struct moment taken = since(start);
    test_note("start, login, search and one signature: %.0f ms (CPU %.0f ms), %.1f MiB", taken.wall,
              taken.cpu, resident_mib() - idle);
    time_searches(session, "by id", CKA_ID, 0);
    time_searches(session, "by label", CKA_LABEL, 0);
    time_searches(session, "by an absent id", CKA_ID, key_count);
    double before = resident_mib();
    for (size_t i = 0; i < KEYS_USED; i++)
        sign_with(session, i % key_count);
    test_note("signing with %d keys: %.1f MiB more", KEYS_USED, resident_mib() - before);
}

static void list(void *unused)
{
    double idle = resident_mib();
    CK_SESSION_HANDLE session = client_start_in_child();
    struct moment start = now();
    CK_OBJECT_HANDLE object;
    size_t listed = 0;

    (void)unused;
    CHECK_OK(p11->C_FindObjectsInit(session, &A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), 1));
    for (CK_ULONG count = 0; p11->C_FindObjects(session, &object, 1, &count) == CKR_OK && count; listed++)
        CHECK_OK(p11->C_GetAttributeValue(session, object, &(CK_ATTRIBUTE){ CKA_LABEL, NULL, 0 }, 1));
    CHECK_EQ(listed, key_count);
    test_note("listing every private key's label: CPU %.0f ms, %.1f MiB", since(start).cpu,
              resident_mib() - idle);

    struct gpuhsm_check check = { .size = sizeof check };
    start = now();
    CHECK_OK(vendor->check(0, 0, &check));
    CHECK(check.faults == 0 && check.objects == 2 * key_count);
    test_note("checking the token: CPU %.0f ms", since(start).cpu);
}

TEST(a_large_token)
{
    const char *asked = getenv("SCALE_KEYS");
    struct stat status;

    key_count = asked ? strtoul(asked, NULL, 10) : 100000;
    CHECK(key_count > 0);
    alarm(0); /* filling the token takes minutes */
    requests_start();
    test_wait(test_fork(fill, NULL));
    CHECK_EQ(stat(test_format("%s/store.db", getenv("GPUHSM_STORE")), &status), 0);
    test_note("%zu key pairs in %jd MiB", key_count, (intmax_t)status.st_size >> 20);
    test_wait(test_fork(use, NULL));
    test_wait(test_fork(list, NULL));
}
