/* AES keys, and their modes and MACs against OpenSSL and published answers. */
#include "tests/support/requests.h"
#include "tests/support/secrets.h"

enum { BLOCK = 16, MODES = 5 };

struct direction {
    CK_C_EncryptInit init;
    CK_C_Encrypt whole, update;
    CK_C_EncryptFinal final;
};

#define ENCRYPTING                                                                                           \
    ((struct direction){ p11->C_EncryptInit, p11->C_Encrypt, p11->C_EncryptUpdate, p11->C_EncryptFinal })
#define DECRYPTING                                                                                           \
    ((struct direction){ p11->C_DecryptInit, p11->C_Decrypt, p11->C_DecryptUpdate, p11->C_DecryptFinal })

static CK_MECHANISM *random_mode(size_t mode)
{
    static const CK_ULONG tag_bits[] = { 32, 64, 96, 104, 112, 120, 128 };
    if (mode < 2)
        return mech_with(mode == 0 ? CKM_AES_CBC : CKM_AES_CBC_PAD, bytes_random(BLOCK));
    if (mode == 3)
        return mech_with(CKM_AES_ECB, (struct bytes){ 0 });
    if (mode == 2) /* with a carry to come */
        return mech_ctr(bytes_join(bytes_random(7), bytes_filled(9, 0xff)), 128);
    return mech_gcm(bytes_random(test_random_below(2) ? 12 : 1 + test_random_below(128)),
                    bytes_random(test_random_below(40)), tag_bits[test_random_below(TEST_COUNT(tag_bits))]);
}

static struct bytes in_parts(CK_SESSION_HANDLE session, struct direction way, struct bytes in)
{
    struct bytes out = TEXT("");
    for (size_t done = 0; done < in.size;) {
        struct bytes part = bytes_copy(in.data + done, test_random_below(in.size - done + 1));
        out = bytes_join(out, client_output(way.update, session, part));
        done += part.size;
    }
    return bytes_join(out, client_final(way.final, session));
}

/* In one buffer, after a first try with one that is a byte short. */
static struct bytes in_place(CK_SESSION_HANDLE session, struct direction way, struct bytes in, size_t size)
{
    struct bytes buffer = bytes_join(in, bytes_filled(BLOCK, 0));
    if (size > 0) {
        buffer.size = size - 1;
        CHECK_EQ(way.whole(session, buffer.data, in.size, buffer.data, &buffer.size), CKR_BUFFER_TOO_SMALL);
        CHECK_EQ(buffer.size, size);
    }
    buffer.size = size;
    CHECK_OK(way.whole(session, buffer.data, in.size, buffer.data, &buffer.size));
    return buffer;
}

static void check_direction(CK_SESSION_HANDLE session, struct direction way, CK_MECHANISM *mechanism,
                            CK_OBJECT_HANDLE key, struct bytes in, struct bytes want)
{
    CHECK_OK(way.init(session, mechanism, key));
    CHECK_SAME(client_output(way.whole, session, in), want);
    CHECK_OK(way.init(session, mechanism, key));
    CHECK_SAME(in_parts(session, way, in), want);
    CHECK_OK(way.init(session, mechanism, key));
    CHECK_SAME(in_place(session, way, in, want.size), want);
}

TEST(every_mode_agrees_with_openssl_whole_in_parts_and_in_place)
{
    static const size_t sizes[] = { 0, 1, 15, 16, 17, 31, 32, 33, 100, 4096, 70001 };
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_AES_SIZE (key_size) {
        struct bytes value = bytes_random(key_size);
        CK_OBJECT_HANDLE key = secret_import(session, CKK_AES, value, NO_ATTRS);
        for (size_t i = 0; i < MODES * TEST_COUNT(sizes); i++) {
            CK_MECHANISM *mechanism = random_mode(i % MODES);
            size_t size = sizes[i / MODES];
            bool in_blocks = mechanism->mechanism == CKM_AES_CBC || mechanism->mechanism == CKM_AES_ECB;
            struct bytes plain = bytes_random(in_blocks ? size / BLOCK * BLOCK : size);
            struct bytes sealed = ref_aes(mechanism, value, plain);
            test_context("%#lx, key of %zu, %lu bytes", mechanism->mechanism, key_size, plain.size);
            check_direction(session, ENCRYPTING, mechanism, key, plain, sealed);
            check_direction(session, DECRYPTING, mechanism, key, sealed, plain);
        }
    }
}

static struct bytes in_a_batch(__typeof__(vendor->sign_batch) run, CK_SESSION_HANDLE session,
                               CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key, struct bytes in)
{
    struct gpuhsm_request request = { .mechanism = mechanism,
                                      .key = key,
                                      .input = in.data,
                                      .input_size = in.size,
                                      .output = test_alloc(USUAL_SIZE),
                                      .output_size = USUAL_SIZE };
    CHECK_OK(run(session, &request, 1, sizeof request, 0));
    return request_output(&request);
}

static CK_RV try_whole(CK_SESSION_HANDLE session, struct direction way, CK_MECHANISM *mechanism,
                       CK_OBJECT_HANDLE key, struct bytes in)
{
    struct bytes out = bytes_filled(in.size + BLOCK, UNTOUCHED);
    CHECK_OK(way.init(session, mechanism, key));
    CK_RV rv = way.whole(session, in.data, in.size, out.data, &(CK_ULONG){ out.size });
    CHECK(rv == CKR_OK || bytes_equal(out, bytes_filled(out.size, UNTOUCHED)));
    return rv;
}

/* NIST SP 800-38A, F.1.1; RFC 3394, 4.1; RFC 5649, 6. */
TEST(ecb_and_key_wrap_give_the_published_answers_also_in_batches)
{
    static const struct {
        CK_MECHANISM_TYPE type;
        const char *key, *plain, *sealed;
    } cases[] = {
        { CKM_AES_ECB, "2b7e151628aed2a6abf7158809cf4f3c", "6bc1bee22e409f96e93d7e117393172a",
          "3ad77bb40d7a3660a89ecaf32466ef97" },
        { CKM_AES_KEY_WRAP, "000102030405060708090a0b0c0d0e0f", "00112233445566778899aabbccddeeff",
          "1fa68b0a8112b447aef34bd8fb5a7b829d3e862371d2cfe5" },
        { CKM_AES_KEY_WRAP_KWP, "5840df6e29b02af1ab493b705bf16ea1ae8338f4dcc176a8",
          "c37b7e6492584340bed12207808941155068f738",
          "138bdeaa9b8fa7fc61f97742e72248ee5ae6ae5360d1ae6a5f54f373fa543b6a" },
        { CKM_AES_KEY_WRAP_KWP, "5840df6e29b02af1ab493b705bf16ea1ae8338f4dcc176a8", "466f7250617369",
          "afbeb0f07dfbf5419200f2ccb50bb24f" },
    };
    CK_SESSION_HANDLE session = requests_start();
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        CK_MECHANISM *mechanism = MECH(cases[i].type);
        CK_OBJECT_HANDLE key = secret_import(session, CKK_AES, bytes_of_hex(cases[i].key), NO_ATTRS);
        struct bytes plain = bytes_of_hex(cases[i].plain), sealed = bytes_of_hex(cases[i].sealed);
        test_context("case %zu", i);
        check_direction(session, ENCRYPTING, mechanism, key, plain, sealed);
        check_direction(session, DECRYPTING, mechanism, key, sealed, plain);
        CHECK_SAME(in_a_batch(vendor->encrypt_batch, session, mechanism, key, plain), sealed);
        CHECK_SAME(in_a_batch(vendor->decrypt_batch, session, mechanism, key, sealed), plain);
    }
}

TEST(key_wrap_takes_long_data_and_refuses_damage_and_broken_units)
{
    struct bytes value = bytes_random(32), plain = bytes_random(5000);
    CK_MECHANISM *bare = mech_with(CKM_AES_KEY_WRAP, bytes_random(8)), *padded = MECH(CKM_AES_KEY_WRAP_KWP);
    struct bytes sealed = ref_aes(bare, value, plain);
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = secret_import(session, CKK_AES, value, NO_ATTRS);
    check_direction(session, ENCRYPTING, bare, key, plain, sealed);
    check_direction(session, DECRYPTING, bare, key, sealed, plain);
    CHECK_EQ(try_whole(session, DECRYPTING, bare, key, bytes_damaged(sealed, 9)), CKR_ENCRYPTED_DATA_INVALID);
    CHECK_EQ(try_whole(session, ENCRYPTING, bare, key, bytes_random(20)), CKR_DATA_LEN_RANGE);
    CHECK_EQ(try_whole(session, ENCRYPTING, padded, key, TEXT("")), CKR_DATA_LEN_RANGE);
    CHECK_EQ(try_whole(session, ENCRYPTING, padded, key, bytes_filled((16 << 20) + 1, 0)),
             CKR_DATA_LEN_RANGE);
    CHECK_EQ(try_whole(session, DECRYPTING, padded, key, bytes_random(20)), CKR_ENCRYPTED_DATA_LEN_RANGE);
    CHECK_EQ(p11->C_EncryptInit(session, MECH(CKM_AES_KEY_WRAP_PAD), key), CKR_MECHANISM_INVALID);
}

static CK_MECHANISM *cmac_of_size(CK_ULONG size)
{
    return mech_with(CKM_AES_CMAC_GENERAL, bytes_copy(&size, sizeof size));
}

static void check_cmac(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                       struct bytes data, struct bytes want)
{
    CHECK_SAME(client_sign(session, mechanism, key, data), want);
    CHECK_SAME(in_a_batch(vendor->sign_batch, session, mechanism, key, data), want);
    CHECK_OK(p11->C_SignInit(session, mechanism, key));
    client_feed(p11->C_SignUpdate, session, data);
    CHECK_SAME(client_final(p11->C_SignFinal, session), want);
    CHECK_OK(client_verify(session, mechanism, key, data, want));
    CHECK_EQ(client_verify(session, mechanism, key, data, bytes_damaged(want, want.size - 1)),
             CKR_SIGNATURE_INVALID);
    CHECK_EQ(client_verify(session, mechanism, key, data, bytes_copy(want.data, want.size - 1)),
             CKR_SIGNATURE_LEN_RANGE);

    CHECK_OK(p11_3_2->C_MessageSignInit(session, mechanism, key));
    for (int message = 0; message < 2; message++) {
        struct bytes mac = bytes_filled(BLOCK, 0);
        CHECK_OK(p11_3_2->C_SignMessage(session, NULL, 0, data.data, data.size, mac.data, &mac.size));
        CHECK_SAME(mac, want);
    }
    CHECK_OK(p11_3_2->C_SignMessageBegin(session, NULL, 0)); /* which the end abandons */
    CHECK_OK(p11_3_2->C_MessageSignFinal(session));
}

/* RFC 4493, 4. */
TEST(cmac_gives_the_published_answers_by_every_interface)
{
    static const struct {
        size_t size;
        const char *mac;
    } cases[] = { { 0, "bb1d6929e95937287fa37d129b756746" },
                  { 16, "070a16b46b4d4144f79bdd9dd04a287c" },
                  { 40, "dfa66747de9ae63030ca32611497c827" } };
    struct bytes data =
        bytes_of_hex("6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e5130c81c46a35ce411");
    CK_SESSION_HANDLE session = requests_start();
    CK_OBJECT_HANDLE key =
        secret_import(session, CKK_AES, bytes_of_hex("2b7e151628aed2a6abf7158809cf4f3c"), NO_ATTRS);
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        struct bytes part = bytes_copy(data.data, cases[i].size), mac = bytes_of_hex(cases[i].mac);
        check_cmac(session, MECH(CKM_AES_CMAC), key, part, mac);
        check_cmac(session, cmac_of_size(12), key, part, bytes_copy(mac.data, 12));
    }
    FOR_EACH_AES_SIZE (size) {
        struct bytes value = bytes_random(size);
        check_cmac(session, MECH(CKM_AES_CMAC), secret_import(session, CKK_AES, value, NO_ATTRS), data,
                   ref_mac("CMAC", test_format("AES-%zu-CBC", 8 * size), value, data));
    }
    CHECK_EQ(p11->C_SignInit(session, cmac_of_size(0), key), CKR_MECHANISM_PARAM_INVALID);
    CHECK_EQ(p11->C_SignInit(session, cmac_of_size(17), key), CKR_MECHANISM_PARAM_INVALID);
    check_parameter_sizes(session, p11->C_SignInit, MECH(CKM_AES_CMAC), key);
    check_parameter_sizes(session, p11->C_SignInit, cmac_of_size(8), key);
}

TEST(cbc_refuses_broken_blocks_and_bad_padding)
{
    struct bytes value = bytes_random(16), iv = bytes_random(BLOCK);
    CK_MECHANISM *bare = mech_with(CKM_AES_CBC, iv), *padded = mech_with(CKM_AES_CBC_PAD, iv);
    struct bytes endings[] = { bytes_filled(BLOCK, 0), bytes_filled(BLOCK, 17), TEXT("sixteen bytes\2\3\3"),
                               bytes_damaged(bytes_filled(BLOCK, 16), 0) };
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = secret_import(session, CKK_AES, value, NO_ATTRS);
    CHECK_EQ(try_whole(session, ENCRYPTING, bare, key, bytes_random(17)), CKR_DATA_LEN_RANGE);
    CHECK_EQ(try_whole(session, DECRYPTING, bare, key, bytes_random(15)), CKR_ENCRYPTED_DATA_LEN_RANGE);
    CHECK_EQ(try_whole(session, DECRYPTING, padded, key, bytes_random(33)), CKR_ENCRYPTED_DATA_LEN_RANGE);
    CHECK_EQ(try_whole(session, DECRYPTING, padded, key, TEXT("")), CKR_ENCRYPTED_DATA_LEN_RANGE);
    for (size_t i = 0; i < TEST_COUNT(endings); i++)
        CHECK_EQ(
            try_whole(session, DECRYPTING, padded, key, ref_aes(bare, value, bytes_join(iv, endings[i]))),
            CKR_ENCRYPTED_DATA_INVALID);
    CHECK_OK(p11->C_EncryptInit(session, bare, key));
    CHECK_EQ(client_output(p11->C_EncryptUpdate, session, bytes_random(20)).size, BLOCK);
    CHECK_EQ(client_try_final(p11->C_EncryptFinal, session), CKR_DATA_LEN_RANGE);
}

TEST(ctr_stops_before_its_counter_wraps)
{
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = secret_import(session, CKK_AES, bytes_random(16), NO_ATTRS);
    CK_MECHANISM *three_blocks = mech_ctr(bytes_filled(BLOCK, 0x7d), 4);
    CHECK_OK(try_whole(session, ENCRYPTING, three_blocks, key, bytes_random(48)));
    CHECK_EQ(try_whole(session, ENCRYPTING, three_blocks, key, bytes_random(49)), CKR_DATA_LEN_RANGE);
    CHECK_OK(p11->C_DecryptInit(session, three_blocks, key));
    CHECK_OK(client_try_output(p11->C_DecryptUpdate, session, bytes_random(47)));
    CHECK_EQ(client_try_output(p11->C_DecryptUpdate, session, bytes_random(2)), CKR_ENCRYPTED_DATA_LEN_RANGE);
}

TEST(gcm_gives_nothing_of_a_forged_message)
{
    struct bytes value = bytes_random(32), iv = bytes_random(12);
    CK_MECHANISM *mechanism = mech_gcm(iv, TEXT("header"), 128);
    struct bytes sealed = ref_aes(mechanism, value, bytes_random(40));
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = secret_import(session, CKK_AES, value, NO_ATTRS);
    for (size_t i = 0; i < sealed.size; i++)
        CHECK_EQ(try_whole(session, DECRYPTING, mechanism, key, bytes_damaged(sealed, i)),
                 CKR_ENCRYPTED_DATA_INVALID);
    CHECK_EQ(try_whole(session, DECRYPTING, mech_gcm(iv, TEXT("Header"), 128), key, sealed),
             CKR_ENCRYPTED_DATA_INVALID);
    CHECK_EQ(try_whole(session, DECRYPTING, mechanism, key, bytes_random(15)), CKR_ENCRYPTED_DATA_LEN_RANGE);
    CHECK_OK(p11->C_DecryptInit(session, mechanism, key));
    CHECK_EQ(client_output(p11->C_DecryptUpdate, session, bytes_damaged(sealed, 0)).size, 0);
    CHECK_EQ(client_try_final(p11->C_DecryptFinal, session), CKR_ENCRYPTED_DATA_INVALID);
}

TEST(bad_parameters_are_refused)
{
    struct bytes iv = bytes_random(BLOCK), none = TEXT("");
    CK_MECHANISM *bad[] = { MECH(CKM_AES_CBC),
                            MECH(CKM_AES_CTR),
                            MECH(CKM_AES_GCM),
                            mech_ctr(iv, 0),
                            mech_ctr(iv, 129),
                            mech_gcm(none, none, 128),
                            mech_gcm(bytes_random(129), none, 128),
                            mech_gcm((struct bytes){ NULL, 12 }, none, 128),
                            mech_gcm(iv, (struct bytes){ NULL, 1 }, 128),
                            mech_gcm(iv, (struct bytes){ iv.data, CK_UNAVAILABLE_INFORMATION }, 128),
                            mech_gcm(iv, none, 0),
                            mech_gcm(iv, none, 16),
                            mech_gcm(iv, none, 100),
                            mech_gcm(iv, none, 136) };
    CK_SESSION_HANDLE session = client_start();
    CK_OBJECT_HANDLE key = secret_import(session, CKK_AES, bytes_random(16), NO_ATTRS);
    for (size_t i = 0; i < TEST_COUNT(bad); i++) {
        test_context("mechanism %zu", i);
        CHECK_EQ(p11->C_EncryptInit(session, bad[i], key), CKR_MECHANISM_PARAM_INVALID);
    }
    for (size_t mode = 0; mode < MODES; mode++)
        check_parameter_sizes(session, p11->C_DecryptInit, random_mode(mode), key);
}

TEST(a_generated_key_has_its_size_and_check_value_and_outlives_a_restart)
{
    CK_MECHANISM *mechanism = mech_with(CKM_AES_CBC, bytes_filled(BLOCK, 0));
    CK_SESSION_HANDLE session = client_start();
    FOR_EACH_AES_SIZE (size) {
        struct attrs attrs = ATTRS(A_TRUE(CKA_TOKEN), A_ULONG(CKA_VALUE_LEN, size));
        struct bytes value = client_get(
            session,
            key_of(secret_generate_with(session, CKM_AES_KEY_GEN, attrs_with(attrs, ATTRS(READABLE)))),
            CKA_VALUE);
        struct bytes sealed_zeros = ref_aes(mechanism, value, bytes_filled(BLOCK, 0));
        CHECK_EQ(value.size, size);
        session = client_login(client_restart());
        CK_OBJECT_HANDLE key = client_find(session, attrs);
        CHECK_SAME(client_get(session, key, CKA_CHECK_VALUE), bytes_copy(sealed_zeros.data, 3));
        CHECK_SAME(client_encrypt(session, mechanism, key, bytes_filled(BLOCK, 0)), sealed_zeros);
    }
}

TEST(keys_are_hidden_by_default_and_have_one_of_three_sizes)
{
    CK_SESSION_HANDLE session = client_start();
    struct bytes value = bytes_random(16);
    CHECK_EQ(client_try_get(session, secret_import(session, CKK_AES, value, NO_ATTRS), CKA_VALUE),
             CKR_ATTRIBUTE_SENSITIVE);
    CHECK_EQ(client_count(session, ATTRS(A_BYTES(CKA_VALUE, value))), 0);
    CHECK_EQ(client_try_create(session, secret_attrs(CKK_AES, ATTRS(A_BYTES(CKA_VALUE, bytes_random(20))))),
             CKR_ATTRIBUTE_VALUE_INVALID);
    CHECK_EQ(client_try_create(session, secret_attrs(CKK_AES, ATTRS(A_BYTES(CKA_VALUE, value),
                                                                    A_ULONG(CKA_VALUE_LEN, 32)))),
             CKR_TEMPLATE_INCONSISTENT);
    CHECK_EQ(secret_generate_with(session, CKM_AES_KEY_GEN, ATTRS(A_ULONG(CKA_VALUE_LEN, 256))).rv,
             CKR_KEY_SIZE_RANGE);
    CHECK_EQ(secret_generate_with(session, CKM_AES_KEY_GEN, NO_ATTRS).rv, CKR_TEMPLATE_INCOMPLETE);
    CHECK_EQ(
        p11->C_EncryptInit(session, random_mode(0),
                           secret_import(session, CKK_GENERIC_SECRET, value, ATTRS(A_TRUE(CKA_ENCRYPT)))),
        CKR_KEY_TYPE_INCONSISTENT);
}

TEST(an_operation_ends_with_its_key)
{
    CK_SESSION_HANDLE session = client_start();
    for (size_t mode = 0; mode < MODES; mode++) {
        CK_OBJECT_HANDLE key = secret_import(session, CKK_AES, bytes_random(16), NO_ATTRS);
        CHECK_OK(p11->C_EncryptInit(session, random_mode(mode), key));
        CHECK_OK(p11->C_DestroyObject(session, key));
        CHECK_EQ(client_try_output(p11->C_EncryptUpdate, session, bytes_random(32)), CKR_KEY_HANDLE_INVALID);
    }
}
