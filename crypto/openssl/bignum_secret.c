/*
 * OpenSSL has no call for this. Its allocator and its secure heap are the whole process's, and so the host's
 * to set. Building the numbers afresh for each operation would run Euclid's algorithm on a word of each prime
 * every time, which is neither constant-time nor free.
 *
 * So this file, and no other, looks inside two opaque structures, as they are in OpenSSL 3. It first compares
 * what it sees with what the public functions say. BN_FLG_STATIC_DATA is OpenSSL's own mark for digits that
 * it must neither free nor grow.
 */
#include "crypto/openssl/bignum_secret.h"

#include "common/log.h"
#include "common/secret.h"

#include <openssl/crypto.h>
#include <string.h>

struct __attribute__((may_alias)) number_view {
    BN_ULONG *words;
    int used, room, negative, flags;
};

struct __attribute__((may_alias)) montgomery_view {
    int radix_bits;
    struct number_view radix_squared, modulus, unused;
    BN_ULONG inverse_word[2];
};

static int words_in(const BIGNUM *number)
{
    return (BN_num_bits(number) + BN_BITS2 - 1) / BN_BITS2;
}

static bool holds_words(const struct number_view *view, int count)
{
    return view->used == count && view->room >= count && view->negative == 0;
}

static bool leave_on_heap(void)
{
    log_info("with %s, keys in use stay on the ordinary heap", OpenSSL_version(OPENSSL_VERSION));
    return true;
}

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
    struct number_view *view = (void *)number;

    if (OPENSSL_VERSION_MAJOR != 3 || !holds_words(view, words_in(number)) ||
        view->flags != BN_get_flags(number, ~0))
        return leave_on_heap();
    return move_words(view);
}

static bool montgomery_layout_is_known(const struct montgomery_view *view, int words)
{
    return OPENSSL_VERSION_MAJOR == 3 && view->radix_bits == words * BN_BITS2 &&
           holds_words(&view->radix_squared, words) && holds_words(&view->modulus, words);
}

bool bignum_secret_protect_montgomery(BN_MONT_CTX *montgomery, const BIGNUM *modulus)
{
    struct montgomery_view *view = (void *)montgomery;

    if (!BN_get_flags(modulus, BN_FLG_STATIC_DATA) || !montgomery_layout_is_known(view, words_in(modulus)))
        return leave_on_heap();
    return move_words(&view->radix_squared) && move_words(&view->modulus);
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
    struct montgomery_view *view = (void *)montgomery;

    if (view == NULL || !montgomery_layout_is_known(view, view->radix_bits / BN_BITS2))
        return;
    release_words(&view->radix_squared);
    release_words(&view->modulus);
    secret_wipe(view->inverse_word, sizeof view->inverse_word);
}
