/* A bit that flips in a key on a curve, or while EdDSA signs, releases nothing. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "crypto/ec/ecdsa.h"
#include "crypto/ec/eddsa.h"
#include "crypto/openssl/context.h"
#include "tests/support/harness.h"

#include <string.h>

static const uint8_t message[32] = "what is signed";
static const uint8_t untouched[2 * EC_MAX_BYTES];

TEST(no_flipped_bit_of_a_scalar_signs_or_agrees)
{
    static const uint8_t p256[] = { 6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7 };
    uint8_t out[sizeof untouched] = { 0 };
    struct ec_key *key = NULL;

    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(ec_key_generate(ec_curve_find(p256, sizeof p256), &key), CKR_OK);
    BIGNUM *scalar = (BIGNUM *)EC_KEY_get0_private_key(key->openssl);
    for (int bit = 0; bit < 256; bit++) {
        bool was_set = BN_is_bit_set(scalar, bit);

        test_context("bit %d", bit);
        CHECK((was_set ? BN_clear_bit : BN_set_bit)(scalar, bit));
        CHECK_EQ(ecdsa_sign(key, message, sizeof message, out), CKR_FUNCTION_FAILED);
        CHECK_EQ(ec_key_agree(key, key, out), CKR_FUNCTION_FAILED);
        CHECK((was_set ? BN_set_bit : BN_clear_bit)(scalar, bit));
    }
    CHECK_MEM(out, untouched, sizeof out);
    CHECK_EQ(ecdsa_sign(key, message, sizeof message, out), CKR_OK);
    CHECK_EQ(ecdsa_verify(key, message, sizeof message, out), CKR_OK);
    ec_key_free(key);
}

static const struct eddsa_variant plain;

static void free_key(void *key)
{
    ecx_free(key);
}

static struct ecx_key *key_on(const struct ecx_curve *curve)
{
    static const uint8_t secret[ECX_MAX_BYTES] = "any bytes make a key";
    struct ecx_key *key = NULL;

    CHECK_EQ(crypto_context_open(), CKR_OK);
    CHECK_EQ(ecx_from_secret(curve, secret, &key), CKR_OK);
    test_defer(free_key, key);
    return key;
}

static CK_RV use(const struct ecx_key *key, uint8_t *out)
{
    return key->curve->edwards ? eddsa_sign(key, &plain, message, sizeof message, out)
                               : ecx_agree(key, key->point, out);
}

TEST(no_flipped_byte_of_a_secret_or_its_point_signs_or_agrees)
{
    for (const struct ecx_curve *curve = ecx_curves; curve < ecx_curves + ECX_CURVES; curve++) {
        uint8_t out[sizeof untouched] = { 0 };
        struct ecx_key *key = key_on(curve);

        for (size_t at = 0; at < 2 * curve->size; at++) {
            uint8_t *byte = (at % 2 ? key->secret : key->point) + at / 2;
            uint8_t bit = (uint8_t)(1 << test_random_below(8));

            test_context("%s, byte %zu", curve->name, at);
            *byte ^= bit;
            CHECK_EQ(use(key, out), CKR_FUNCTION_FAILED);
            *byte ^= bit;
        }
        CHECK_MEM(out, untouched, sizeof out);
        CHECK_EQ(use(key, out), CKR_OK);
    }
}

/* One computation of a signature gets a fault. */
enum place { IN_R, IN_S, IN_OUR_MESSAGE, IN_THE_KEY, IN_THE_CALLERS_MESSAGE };

static struct {
    OSSL_FUNC_signature_digest_sign_fn *real;
    const OSSL_DISPATCH *real_functions;
    struct ecx_key *key;
    uint8_t message[sizeof message];
    enum place place;
    int countdown;
} fault;

static int faulty_sign(void *context, unsigned char *signature, size_t *written, size_t room,
                       const unsigned char *given, size_t size)
{
    uint8_t *const places[] = { signature, signature + room / 2, (uint8_t *)given, fault.key->point,
                                fault.message };
    bool strikes = fault.countdown-- == 0, comes_first = fault.place >= IN_OUR_MESSAGE;

    *places[fault.place] ^= strikes && comes_first;
    int done = fault.real(context, signature, written, room, given, size);
    *places[fault.place] ^= strikes && !comes_first;
    return done;
}

static void remove_fault(void *algorithm)
{
    ((struct direct_algorithm *)algorithm)->functions = fault.real_functions;
}

/* Puts faulty_sign into a copy of the provider's table. */
static void install_fault(struct direct_algorithm *algorithm)
{
    enum { ROOM = 64 };
    OSSL_DISPATCH *table = test_alloc(ROOM * sizeof *table);

    fault.real = OSSL_FUNC_signature_digest_sign(direct_function(algorithm, OSSL_FUNC_SIGNATURE_DIGEST_SIGN));
    fault.real_functions = algorithm->functions;
    table[0] = (OSSL_DISPATCH){ OSSL_FUNC_SIGNATURE_DIGEST_SIGN, (void (*)(void))faulty_sign };
    for (size_t i = 0; i < ROOM - 2 && fault.real_functions[i].function_id != 0; i++)
        table[i + 1] = fault.real_functions[i];
    algorithm->functions = table;
    test_defer(remove_fault, algorithm);
}

static void check_faults(const struct ecx_curve *curve)
{
    uint8_t right[sizeof untouched] = { 0 };

    CHECK_EQ(use(key_on(curve), right), CKR_OK);
    install_fault(curve->operations);
    for (fault.place = IN_R; fault.place <= IN_THE_CALLERS_MESSAGE; fault.place++) {
        /* A message that changes before the first computation is just another message. */
        for (int computation = fault.place == IN_OUR_MESSAGE; computation < 2; computation++) {
            bool harmless = fault.place == IN_THE_CALLERS_MESSAGE;
            uint8_t out[sizeof untouched] = { 0 };

            test_context("place %d, computation %d", fault.place, computation);
            fault.key = key_on(curve);
            fault.countdown = computation;
            memcpy(fault.message, message, sizeof message);
            CHECK_EQ(eddsa_sign(fault.key, &plain, fault.message, sizeof message, out),
                     harmless ? CKR_OK : CKR_FUNCTION_FAILED);
            CHECK(fault.countdown < 0);
            CHECK_MEM(out, harmless ? right : untouched, sizeof out);
        }
    }
}

TEST(a_fault_while_ed25519_signs_releases_nothing)
{
    check_faults(&ecx_curves[ECX_ED25519]);
}

TEST(a_fault_while_ed448_signs_releases_nothing)
{
    check_faults(&ecx_curves[ECX_ED448]);
}
