/*
 * Where secrets lie in a process's memory, and when they go. A child uses the module and stops, and the test
 * searches it from outside. The child's own copies of the secrets are in shared memory, which is left out.
 */
#include "crypto/openssl/context.h"
#include "store/records/token_key.h"
#include "tests/support/client.h"
#include "tests/support/memory_search.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PIN_SIZE = 24, ROOM = 2048, LOCKED_MEMORY_NEEDED = 1 << 20 };
enum key {
    RSA_KEY,
    P256_KEY,
    P384_KEY,
    BRAINPOOL_KEY,
    ED25519_KEY,
    ED448_KEY,
    X448_KEY,
    AES_KEY,
    HMAC_KEY,
    KEYS
};

static const struct part {
    enum key key;
    CK_ATTRIBUTE_TYPE type;
    const char *name;
} parts[] = {
    { ED25519_KEY, CKA_VALUE, "the Ed25519 seed" },
    { ED448_KEY, CKA_VALUE, "the Ed448 seed" },
    { X448_KEY, CKA_VALUE, "the X448 key" },
    { RSA_KEY, CKA_PRIVATE_EXPONENT, "d" },
    { RSA_KEY, CKA_PRIME_1, "p" },
    { RSA_KEY, CKA_PRIME_2, "q" },
    { RSA_KEY, CKA_EXPONENT_1, "dp" },
    { RSA_KEY, CKA_EXPONENT_2, "dq" },
    { RSA_KEY, CKA_COEFFICIENT, "1/q" },
    { P256_KEY, CKA_VALUE, "the P-256 scalar" },
    { P384_KEY, CKA_VALUE, "the P-384 scalar" },
    { BRAINPOOL_KEY, CKA_VALUE, "the Brainpool scalar" },
    { AES_KEY, CKA_VALUE, "the AES key" },
    { HMAC_KEY, CKA_VALUE, "the HMAC key" },
};

static struct shared {
    CK_BYTE pins[STORE_ROLES][PIN_SIZE];
    CK_BYTE values[TEST_COUNT(parts)][ROOM];
    CK_ULONG sizes[TEST_COUNT(parts)];
    pid_t grandchild;
} * shared;

/* The child's. */
static CK_SESSION_HANDLE session;
static CK_OBJECT_HANDLE keys[KEYS];

#define PIN(role) shared->pins[role], PIN_SIZE
#define READABLE A_TRUE(CKA_TOKEN), A_TRUE(CKA_EXTRACTABLE), A_FALSE(CKA_SENSITIVE), A_TRUE(CKA_SIGN)

static void make_token(void)
{
    client_initialize();
    CHECK_OK(p11->C_InitToken(0, PIN(STORE_SO), (CK_BYTE *)test_format("%-32s", "secrets")));
    session = client_open(READ_WRITE);
    CHECK_OK(p11->C_Login(session, CKU_SO, PIN(STORE_SO)));
    CHECK_OK(p11->C_InitPIN(session, PIN(STORE_USER)));
    CHECK_OK(p11->C_Logout(session));
    CHECK_OK(p11->C_Login(session, CKU_USER, PIN(STORE_USER)));
}

static void make_pair(enum key key, CK_MECHANISM_TYPE type, CK_ATTRIBUTE size, CK_ATTRIBUTE use)
{
    struct attrs private_attrs = ATTRS(READABLE, use);
    CK_OBJECT_HANDLE public_key;

    CHECK_OK(p11->C_GenerateKeyPair(session, MECH(type), &size, 1, private_attrs.items, private_attrs.count,
                                    &public_key, &keys[key]));
}

static void make_secret(enum key key, CK_MECHANISM_TYPE type)
{
    struct attrs attrs = ATTRS(READABLE, A_ULONG(CKA_VALUE_LEN, 32), A_TRUE(CKA_ENCRYPT));

    CHECK_OK(p11->C_GenerateKey(session, MECH(type), attrs.items, attrs.count, &keys[key]));
}

#define CURVE(oid) ((CK_ATTRIBUTE){ CKA_EC_PARAMS, oid, sizeof(oid) - 1 })

static void make_keys(void)
{
    make_pair(RSA_KEY, CKM_RSA_PKCS_KEY_PAIR_GEN, A_ULONG(CKA_MODULUS_BITS, 2048), A_TRUE(CKA_DECRYPT));
    make_pair(P256_KEY, CKM_EC_KEY_PAIR_GEN, CURVE("\6\10\x2a\x86\x48\xce\x3d\3\1\7"), A_TRUE(CKA_DERIVE));
    make_pair(P384_KEY, CKM_EC_KEY_PAIR_GEN, CURVE("\6\5\x2b\x81\4\0\x22"), A_TRUE(CKA_DERIVE));
    make_pair(ED25519_KEY, CKM_EC_EDWARDS_KEY_PAIR_GEN, CURVE("\6\3\x2b\x65\x70"), A_FALSE(CKA_PRIVATE));
    make_pair(BRAINPOOL_KEY, CKM_EC_KEY_PAIR_GEN, CURVE("\x13\17brainpoolP256r1"), A_TRUE(CKA_DERIVE));
    make_pair(ED448_KEY, CKM_EC_EDWARDS_KEY_PAIR_GEN, CURVE("\6\3\x2b\x65\x71"), A_TRUE(CKA_PRIVATE));
    make_pair(X448_KEY, CKM_EC_MONTGOMERY_KEY_PAIR_GEN, CURVE("\6\3\x2b\x65\x6f"), A_TRUE(CKA_DERIVE));
    make_secret(AES_KEY, CKM_AES_KEY_GEN);
    make_secret(HMAC_KEY, CKM_GENERIC_SECRET_KEY_GEN);
    for (size_t i = 0; i < TEST_COUNT(parts); i++) {
        CK_ATTRIBUTE value = { parts[i].type, shared->values[i], ROOM };
        CHECK_OK(p11->C_GetAttributeValue(session, keys[parts[i].key], &value, 1));
        shared->sizes[i] = value.ulValueLen;
    }
}

/* Wrapping and unwrapping take each private key through PKCS#8 and the checks of an import. */
static void wrap_and_unwrap(enum key key, CK_KEY_TYPE type)
{
    struct attrs wrapper_attrs = ATTRS(A_ULONG(CKA_VALUE_LEN, 32), A_TRUE(CKA_WRAP), A_TRUE(CKA_UNWRAP));
    struct attrs attrs = ATTRS(A_ULONG(CKA_CLASS, CKO_PRIVATE_KEY), A_ULONG(CKA_KEY_TYPE, type));
    CK_MECHANISM *wrapping = MECH(CKM_AES_KEY_WRAP_PAD);
    struct bytes wrapped = bytes_filled(ROOM, 0);
    CK_OBJECT_HANDLE wrapper, copy;

    CHECK_OK(p11->C_GenerateKey(session, MECH(CKM_AES_KEY_GEN), wrapper_attrs.items, wrapper_attrs.count,
                                &wrapper));
    CHECK_OK(p11->C_WrapKey(session, wrapping, wrapper, keys[key], wrapped.data, &wrapped.size));
    CHECK_OK(p11->C_UnwrapKey(session, wrapping, wrapper, wrapped.data, wrapped.size, attrs.items,
                              attrs.count, &copy));
    CHECK_OK(p11->C_DestroyObject(session, copy));
}

static void agree(CK_OBJECT_HANDLE key, struct bytes peer)
{
    CK_ECDH1_DERIVE_PARAMS asked = { .kdf = CKD_NULL,
                                     .ulPublicDataLen = peer.size,
                                     .pPublicData = peer.data };

    CHECK_OK(p11->C_DeriveKey(session, &(CK_MECHANISM){ CKM_ECDH1_DERIVE, &asked, sizeof asked }, key, NULL,
                              0, &(CK_OBJECT_HANDLE){ 0 }));
}

static void use(enum key key)
{
    static const CK_MECHANISM_TYPE signing[KEYS] = {
        [RSA_KEY] = CKM_SHA256_RSA_PKCS, [P256_KEY] = CKM_ECDSA,    [P384_KEY] = CKM_ECDSA,
        [BRAINPOOL_KEY] = CKM_ECDSA,     [ED25519_KEY] = CKM_EDDSA, [ED448_KEY] = CKM_EDDSA,
        [HMAC_KEY] = CKM_SHA512_HMAC
    };
    struct bytes data = bytes_filled(32, 1);

    if (key == AES_KEY)
        client_encrypt(session, &(CK_MECHANISM){ CKM_AES_CBC, data.data, 16 }, keys[key], data);
    else if (key == X448_KEY)
        agree(keys[key], bytes_filled(56, 1));
    else
        client_sign(session, MECH(signing[key]), keys[key], data);
}

static void wait_for_search(void)
{
    CHECK_EQ(raise(SIGSTOP), 0);
}

static void live(void *then)
{
    make_token();
    make_keys();
    wrap_and_unwrap(RSA_KEY, CKK_RSA);
    wrap_and_unwrap(P256_KEY, CKK_EC);
    wrap_and_unwrap(ED25519_KEY, CKK_EC_EDWARDS);
    for (enum key key = 0; key < KEYS; key++)
        use(key);
    wait_for_search();
    ((void (*)(void))then)();
    wait_for_search();
}

/* The test's. */
static pid_t child;
static struct memory_search *lasting; /* what a process holds while it is logged in */
static struct memory_search *passing; /* what it needs only during a call */

static void await_stop(void)
{
    int status = 0;

    CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
    if (!WIFSTOPPED(status))
        child = 0;
    CHECK_MSG(child, "the child ended with status %#x", status);
}

static void resume(void)
{
    CHECK_EQ(kill(child, SIGCONT), 0);
    await_stop();
}

static void end_child(void *unused)
{
    (void)unused;
    if (child > 0 && kill(child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
    munmap(shared, sizeof *shared);
}

static void add_pin(struct store *store, const struct store_token_id *token, enum store_role role)
{
    uint8_t stretched[PIN_KEY_SIZE];
    struct pin_record record;

    CHECK_OK(transaction_begin(store, TRANSACTION_READ));
    CHECK_OK(transaction_end(store, record_get_pin(store, token, role, &record)));
    CHECK_OK(pin_stretch(&record.parameters, PIN(role), stretched));
    memory_search_add(passing, "a PIN", PIN(role));
    memory_search_add(passing, "a stretched PIN", stretched, sizeof stretched);
}

static const char private_key_name[] = "the user's X25519 key";

static void add_token_secrets(const char *directory)
{
    struct store_token token;
    struct store_key *key;
    struct store *store;

    CHECK_OK(crypto_context_open());
    CHECK_OK(store_open(directory, &store));
    CHECK_OK(store_token_read(store, 0, &token));
    CHECK_OK(store_login(store, &token.id, STORE_USER, PIN(STORE_USER), &key));
    memory_search_add(lasting, "the token's key", key->root, sizeof key->root);
    memory_search_add(lasting, "the sealing key", key->sealing, sizeof key->sealing);
    memory_search_add(lasting, "the newest epoch's key", keyring_sealing_key(key, keyring_newest_epoch(key)),
                      SEAL_KEY_SIZE);
    memory_search_add(lasting, private_key_name, key->private_key, sizeof key->private_key);
    memory_search_add(lasting, "the tagging key", key->tagging, sizeof key->tagging);
    for (enum store_role role = 0; role < STORE_ROLES; role++)
        add_pin(store, &token.id, role);
    store_key_release(key);
    store_close(store);
    crypto_context_close();
}

static void add_derived_secrets(void)
{
    uint8_t expanded[2 * 57], padded[32];
    EVP_MD_CTX *hash = EVP_MD_CTX_new();

    memory_search_add(passing, "the expanded Ed25519 key", SHA512(shared->values[0], 32, expanded), 64);
    CHECK(hash && EVP_DigestInit(hash, EVP_shake256()) && EVP_DigestUpdate(hash, shared->values[1], 57) &&
          EVP_DigestFinalXOF(hash, expanded, sizeof expanded));
    EVP_MD_CTX_free(hash);
    memory_search_add(passing, "the expanded Ed448 key", expanded, sizeof expanded);
    for (const char *pad = "\x36\x5c"; *pad; pad++) {
        for (size_t i = 0; i < sizeof padded; i++)
            padded[i] = shared->values[TEST_COUNT(parts) - 1][i] ^ (uint8_t)*pad;
        memory_search_add(passing, "the padded HMAC key", padded, sizeof padded);
    }
}

/* Leaves the child stopped, logged in and having used every key. It runs `then` when resumed. */
static void start(void (*then)(void))
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitizer's own memory is too large to search");
#endif
    client_need_own_store();
    const char *directory = client_prepare_blank();

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    CHECK_EQ(getrandom(shared->pins, sizeof shared->pins, 0), sizeof shared->pins);
    child = test_fork(live, (void *)then);
    test_defer(end_child, NULL);
    await_stop();

    lasting = memory_search_new();
    passing = memory_search_new();
    for (size_t i = 0; i < TEST_COUNT(parts); i++)
        memory_search_add(lasting, parts[i].name, shared->values[i], shared->sizes[i]);
    add_token_secrets(directory);
    add_derived_secrets();
}

static void check_absent(const struct memory_search *search, pid_t process)
{
    for (const struct memory_finding *found = memory_search_run(search, process); found->name; found++)
        CHECK_MSG(!found->anywhere, "%s is in %s", found->name, found->anywhere);
}

/* A change of PIN replaces the X25519 key. */
static void check_in_secret_memory(bool pin_changed)
{
    struct rlimit limit;

    CHECK_EQ(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    for (const struct memory_finding *found = memory_search_run(lasting, child); found->name; found++) {
        bool in_use = !pin_changed || strcmp(found->name, private_key_name) != 0;
        CHECK_MSG(!in_use == !found->anywhere,
                  in_use ? "the search cannot find %s, which is in use" : "%s is left", found->name);
        CHECK_MSG(!found->dumpable, "%s would be dumped with %s", found->name, found->dumpable);
        CHECK_MSG(!found->swappable || limit.rlim_cur < LOCKED_MEMORY_NEEDED, "%s can be swapped with %s",
                  found->name, found->swappable);
    }
    check_absent(passing, child);
}

/* A stop follows each use, because the next would overwrite what it left on the stack. */
static void use_each(void)
{
    for (enum key key = 0; key < KEYS; key++) {
        use(key);
        wait_for_search();
    }
    CHECK_OK(p11->C_SetPIN(session, PIN(STORE_USER), PIN(STORE_USER)));
}

TEST(keys_in_use_lie_only_in_memory_that_is_locked_and_not_dumped)
{
    start(use_each);
    check_in_secret_memory(false);
    for (int step = 0; step <= KEYS; step++) {
        test_context("step %d", step);
        resume();
        check_in_secret_memory(step == KEYS);
    }
}

static void log_out_amid_operations(void)
{
    CK_SESSION_HANDLE other = client_open(READ_ONLY);
    struct bytes block = bytes_filled(16, 1);

    CHECK_OK(p11->C_EncryptInit(other, &(CK_MECHANISM){ CKM_AES_CBC, block.data, 16 }, keys[AES_KEY]));
    CHECK_OK(p11->C_SignInit(other, MECH(CKM_SHA256_HMAC), keys[HMAC_KEY]));
    CHECK_OK(p11->C_SignInit(session, MECH(CKM_RSA_PKCS), keys[RSA_KEY]));
    CHECK_OK(p11->C_Logout(session));
    wait_for_search();
    CHECK_EQ(client_try_output(p11->C_Encrypt, other, block), CKR_USER_NOT_LOGGED_IN);
    CHECK_EQ(client_try_output(p11->C_Sign, other, block), CKR_USER_NOT_LOGGED_IN);
}

static void check_all_gone_after(void (*action)(void))
{
    start(action);
    resume();
    check_absent(lasting, child);
    check_absent(passing, child);
}

TEST(nothing_is_left_after_a_logout_amid_operations)
{
    check_all_gone_after(log_out_amid_operations);
    resume();
}

static void destroy_amid_operations(void)
{
    CK_SESSION_HANDLE other = client_open(READ_ONLY);
    CK_GCM_PARAMS gcm = { .pIv = test_alloc(12), .ulIvLen = 12, .ulTagBits = 128 };

    CHECK_OK(p11->C_EncryptInit(other, &(CK_MECHANISM){ CKM_AES_GCM, &gcm, sizeof gcm }, keys[AES_KEY]));
    CHECK_OK(p11->C_DestroyObject(session, keys[AES_KEY]));
}

TEST(an_idle_operations_expanded_key_goes_with_its_key)
{
    start(destroy_amid_operations);
    resume();
    const struct memory_finding *found = memory_search_run(lasting, child);
    for (size_t i = 0; i < TEST_COUNT(parts); i++) {
        test_context("%s", parts[i].name);
        CHECK_EQ(found[i].anywhere != NULL, parts[i].key != AES_KEY);
    }
}

static void finalize(void)
{
    CHECK_OK(p11->C_Finalize(NULL));
}

TEST(nothing_is_left_after_finalising)
{
    check_all_gone_after(finalize);
}

static void stay(void *unused)
{
    (void)unused;
    wait_for_search();
}

static void fork_and_go_on(void)
{
    shared->grandchild = test_fork(stay, NULL);
    CHECK_EQ(waitpid(shared->grandchild, NULL, WUNTRACED), shared->grandchild);
    use(RSA_KEY);
}

TEST(a_forked_child_inherits_nothing)
{
    start(fork_and_go_on);
    resume();
    check_absent(lasting, shared->grandchild);
    check_absent(passing, shared->grandchild);
}

static void destroy_rsa_key(void *unused)
{
    (void)unused;
    test_setenv("GPUHSM_ENGINE", "cpu");
    client_initialize();
    session = client_open(READ_WRITE);
    CHECK_OK(p11->C_Login(session, CKU_USER, PIN(STORE_USER)));
    CHECK_OK(p11->C_DestroyObject(session, client_find(session, ATTRS(A_ULONG(CKA_KEY_TYPE, CKK_RSA)))));
}

static void use_another_key_after_a_destruction(void)
{
    test_wait(test_fork(destroy_rsa_key, NULL));
    use(P256_KEY);
}

TEST(a_key_that_another_process_destroys_goes_at_the_next_use_of_any_key)
{
    start(use_another_key_after_a_destruction);
    resume();
    const struct memory_finding *found = memory_search_run(lasting, child);
    for (size_t i = 0; i < TEST_COUNT(parts); i++) {
        test_context("%s", parts[i].name);
        CHECK_EQ(found[i].anywhere != NULL, parts[i].key != RSA_KEY);
    }
}
