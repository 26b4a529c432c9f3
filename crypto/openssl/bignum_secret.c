/*
 * OpenSSL has no call for this. Its allocator and its secure heap are the whole process's, and so the host's
 * to set. Building the numbers afresh for each operation would run Euclid's algorithm on a word of each prime
 * every time, which is neither constant-time nor free.
 *
 * So this file, and no other, looks inside two opaque structures. The library may be newer than our build, so
 * no version number is trusted. A layout counts once its sizes, and then its digits, are those that the
 * public functions give. BN_FLG_STATIC_DATA is OpenSSL's own mark for digits that it must neither free nor
 * grow.
 */
#include "crypto/openssl/bignum_secret.h"

#include "common/log.h"
#include "common/secret.h"
#include "crypto/openssl/bignum.h"
#include "crypto/rsa/key.h"

#include <openssl/crypto.h>
#include <stdatomic.h>
#include <string.h>

struct __attribute__((may_alias)) number_view {
    BN_ULONG *words;
    int used, room, negative, flags;
};

/* The members of BN_MONT_CTX that stand together in every version. */
struct __attribute__((may_alias)) montgomery_view {
    struct number_view radix_squared, modulus, unused;
    BN_ULONG inverse_word[2];
};

/* The offsets of those members, and of the int that holds the radix's bits. */
static const struct montgomery_layout {
    size_t view, radix_bits;
} layouts[] = {
    { .view = _Alignof(struct montgomery_view), .radix_bits = 0 }, /* OpenSSL 3.0 to 3.5 */
    { .view = 0, .radix_bits = sizeof(struct montgomery_view) },   /* from 3.6 */
};

static const struct montgomery_layout *_Atomic verified_layout;
static atomic_bool exposed;

/* ---- Comparing a view with the real number. The digits are secret, and their count is public. */

static int words_in(const BIGNUM *number)
{
    return (BN_num_bits(number) + BN_BITS2 - 1) / BN_BITS2;
}

static bool has_size(const struct number_view *view, int count)
{
    return view->used == count && view->room >= count && view->negative == 0;
}

/* Follows the view's pointer, so has_size comes first. */
static bool has_digits(const struct number_view *view, const BIGNUM *number)
{
    uint8_t digits[RSA_MAX_BYTES];
    size_t size = (size_t)view->used * BN_BYTES;
    BN_ULONG difference = 0;

    if (size > sizeof digits || BN_bn2lebinpad(number, digits, (int)size) < 0)
        return false;
    for (size_t i = 0; i < size; i++)
        difference |= digits[i] ^ (view->words[i / BN_BYTES] >> 8 * (i % BN_BYTES) & 0xff);
    secret_wipe(digits, size);
    return difference == 0;
}

static bool number_is_known(const BIGNUM *number)
{
    const struct number_view *view = (const void *)number;

    return has_size(view, words_in(number)) && view->flags == BN_get_flags(number, ~0) &&
           has_digits(view, number);
}

/* NULL unless the layout gives numbers of this many words. */
static struct montgomery_view *view_as(const struct montgomery_layout *layout, BN_MONT_CTX *montgomery,
                                       int words)
{
    struct montgomery_view *view = (void *)((char *)montgomery + layout->view);
    int radix_bits;

    memcpy(&radix_bits, (char *)montgomery + layout->radix_bits, sizeof radix_bits);
    return radix_bits == words * BN_BITS2 && has_size(&view->radix_squared, words) &&
                   has_size(&view->modulus, words)
               ? view
               : NULL;
}

/* False if memory runs out. *found is NULL if no layout fits. */
static bool find_montgomery(BN_MONT_CTX *montgomery, const BIGNUM *modulus, BN_CTX *ctx,
                            struct montgomery_view **found)
{
    BN_CTX_start(ctx);
    BIGNUM *radix_squared = BN_CTX_get(ctx);
    bool ok = radix_squared != NULL && BN_to_montgomery(radix_squared, BN_value_one(), montgomery, ctx) &&
              BN_to_montgomery(radix_squared, radix_squared, montgomery, ctx);

    *found = NULL;
    for (size_t i = 0; ok && *found == NULL && i < sizeof layouts / sizeof layouts[0]; i++) {
        struct montgomery_view *view = view_as(&layouts[i], montgomery, words_in(modulus));

        if (view != NULL && has_digits(&view->modulus, modulus) &&
            has_digits(&view->radix_squared, radix_squared) &&
            view->inverse_word[0] * view->modulus.words[0] + 1 == 0) {
            verified_layout = &layouts[i];
            *found = view;
        }
    }
    BN_CTX_end(ctx);
    return ok;
}

static bool leave_on_heap(void)
{
    if (!atomic_exchange(&exposed, true))
        log_error("keys in use are exposed to core dumps and swap: gpuhsm does not know how %s holds numbers",
                  OpenSSL_version(OPENSSL_VERSION));
    return true;
}

CK_RV bignum_secret_probe(void)
{
    BN_CTX *ctx = bignum_enter();
    BIGNUM *number = ctx != NULL ? BN_CTX_get(ctx) : NULL;
    BN_MONT_CTX *montgomery = BN_MONT_CTX_new();
    struct montgomery_view *view = NULL;
    /* Any odd number serves whose words all differ. Once shortened, it has more room than it uses. */
    bool ok = number != NULL && montgomery != NULL && BN_get_rfc3526_prime_2048(number) != NULL &&
              BN_rshift(number, number, 1024) && BN_set_bit(number, 0) &&
              BN_MONT_CTX_set(montgomery, number, ctx) && find_montgomery(montgomery, number, ctx, &view);

    if (ok && (view == NULL || !number_is_known(number)))
        leave_on_heap();
    BN_MONT_CTX_free(montgomery);
    bignum_leave(ctx);
    return ok ? CKR_OK : bignum_failure();
}

bool bignum_secret_exposed(void)
{
    return exposed;
}

/* ---- Moving the digits */

static bool move_words(struct number_view *view)
{
    size_t size = (size_t)view->room * sizeof(BN_ULONG);
    BN_ULONG *words = secret_alloc(size);

    if (words == NULL)
        return false;
    memcpy(words, view->words, size);
    if (view->flags & BN_FLG_SECURE)
        OPENSSL_secure_clear_free(view->words, size);
    else
        OPENSSL_clear_free(view->words, size);
    view->words = words;
    view->flags |= BN_FLG_STATIC_DATA;
    return true;
}

bool bignum_secret_protect(BIGNUM *number)
{
    return number_is_known(number) ? move_words((void *)number) : leave_on_heap();
}

bool bignum_secret_protect_montgomery(BN_MONT_CTX *montgomery, const BIGNUM *modulus, BN_CTX *ctx)
{
    struct montgomery_view *view = NULL;

    if (number_is_known(modulus) && !find_montgomery(montgomery, modulus, ctx, &view))
        return false;
    return view != NULL ? move_words(&view->radix_squared) && move_words(&view->modulus) : leave_on_heap();
}

static void release_words(struct number_view *view)
{
    if (view->flags & BN_FLG_STATIC_DATA) {
        secret_free(view->words);
        *view = (struct number_view){ .flags = view->flags };
    }
}

void bignum_secret_release(BIGNUM *number)
{
    if (number != NULL && BN_get_flags(number, BN_FLG_STATIC_DATA))
        release_words((void *)number);
}

void bignum_secret_release_montgomery(BN_MONT_CTX *montgomery)
{
    const struct montgomery_layout *layout = verified_layout;

    if (montgomery == NULL || layout == NULL)
        return;
    struct montgomery_view *view = (void *)((char *)montgomery + layout->view);
    release_words(&view->radix_squared);
    release_words(&view->modulus);
    secret_wipe(view->inverse_word, sizeof view->inverse_word);
}
