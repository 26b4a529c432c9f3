/* Past each limit a call is refused, within a cap on memory, and the token goes on working. */
#include "tests/support/requests.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* As docs/reference/pkcs11.md states them. */
enum { TEMPLATE = 256, ATTRIBUTE = 16 << 20, SESSIONS = 1 << 18, HANDLES = 1 << 20, IDLE_OBJECTS = 1024 };

#define MIB ((size_t)1 << 20)

static void need_plain_memory(void)
{
    client_need_own_store();
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitizer manages memory in its own way");
#endif
}

/* The child may map only this much more than it has. */
static void cap_memory(size_t room)
{
    rlim_t cap = test_memory_of(getpid()).mapped + room;

    CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){ cap, cap }), 0);
}

static void in_a_child(void (*body)(void *))
{
    need_plain_memory();
    requests_start();
    test_wait(test_fork(body, NULL));
}

/* Reading any of these bytes would crash,
 * so a refusal cannot have taken time or memory that grows with them. */
static void *unreadable(size_t size)
{
    void *pages = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    CHECK(pages != MAP_FAILED);
    return pages;
}

static void bring_too_much(void *unused)
{
    CK_SESSION_HANDLE session = client_start_in_child();
    CK_OBJECT_HANDLE object = client_create(session, attrs_of_data("small", NO_ATTRS)), made;
    void *huge = unreadable(1024 * MIB);
    CK_ATTRIBUTE long_one[] = { A_ULONG(CKA_CLASS, CKO_DATA), { CKA_LABEL, huge, ATTRIBUTE + 1 } };
    CK_ATTRIBUTE long_two[] = { long_one[0], { CKA_LABEL, huge, ATTRIBUTE }, { CKA_VALUE, huge, ATTRIBUTE } };

    (void)unused;
    cap_memory(4 * MIB);
    CHECK_EQ(p11->C_CreateObject(session, huge, TEMPLATE + 1, &made), CKR_ARGUMENTS_BAD);
    CHECK_EQ(p11->C_FindObjectsInit(session, huge, TEMPLATE + 1), CKR_ARGUMENTS_BAD);
    CHECK_EQ(p11->C_GetAttributeValue(session, object, huge, TEMPLATE + 1), CKR_ARGUMENTS_BAD);
    CHECK_EQ(p11->C_CreateObject(session, long_one, 2, &made), CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(p11->C_SetAttributeValue(session, object, long_one + 1, 1), CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(p11->C_FindObjectsInit(session, long_one, 2), CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(p11->C_CreateObject(session, long_two, 3, &made), CKR_DEVICE_MEMORY);
    CHECK_EQ(p11->C_SetPIN(session, TEXT_ARGS(USER_PIN), huge, 256), CKR_PIN_LEN_RANGE);
    CHECK_EQ(vendor->sign_batch(session, huge, GPUHSM_MAX_BATCH + 1, sizeof(struct gpuhsm_request), 0),
             CKR_ARGUMENTS_BAD);
    CHECK_EQ(client_find(session, LABELLED("small")), object);
}

TEST(what_is_too_long_is_refused_unread)
{
    in_a_child(bring_too_much);
}

static void open_too_many(void *unused)
{
    CK_SESSION_HANDLE last = client_start_in_child(), extra;

    (void)unused;
    cap_memory(128 * MIB);
    for (size_t open = 1; open < SESSIONS; open++)
        CHECK_OK(p11->C_OpenSession(0, READ_ONLY, NULL, NULL, &last));
    CHECK_EQ(p11->C_OpenSession(0, READ_ONLY, NULL, NULL, &extra), CKR_SESSION_COUNT);
    CHECK_OK(p11->C_CloseSession(last));
    CHECK_OK(p11->C_OpenSession(0, READ_ONLY, NULL, NULL, &extra));
}

TEST(all_sessions_fit_in_128_mib_and_one_more_is_refused)
{
    in_a_child(open_too_many);
}

static void fill_memory(void *unused)
{
    CK_SESSION_HANDLE session = client_start_in_child(), filler = client_open(READ_WRITE);
    CK_OBJECT_HANDLE key = ref_import(session, ref_usual_key()).private_key, made;
    struct attrs attrs = attrs_of_data("one of many", NO_ATTRS);
    size_t count = 0;
    CK_RV rv;

    (void)unused;
    cap_memory(16 * MIB);
    while ((rv = p11->C_CreateObject(filler, attrs.items, attrs.count, &made)) == CKR_OK)
        count++;
    CHECK_OK(p11->C_CloseSession(filler));
    CHECK(rv == CKR_HOST_MEMORY && count > 1000 && count < HANDLES);
    malloc_trim(0);
    ref_check_signs(session, key, ref_usual_key());
}

TEST(objects_past_the_memory_that_there_is_are_refused)
{
    in_a_child(fill_memory);
}

static size_t heap_in_use(void)
{
    return mallinfo2().uordblks;
}

TEST(reading_every_object_of_a_large_token_keeps_only_the_last_and_the_keys_in_use)
{
    enum { OBJECTS = 4 * IDLE_OBJECTS, SIZE = 4096 };
    static CK_OBJECT_HANDLE objects[OBJECTS];
    struct gpuhsm_template templates[GPUHSM_MAX_CREATE];

    need_plain_memory();
    CK_SESSION_HANDLE session = requests_start();
    struct bytes value = bytes_filled(SIZE, 0);
    struct attrs attrs = attrs_of_data("bulk", ATTRS(A_TRUE(CKA_TOKEN), A_BYTES(CKA_VALUE, value)));
    CK_OBJECT_HANDLE key =
        client_create(session, ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_TOKEN))));
    for (size_t i = 0; i < GPUHSM_MAX_CREATE; i++)
        templates[i] = (struct gpuhsm_template){ attrs.items, attrs.count };
    for (size_t i = 0; i < OBJECTS; i += GPUHSM_MAX_CREATE)
        CHECK_OK(vendor->create_objects(session, templates, GPUHSM_MAX_CREATE, objects + i));
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_SHA256_RSA_PKCS), key));

    size_t before = heap_in_use();
    for (size_t i = 0; i < 2 * OBJECTS; i++)
        CHECK_OK(p11->C_GetAttributeValue(session, objects[i % OBJECTS],
                                          ATTRS(A_BYTES(CKA_VALUE, value)).items, 1));
    CHECK(heap_in_use() - before < (size_t)2 * IDLE_OBJECTS * SIZE);
    CHECK_SAME(client_output(p11->C_Sign, session, value),
               ref_sign(ref_usual_key(), MECH(CKM_SHA256_RSA_PKCS), value));
}
