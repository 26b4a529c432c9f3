/* Published answers for ECDSA, ECDH and every variant of EdDSA. */
#include "tests/support/reference_curves.h"
#include "tests/support/requests.h"
#include "tests/support/secrets.h"

/* From a private value alone. The public half gets the point that the token works out. */
static struct key_pair import(CK_SESSION_HANDLE session, const struct curve *curve, const char *value)
{
    struct curve_key key = { .curve = curve, .value = bytes_of_hex(value) };
    CK_OBJECT_HANDLE object = client_create(session, curve_private_attrs(key, NO_ATTRS));
    key.point = curve_key_of_object(curve, session, object).point;
    return curve_import(session, key);
}

/*
 * The first cases with SHA-224 in NIST's SigGen.txt for FIPS 186-3, and the first in pyca/cryptography's file
 * for secp256k1. Each message has been hashed.
 */
TEST(ecdsa)
{
    static const struct {
        const char *curve, *value, *point, *digest, *signature;
    } cases[] = {
        { "prime192v1", "694b9faf76b8c6be78bb33ccf1cd6f34809ab57d049f8eeb",
          "04db4388f00504a57b8ce69bc48953d251575becf9ef0a743025f0d877af0b276dcdcba7807199f4259da914dbaecdc1"
          "a7",
          "4faffccea0c4d580f9b3dccfd4639a9364f14536d02cfc50103946b0",
          "0361ca48731dc017023c59beff86096b56242708e4bc9e41f765431cdc56a73ef3ae3f1b588e723801b6592508d452b"
          "f" },
        { "secp224r1", "16797b5c0c7ed5461e2ff1b88e6eafa03c0f46bf072000dfc830d615",
          "04605495756e6e88f1d07ae5f98787af9b4da8a641d1a9492a12174eabf5cc733b17decc806ef1df861a42505d0af9ef"
          "7c3df3959b8dfc6669",
          "07eb2a50bf70eee87467600614a490e7600437d077ec651a27e65e67",
          "2fc2cff8cdd4866b1d74e45b07d333af46b7af0888049d0fdbc7b0d68d9cc4c8ea93e0fd9d6431b9a1fd99b88f281793"
          "396321b11dac41eb" },
        { "secp256k1", "292efd39a4e53efb580ba4ba3e5bb47d6e7463cddab04335aa061d554c74bcc8",
          "0458ac983601b7b87eda2afdbe72643d036e12673e0badc67ff44380a7bec59f1434ebd172659000d2fffc63b7bc7eb6"
          "ac43d3f4b6995fe1151c458651e3539328",
          "db72ce6fea09d442b4f31535df0a97f6c21d42be23e48b6bd088018cce75c3ddbcd8f2e6f2c431833980f77858be082b",
          "9ae57e4e4eca88939152ee38a07860ae03cff51d84708eeceabc70d615b7d31b808cddd65562c77c81a1c8d45e229f53"
          "edf19864069f8d62c3c3fa1f8c8c3c66" },
    };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        CK_OBJECT_HANDLE key = import(session, curve_named(cases[i].curve), cases[i].value).public_key;
        test_context("%s", cases[i].curve);
        CHECK_SAME(client_get(session, key, CKA_EC_POINT), der_octets(bytes_of_hex(cases[i].point)));
        CHECK_OK(client_verify(session, MECH(CKM_ECDSA), key, bytes_of_hex(cases[i].digest),
                               bytes_of_hex(cases[i].signature)));
    }
}

/* RFC 7027, appendix A, and RFC 7748, 5.2. */
TEST(ecdh)
{
    const struct {
        const struct curve *curve;
        const char *value, *peer, *secret;
    } cases[] = {
        { curve_named("brainpoolP256r1"), "81db1ee100150ff2ea338d708271be38300cb54241d79950f77b063039804f1d",
          "048d2d688c6cf93e1160ad04cc4429117dc2c41825e1e9fca0addd34e6f1b39f7b990c57520812be512641e470348321"
          "06bc7d3e8dd0e4c7f1136d7006547cec6a",
          "89afc39d41d3b327814b80940b042590f96556ec91e6ae7939bce31f3a18bf2b" },
        { curve_named("brainpoolP384r1"),
          "1e20f5e048a5886f1f157c74e91bde2b98c8b52d58e5003d57053fc4b0bd65d6f15eb5d1ee1610df870795143627d042",
          "044d44326f269a597a5b58bba565da5556ed7fd9a8a9eb76c25f46db69d19dc8ce6ad18e404b15738b2086df37e71d1e"
          "b462d692136de56cbe93bf5fa3188ef58bc8a3a0ec6c1e151a21038a42e9185329b5b275903d192f8d4e1f32fe9cc78c"
          "48",
          "0bd9d3a7ea0b3d519d09d8e48d0785fb744a6b355e6304bc51c229fbbce239bbadf6403715c35d4fb2a5444f575d4f4"
          "2" },
        { curve_named("brainpoolP512r1"),
          "16302ff0dbbb5a8d733dab7141c1b45acbc8715939677f6a56850a38bd87bd59b09e80279609ff333eb9d4c061231fb2"
          "6f92eeb04982a5f1d1764cad57665422",
          "049d45f66de5d67e2e6db6e93a59ce0bb48106097ff78a081de781cdb31fce8ccbaaea8dd4320c4119f1e9cd437a2eab"
          "3731fa9668ab268d871deda55a5473199f2fdc313095bcdd5fb3a91636f07a959c8e86b5636a1e930e8396049cb48196"
          "1d365cc11453a06c719835475b12cb52fc3c383bce35e27ef194512b71876285fa",
          "a7927098655f1f9976fa50a9d566865dc530331846381c87256baf3226244b76d36403c024d7bbf0aa0803eaff405d3d"
          "24f11a9b5c0bef679fe1454b21c4cd1f" },
        { X25519, "a546e36bf0527c9d3b16154b82465edd62144c0ac1fc5a18506a2244ba449ac4",
          "e6db6867583030db3594c1a424b15f7c726624ec26b3353b10a903a6d0ab1c4c",
          "c3da55379de9c6908e94ea4df28d084f32eccf03491c71f754b4075577a28552" },
        { X448,
          "3d262fddf9ec8e88495266fea19a34d28882acef045104d0d1aae121700a779c984c24f8cdd78fbff44943eba368f54b"
          "29259a4f1c600ad3",
          "06fce640fa3487bfda5f6cf2d5263f8aad88334cbd07437f020f08f9814dc031ddbdc38c19c6da2583fa5429db94ada1"
          "8aa7a7fb4ef8a086",
          "ce3e4ff95a60dc6697da1db1d85e6afbdf79b50a2412d7546d5f239fe14fbaadeb445fc66a01b0779d98223961111e21"
          "766282f73dd96b6f" },
    };
    CK_SESSION_HANDLE session = client_start();
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        CK_MECHANISM *mechanism = mech_ecdh(CKD_NULL, TEXT(""), bytes_of_hex(cases[i].peer));
        CK_OBJECT_HANDLE base = import(session, cases[i].curve, cases[i].value).private_key;
        test_context("%s", cases[i].curve->name);
        CHECK_SAME(
            client_get(session, key_of(client_derive(session, mechanism, base, ATTRS(READABLE))), CKA_VALUE),
            bytes_of_hex(cases[i].secret));
    }
}

/* The context is the token's once the Init call has returned, and it lasts for every message. */
static void check_messages(CK_SESSION_HANDLE session, struct cryptoki_eddsa_params variant,
                           CK_OBJECT_HANDLE key, struct bytes message, struct bytes want)
{
    variant.pContextData = bytes_copy(variant.pContextData, variant.ulContextDataLen).data;
    CHECK_OK(
        p11_3_2->C_MessageSignInit(session, &(CK_MECHANISM){ CKM_EDDSA, &variant, sizeof variant }, key));
    memset(variant.pContextData, 0, variant.ulContextDataLen);
    for (int i = 0; i < 2; i++) {
        struct bytes got = bytes_filled(want.size, 0);
        CHECK_OK(p11_3_2->C_SignMessage(session, NULL, 0, message.data, message.size, got.data, &got.size));
        CHECK_SAME(got, want);
    }
    CHECK_OK(p11_3_2->C_MessageSignFinal(session));
}

/* RFC 8032, 7. Before OpenSSL 3.2, all but the plain variants must be refused. */
TEST(eddsa)
{
    static const struct {
        const struct curve *curve;
        bool prehash;
        const char *context, *value, *message, *signature;
    } cases[] = {
        { ED25519, false, "", "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60", "",
          "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e065224901555fb8821590a33bacc61e39701cf9b46b"
          "d25bf5f0595bbe24655141438e7a100b" },
        { ED25519, false, "foo", "0305334e381af78f141cb666f6199f57bc3495335a256a95bd2a55bf546663f6",
          "f726936d19c800494e3fdaff20b276a8",
          "55a4cc2f70a54e04288c5f4cd1e45a7bb520b36292911876cada7323198dd87a8b36950b95130022907a7fb7c4e9b2d5"
          "f6cca685a587b4b21f4b888e4e7edb0d" },
        { ED25519, true, "", "833fe62409237b9d62ec77587520911e9a759cec1d19755b7da901b96dca3d42", "616263",
          "98a70222f0b8121aa9d30f813d683f809e462b469c7ff87639499bb94e6dae4131f85042463c2a355a2003d062adf5aa"
          "a10b8c61e636062aaad11c2a26083406" },
        { ED448, false, "",
          "c4eab05d357007c632f3dbb48489924d552b08fe0c353a0d4a1f00acda2c463afbea67c5e8d2877c5e3bc397a659949e"
          "f8021e954e0a12274e",
          "03",
          "26b8f91727bd62897af15e41eb43c377efb9c610d48f2335cb0bd0087810f4352541b143c4b981b7e18f62de8ccdf633"
          "fc1bf037ab7cd779805e0dbcc0aae1cbcee1afb2e027df36bc04dcecbf154336c19f0af7e0a6472905e799f1953d2a0f"
          "f3348ab21aa4adafd1d234441cf807c03a00" },
        { ED448, false, "foo",
          "c4eab05d357007c632f3dbb48489924d552b08fe0c353a0d4a1f00acda2c463afbea67c5e8d2877c5e3bc397a659949e"
          "f8021e954e0a12274e",
          "03",
          "d4f8f6131770dd46f40867d6fd5d5055de43541f8c5e35abbcd001b32a89f7d2151f7647f11d8ca2ae279fb842d60721"
          "7fce6e042f6815ea000c85741de5c8da1144a6a1aba7f96de42505d7a7298524fda538fccbbb754f578c1cad10d54d0d"
          "5428407e85dcbc98a49155c13764e66c3c00" },
        { ED448, true, "",
          "833fe62409237b9d62ec77587520911e9a759cec1d19755b7da901b96dca3d42ef7822e0d5104127dc05d6dbefde69e3"
          "ab2cec7c867c6e2c49",
          "616263",
          "822f6901f7480f3d5f562c592994d9693602875614483256505600bbc281ae381f54d6bce2ea911574932f52a4e6cadd"
          "78769375ec3ffd1b801a0d9b3f4030cd433964b6457ea39476511214f97469b57dd32dbc560a9a94d00bff07620464a3"
          "ad203df7dc7ce360c3cd3696d9d9fab90f00" },
        { ED448, true, "foo",
          "833fe62409237b9d62ec77587520911e9a759cec1d19755b7da901b96dca3d42ef7822e0d5104127dc05d6dbefde69e3"
          "ab2cec7c867c6e2c49",
          "616263",
          "c32299d46ec8ff02b54540982814dce9a05812f81962b649d528095916a2aa481065b1580423ef927ecf0af5888f90da"
          "0f6a9a85ad5dc3f280d91224ba9911a3653d00e484e2ce232521481c8658df304bb7745a73514cdb9bf3e15784ab7128"
          "4f8d0704a608c54a6b62d97beb511d132100" },
    };
    bool has_variants = OPENSSL_version_major() > 3 || OPENSSL_version_minor() >= 2;
    CK_SESSION_HANDLE session = requests_start();
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        struct cryptoki_eddsa_params variant = { cases[i].prehash, strlen(cases[i].context),
                                                 (CK_BYTE *)cases[i].context };
        CK_MECHANISM mechanism = { CKM_EDDSA, &variant, sizeof variant };
        struct key_pair pair = import(session, cases[i].curve, cases[i].value);
        struct bytes message = bytes_of_hex(cases[i].message), want = bytes_of_hex(cases[i].signature);
        struct gpuhsm_request request = { .mechanism = &mechanism,
                                          .key = pair.private_key,
                                          .input = message.data,
                                          .input_size = message.size,
                                          .output = test_alloc(want.size),
                                          .output_size = want.size };
        bool plain = !variant.phFlag && variant.ulContextDataLen == 0;

        test_context("case %zu", i);
        CK_RV rv = vendor->sign_batch(session, &request, 1, sizeof request, 0);
        if (!plain && !has_variants) {
            CHECK_EQ(request.status, CKR_MECHANISM_PARAM_INVALID);
            CHECK_EQ(p11->C_SignInit(session, &mechanism, pair.private_key), CKR_MECHANISM_PARAM_INVALID);
            CHECK_EQ(p11->C_VerifyInit(session, &mechanism, pair.public_key), CKR_MECHANISM_PARAM_INVALID);
            continue;
        }
        CHECK_OK(rv);
        CHECK_SAME(request_output(&request), want);
        CHECK_SAME(client_sign(session, &mechanism, pair.private_key, message), want);
        check_messages(session, variant, pair.private_key, message, want);
        CHECK_OK(client_verify(session, &mechanism, pair.public_key, message, want));
        CHECK_EQ(client_verify(session, MECH(CKM_EDDSA), pair.public_key, message, want),
                 plain ? CKR_OK : CKR_SIGNATURE_INVALID);
    }
}
