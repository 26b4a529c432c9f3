/* The private operation by OpenSSL, with the key recovered from its image on the device. */
#include "tests/queue/mock/rsa.h"

#include <openssl/bn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_KEYS = 256, SIZE = 4 * GPU_MAX_BLOCK_WORDS };

/* Never changed or freed, apart from the last answer. That spares tests from paying for fillers. */
struct key {
    struct gpu_slot image;
    BIGNUM *primes[2], *exponents[2], *coefficient;
    BN_MONT_CTX *montgomery[2];
    size_t last_size;
    uint8_t last_input[SIZE], last_result[SIZE];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list and the last answers */
static struct key *keys[MOST_KEYS];
static size_t key_count;

static void must(bool ok)
{
    if (!ok)
        abort();
}

static BIGNUM *number_of(const uint32_t *words, size_t count, BIGNUM *number)
{
    must(number && BN_set_word(number, 0));
    while (count--)
        must(BN_lshift(number, number, 32) && BN_add_word(number, words[count]));
    return number;
}

/* 3^(e dp) is 3 modulo p, and hardly ever modulo q. */
static bool find_primes(const struct gpu_slot *slot, BIGNUM *p, BIGNUM *q, BN_CTX *context)
{
    const uint32_t e_words[] = { (uint32_t)slot->public_exponent, (uint32_t)(slot->public_exponent >> 32) };
    const BIGNUM *n = number_of(slot->modulus, GPU_MAX_BLOCK_WORDS, BN_CTX_get(context));
    const BIGNUM *e = number_of(e_words, 2, BN_CTX_get(context));
    BIGNUM *power = number_of(slot->exponents[0], GPU_MAX_PRIME_WORDS, BN_CTX_get(context));
    return BN_is_odd(n) && BN_add_word(power, 1) && BN_mul(power, power, e, context) &&
           BN_mod_exp_mont_word(q, 3, power, n, context, NULL) && BN_sub_word(q, 3) &&
           BN_gcd(p, q, n, context) && BN_div(q, NULL, n, p, context) && !BN_is_one(p) && !BN_is_one(q);
}

static struct key *recover(const struct gpu_slot *slot, BN_CTX *context)
{
    BIGNUM *primes[] = { BN_CTX_get(context), BN_CTX_get(context) };
    if (!find_primes(slot, primes[0], primes[1], context))
        return NULL;
    struct key *key = calloc(1, sizeof *key);
    must(key && key_count < MOST_KEYS);
    memcpy(&key->image, slot, offsetof(struct gpu_slot, narrow));
    for (int i = 0; i < 2; i++) {
        key->exponents[i] = number_of(slot->exponents[i], GPU_MAX_PRIME_WORDS, BN_new());
        must(BN_add_word(key->exponents[i], 1) && (key->primes[i] = BN_dup(primes[i])) &&
             (key->montgomery[i] = BN_MONT_CTX_new()) &&
             BN_MONT_CTX_set(key->montgomery[i], primes[i], context));
    }
    must((key->coefficient = BN_mod_inverse(NULL, primes[1], primes[0], context)));
    return keys[key_count++] = key;
}

static struct key *find(const struct gpu_slot *slot, BN_CTX *context)
{
    for (size_t i = key_count; i--;) {
        const struct gpu_slot *image = &keys[i]->image;
        if (memcmp(image->exponents, slot->exponents, sizeof slot->exponents) == 0 &&
            memcmp(image->modulus, slot->modulus, sizeof slot->modulus) == 0)
            return keys[i];
    }
    return recover(slot, context);
}

static void raise_block(const struct key *key, const uint8_t *input, uint8_t *result, int size,
                        BN_CTX *context)
{
    BIGNUM *block = BN_CTX_get(context), *halves[] = { BN_CTX_get(context), BN_CTX_get(context) };
    must(halves[1] && BN_bin2bn(input, size, block));
    for (int i = 0; i < 2; i++)
        must(BN_mod_exp_mont_consttime(halves[i], block, key->exponents[i], key->primes[i], context,
                                       key->montgomery[i]));
    must(BN_sub(block, halves[0], halves[1]) &&
         BN_mod_mul(block, block, key->coefficient, key->primes[0], context) &&
         BN_mul(block, block, key->primes[1], context) && BN_add(block, block, halves[1]) &&
         BN_bn2binpad(block, result, size) == size);
}

bool slot_private(const struct gpu_slot *slot, uint8_t *block, size_t size)
{
    uint8_t input[SIZE];
    BN_CTX *context = BN_CTX_new();
    must(context);
    BN_CTX_start(context);
    memcpy(input, block, size);

    pthread_mutex_lock(&lock);
    struct key *key = find(slot, context);
    if (key && (key->last_size != size || memcmp(key->last_input, input, size) != 0)) {
        pthread_mutex_unlock(&lock);
        raise_block(key, input, block, (int)size, context);
        pthread_mutex_lock(&lock);
        memcpy(key->last_input, input, key->last_size = size);
        memcpy(key->last_result, block, size);
    }
    if (key)
        memcpy(block, key->last_result, size);
    pthread_mutex_unlock(&lock);

    BN_CTX_end(context);
    BN_CTX_free(context);
    return key;
}
