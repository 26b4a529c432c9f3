/*
 * A host with allocators of its own: for the C library, for OpenSSL and for SQLite. Each marks its blocks and
 * refuses those of another, as the C library's allocator refuses theirs. The module stays as it was first
 * loaded, so only children load it.
 */
#include "tests/support/daemon.h"
#include "tests/support/reference_curves.h"
#include "tests/support/requests.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

TEST(a_host_may_have_its_own_allocators)
{
    SKIP("a sanitizer is the allocator");
}

#else

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_calloc(size_t count, size_t size);
void __libc_free(void *block);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

enum owner { HOST, OPENSSL, SQLITE, OWNERS };

/* The mark stands where the C library keeps a block's size, and is too large for one. */
struct header {
    _Alignas(16) size_t size;
    size_t mark;
};
#define MARK(owner) (~(size_t)0xff | (size_t)(owner) << 4)

static atomic_size_t allocations[OWNERS];

static void *allocate(enum owner owner, size_t size)
{
    struct header *header = size < PTRDIFF_MAX ? __libc_calloc(1, sizeof *header + size) : NULL;

    if (!header)
        return NULL;
    *header = (struct header){ size, MARK(owner) };
    allocations[owner]++;
    return header + 1;
}

static struct header *header_of(enum owner owner, void *block)
{
    struct header *header = (struct header *)block - 1;

    if (header->mark != MARK(owner))
        abort();
    return header;
}

static void release(enum owner owner, void *block)
{
    if (block)
        __libc_free(header_of(owner, block));
}

static void *resize(enum owner owner, void *block, size_t size)
{
    void *moved = allocate(owner, size);

    if (moved && block) {
        size_t old_size = header_of(owner, block)->size;

        memcpy(moved, block, old_size < size ? old_size : size);
        release(owner, block);
    }
    return moved;
}

/* The four functions that the C library requires of a replacement, and no others. */

void *malloc(size_t size)
{
    return allocate(HOST, size);
}

void *calloc(size_t nmemb, size_t size)
{
    return __builtin_mul_overflow(nmemb, size, &size) ? NULL : allocate(HOST, size);
}

void *realloc(void *ptr, size_t size)
{
    return resize(HOST, ptr, size);
}

void free(void *ptr)
{
    release(HOST, ptr);
}

static void *openssl_malloc(size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return allocate(OPENSSL, size);
}

static void *openssl_realloc(void *block, size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return resize(OPENSSL, block, size);
}

static void openssl_free(void *block, const char *file, int line)
{
    (void)file, (void)line;
    release(OPENSSL, block);
}

static void *sqlite_malloc(int size)
{
    return allocate(SQLITE, (size_t)size);
}

static void *sqlite_realloc(void *block, int size)
{
    return resize(SQLITE, block, (size_t)size);
}

static void sqlite_free(void *block)
{
    release(SQLITE, block);
}

static int sqlite_size(void *block)
{
    return (int)header_of(SQLITE, block)->size;
}

static void replace_allocators(void)
{
    sqlite3_mem_methods methods;

    CHECK(CRYPTO_set_mem_functions(openssl_malloc, openssl_realloc, openssl_free));
    CHECK(CRYPTO_secure_malloc_init(1 << 16, 16));
    CHECK_EQ(sqlite3_config(SQLITE_CONFIG_GETMALLOC, &methods), SQLITE_OK);
    methods.xMalloc = sqlite_malloc;
    methods.xRealloc = sqlite_realloc;
    methods.xFree = sqlite_free;
    methods.xSize = sqlite_size;
    CHECK_EQ(sqlite3_config(SQLITE_CONFIG_MALLOC, &methods), SQLITE_OK);
}

static void use_keys(CK_SESSION_HANDLE session)
{
    const struct ref_key *key = ref_key_new(512, 512, "10001", 0);
    CK_OBJECT_HANDLE rsa = client_create(session, ref_private_attrs(key, ATTRS(A_TRUE(CKA_TOKEN))));
    struct key_pair pair;

    ref_check_signs(session, rsa, key);
    CHECK_OK(p11->C_DestroyObject(session, rsa));
    FOR_EACH_PRIME_CURVE (curve) {
        CHECK_OK(curve_generate(session, curve->generation, ATTRS(A_BYTES(CKA_EC_PARAMS, curve->parameters)),
                                ATTRS(A_TRUE(CKA_TOKEN)), &pair));
        CHECK_OK(client_verify(session, MECH(CKM_ECDSA), pair.public_key, TEXT("m"),
                               client_sign(session, MECH(CKM_ECDSA), pair.private_key, TEXT("m"))));
    }
}

/* Enough that the lists of a search have to grow. */
static void store_and_find_objects(CK_SESSION_HANDLE session)
{
    enum { OBJECTS = 40 };

    for (size_t i = 0; i < OBJECTS; i++)
        client_create(session, attrs_of_data("stored", ATTRS(A_TRUE(CKA_TOKEN), A_FALSE(CKA_PRIVATE))));
    for (size_t i = 0; i < OBJECTS; i++)
        client_create(session, attrs_of_data("stored", ATTRS(A_FALSE(CKA_TOKEN))));
    CHECK_EQ(client_count(session, LABELLED("stored")), 2 * OBJECTS);
}

static const char *folder;

static void work(void *flags)
{
    struct gpuhsm_status status = { .size = sizeof status };
    CK_INTERFACE *interface = NULL;

    replace_allocators();
    CHECK_EQ(chdir(folder), 0);
    void *module = dlopen(test_module_path(), RTLD_NOW | *(const int *)flags);
    CHECK_MSG(module, "%s", dlerror());
    client_load(test_module_path());
    client_initialize();
    client_make_token(0, TOKEN_LABEL);
    CK_SESSION_HANDLE session = client_login(client_open(READ_WRITE));
    use_keys(session);
    store_and_find_objects(session);

    CK_C_GetInterface get_interface = (CK_C_GetInterface)dlsym(module, "C_GetInterface");
    CHECK_OK(get_interface((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, NULL, &interface, 0));
    vendor = interface->pFunctionList;
    CHECK_OK(vendor->get_status(GPUHSM_START_GPU, &status));
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK(allocations[HOST] > 0 && allocations[OPENSSL] > 0);
    CHECK_EQ(allocations[SQLITE] > 0, !getenv("GPUHSM_SOCKET"));
}

/* The store's path is relative, and the search for a GPU has a folder of drivers to read. */
static void work_in_child(int flags, bool through_daemon)
{
    folder = test_scratch_dir();
    CHECK_EQ(close(creat(test_format("%s/empty.icd", folder), 0600)), 0);
    test_setenv("TEST_MODULE", test_module_path());
    test_setenv("OCL_ICD_VENDORS", folder);
    test_setenv("CUDA_VISIBLE_DEVICES", "");
    test_setenv("GPUHSM_ENGINE", "auto");
    test_setenv("GPUHSM_CONF", NULL);
    test_setenv("GPUHSM_SOCKET", NULL);
    if (through_daemon)
        daemon_start(test_scratch_dir());
    test_setenv("GPUHSM_STORE", "store");
    test_wait(test_fork(work, &flags));
}

TEST(a_host_may_have_its_own_allocators)
{
    work_in_child(RTLD_LOCAL, false);
}

TEST(it_may_also_bind_the_module_to_the_c_librarys_allocator)
{
    work_in_child(RTLD_DEEPBIND, false);
}

TEST(so_may_a_client_of_the_daemon)
{
    work_in_child(RTLD_DEEPBIND, true);
}

#endif
