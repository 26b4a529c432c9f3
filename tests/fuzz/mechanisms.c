/*
 * Mechanisms, their parameters and their data. What the token signs it must verify, and what it encrypts or
 * wraps it must open, whole and in parts. Then it gets the same output changed.
 */
#include "tests/fuzz/support/arguments.h"

enum { SIGN, RECOVER, ENCRYPT, WRAP, DERIVE, DIGEST, USES };
enum { PAIRS = 7 };

struct trial {
    struct reader *input;
    CK_SESSION_HANDLE session;
    CK_MECHANISM *mechanism;
    CK_OBJECT_HANDLE private_key, public_key;
    struct bytes data;
};

/* The size that is announced must be enough. A refusal gives a null pointer. */
static struct bytes output_of(const struct trial *trial, CK_C_Sign call, struct bytes data)
{
    CK_ULONG size = 0;

    if (call(trial->session, data.data, data.size, NULL, &size) != CKR_OK)
        return (struct bytes){ 0 };
    struct bytes output = bytes_filled(size, 0);
    CK_RV rv = call(trial->session, data.data, data.size, output.data, &output.size);
    CHECK(rv != CKR_BUFFER_TOO_SMALL && output.size <= size);
    return rv == CKR_OK ? output : (struct bytes){ 0 };
}

static bool sign(const struct trial *trial)
{
    if (p11->C_SignInit(trial->session, trial->mechanism, trial->private_key) != CKR_OK)
        return false;
    struct bytes signature = output_of(trial, p11->C_Sign, trial->data);
    if (!signature.data)
        return false;
    CHECK_OK(client_verify(trial->session, trial->mechanism, trial->public_key, trial->data, signature));
    struct bytes changed = draw_bytes(trial->input, signature);
    CK_RV rv = client_verify(trial->session, trial->mechanism, trial->public_key, trial->data, changed);
    CHECK(rv != CKR_OK || changed.size == signature.size);
    return true;
}

/* Raw RSA gives the data back with zeros in front. */
static void check_opened(const struct trial *trial, struct bytes opened)
{
    CHECK(opened.data);
    if (trial->mechanism->mechanism == CKM_RSA_X_509)
        CHECK_SAME(opened, bytes_widened(bytes_copy(trial->data.data, trial->data.size), opened.size));
    else
        CHECK_SAME(opened, trial->data);
}

static bool recover(const struct trial *trial)
{
    if (p11->C_SignRecoverInit(trial->session, trial->mechanism, trial->private_key) != CKR_OK)
        return false;
    struct bytes signature = output_of(trial, p11->C_SignRecover, trial->data);
    if (!signature.data)
        return false;
    CHECK_OK(p11->C_VerifyRecoverInit(trial->session, trial->mechanism, trial->public_key));
    check_opened(trial, output_of(trial, p11->C_VerifyRecover, signature));
    CHECK_OK(p11->C_VerifyRecoverInit(trial->session, trial->mechanism, trial->public_key));
    output_of(trial, p11->C_VerifyRecover, draw_bytes(trial->input, signature));
    return true;
}

static void decrypt_in_parts(const struct trial *trial, struct bytes sealed)
{
    size_t cut = draw_below(trial->input, sealed.size + 1);

    CHECK_OK(p11->C_DecryptInit(trial->session, trial->mechanism, trial->private_key));
    struct bytes first = output_of(trial, p11->C_DecryptUpdate, bytes_copy(sealed.data, cut));
    struct bytes second =
        output_of(trial, p11->C_DecryptUpdate, bytes_copy(sealed.data + cut, sealed.size - cut));
    CHECK(first.data && second.data);
    check_opened(trial,
                 bytes_join(bytes_join(first, second), client_final(p11->C_DecryptFinal, trial->session)));
}

static bool encipher(const struct trial *trial)
{
    if (p11->C_EncryptInit(trial->session, trial->mechanism, trial->public_key) != CKR_OK)
        return false;
    struct bytes sealed = output_of(trial, p11->C_Encrypt, trial->data);
    if (!sealed.data || p11->C_DecryptInit(trial->session, trial->mechanism, trial->private_key) != CKR_OK)
        return false;
    check_opened(trial, output_of(trial, p11->C_Decrypt, sealed));
    if (trial->private_key == trial->public_key)
        decrypt_in_parts(trial, sealed);
    CHECK_OK(p11->C_DecryptInit(trial->session, trial->mechanism, trial->private_key));
    output_of(trial, p11->C_Decrypt, draw_bytes(trial->input, sealed));
    return true;
}

static void unwrap(const struct trial *trial, struct bytes wrapped, struct attrs attrs)
{
    CK_OBJECT_HANDLE made = CK_INVALID_HANDLE;

    if (p11->C_UnwrapKey(trial->session, trial->mechanism, trial->private_key, wrapped.data, wrapped.size,
                         attrs.items, attrs.count, &made) == CKR_OK)
        fuzz_token_use(trial->session, made);
}

/* With CBC, which has no check of its own, changed bytes get as far as the reader of PKCS#8. */
static bool wrap(const struct trial *trial)
{
    enum specimen inner = (enum specimen)draw_below(trial->input, SPECIMENS);
    const CK_ATTRIBUTE *kind = fuzz_token_template(inner).attributes;
    struct bytes wrapped = draw_room(trial->input);

    if (p11->C_WrapKey(trial->session, trial->mechanism, trial->public_key, specimens[inner], wrapped.data,
                       &wrapped.size) != CKR_OK ||
        !wrapped.data)
        return false;
    CHECK(inner != SPECIMEN_GUARDED);
    wrapped = draw_bytes(trial->input, wrapped);
    unwrap(trial, wrapped, draw_template(trial->input, ATTRS(kind[0], kind[1])));
    return true;
}

static bool derive(const struct trial *trial)
{
    struct attrs attrs = draw_template(
        trial->input, ATTRS(A_ULONG(CKA_CLASS, CKO_SECRET_KEY), A_ULONG(CKA_KEY_TYPE, CKK_GENERIC_SECRET)));
    CK_OBJECT_HANDLE made = CK_INVALID_HANDLE;

    if (p11->C_DeriveKey(trial->session, trial->mechanism, trial->private_key, attrs.items, attrs.count,
                         &made) != CKR_OK)
        return false;
    fuzz_token_use(trial->session, made);
    return true;
}

static bool digest(const struct trial *trial)
{
    return p11->C_DigestInit(trial->session, trial->mechanism) == CKR_OK &&
           output_of(trial, p11->C_Digest, trial->data).data;
}

/* Whether the token did what was asked. */
static bool run(struct reader *input)
{
    static bool (*const uses[USES])(const struct trial *) = { sign, recover, encipher, wrap, derive, digest };
    static const enum specimen pairs[PAIRS][2] = {
        { SPECIMEN_RSA_PRIVATE, SPECIMEN_RSA_PUBLIC },
        { SPECIMEN_EC_PRIVATE, SPECIMEN_EC_PUBLIC },
        { SPECIMEN_EDWARDS_PRIVATE, SPECIMEN_EDWARDS_PUBLIC },
        { SPECIMEN_AES, SPECIMEN_AES },
        { SPECIMEN_GENERIC, SPECIMEN_GENERIC },
        { SPECIMEN_RSA_UNWRAPPING, SPECIMEN_RSA_WRAPPING },
        { SPECIMEN_AES_WRAPPING, SPECIMEN_AES_WRAPPING },
    };
    size_t use = draw_below(input, USES), pair = draw_below(input, PAIRS);
    struct trial trial = { .input = input,
                           .session = client_open(READ_ONLY),
                           .mechanism = draw_mechanism(input),
                           .private_key = specimens[pairs[pair][0]],
                           .public_key = specimens[pairs[pair][1]] };

    trial.data = draw_bytes(input, TEXT("the length of a SHA-256 digest.."));
    bool done = uses[use](&trial);
    CHECK_OK(p11->C_CloseSession(trial.session));
    return done;
}

/* The seeds are the choices of use, key and mechanism that work. */
void fuzz_set_up(void)
{
    bool seeded[USES] = { false };

    fuzz_token_set_up();
    fuzz_token_start();
    for (size_t i = 0; i < mechanisms_offered() * PAIRS * USES; i++) {
        uint8_t seed[] = { (uint8_t)(i % USES), (uint8_t)(i / USES % PAIRS), (uint8_t)(i / USES / PAIRS) };

        if (run(&(struct reader){ .data = seed, .size = sizeof seed })) {
            fuzz_seed(seed, sizeof seed);
            seeded[seed[0]] = true;
        }
    }
    CHECK(!memchr(seeded, false, sizeof seeded));
}

void fuzz_one(struct reader *input)
{
    run(input);
}
