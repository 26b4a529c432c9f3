#include "tests/support/requests.h"

#include <dlfcn.h>
#include <time.h>

enum { KEYS = 4, ROOM = 520, PATIENCE_S = 120 };

const struct gpuhsm_functions *vendor;
CK_FUNCTION_LIST_3_2 *p11_3_2;

static CK_MECHANISM usual_mechanism = { .mechanism = CKM_SHA256_RSA_PKCS };
static const char usual_input[] = "the usual message";

CK_SESSION_HANDLE requests_start(void)
{
    CK_SESSION_HANDLE session = client_start();
    CK_C_GetInterface get = (CK_C_GetInterface)dlsym(client_load(test_module_path()), "C_GetInterface");
    CK_INTERFACE *interface = NULL;
    CHECK_OK(get((CK_UTF8CHAR *)GPUHSM_INTERFACE_NAME, NULL, &interface, 0));
    vendor = interface->pFunctionList;
    CHECK(GPUHSM_HAS(vendor, decrypt_batch));
    CHECK_OK(get((CK_UTF8CHAR *)"PKCS 11", &(CK_VERSION){ 3, 2 }, &interface, 0));
    p11_3_2 = interface->pFunctionList;
    return session;
}

static bool one_in(size_t cases)
{
    return test_random_below(cases) == 0;
}

static CK_MECHANISM *mechanism_of(CK_MECHANISM_TYPE type)
{
    return (void *)bytes_copy(MECH(type), sizeof(CK_MECHANISM)).data;
}

/* Each has an address of its own, and many have equal values. */
static CK_MECHANISM *draw_mechanism(enum purpose purpose)
{
    const struct hash *hash = &hashes[test_random_below(HASH_SHA384)];
    if (one_in(3))
        return mechanism_of(one_in(3) ? CKM_RSA_X_509 : CKM_RSA_PKCS);
    if (purpose == TO_ENCRYPT || purpose == TO_DECRYPT)
        return mech_oaep(hash, SHA256_HASH, bytes_random(test_random_below(3)));
    return one_in(2) ? mechanism_of(hash->pkcs1) : mech_pss(hash->pss, hash, hash, test_random_below(2) * 20);
}

static struct gpuhsm_request draw_good(enum purpose purpose, const struct ref_key *key, struct key_pair pair)
{
    CK_MECHANISM *mechanism = draw_mechanism(purpose);
    struct bytes input =
        bytes_random(mechanism->mechanism == CKM_RSA_X_509 ? key->size : 1 + test_random_below(50));
    input.data[0] = 0;
    struct bytes signature = purpose == TO_VERIFY ? ref_sign(key, mechanism, input) : (struct bytes){ 0 };
    if (purpose == TO_DECRYPT)
        input = ref_encrypt(key, mechanism, input);
    return (struct gpuhsm_request){
        .mechanism = mechanism,
        .key = purpose == TO_SIGN || purpose == TO_DECRYPT ? pair.private_key : pair.public_key,
        .input = input.data,
        .input_size = input.size,
        .output = bytes_filled(ROOM, UNTOUCHED).data,
        .output_size = one_in(2) ? key->size : ROOM,
        .signature = signature.data,
        .signature_size = signature.size,
        .status = CKR_CANCEL,
    };
}

static void spoil_input(struct gpuhsm_request *request, size_t key_size)
{
    const size_t sizes[] = { 0, key_size - 11, key_size - 10, key_size, key_size + 1 };
    struct bytes input = bytes_copy(request->input, request->input ? request->input_size : 0);
    if (input.size > 0 && one_in(3))
        input = bytes_damaged(input, input.size - 1);
    else
        input = bytes_filled(sizes[test_random_below(TEST_COUNT(sizes))], one_in(2) ? 0xff : 1);
    request->input = one_in(4) ? NULL : input.data;
    request->input_size = input.size;
}

static void spoil(struct gpuhsm_request *request, size_t key_size, const CK_OBJECT_HANDLE *odd_keys,
                  size_t odd_count)
{
    CK_MECHANISM *const odd_mechanisms[] = {
        NULL,
        mechanism_of(CKM_SHA256),
        mechanism_of(CKM_RSA_PKCS_PSS),
        mechanism_of(CKM_VENDOR_DEFINED),
        mech_pss(CKM_SHA256_RSA_PKCS_PSS, SHA256_HASH, SHA256_HASH, 999),
        mech_pss(CKM_RSA_PKCS_PSS, SHA256_HASH, SHA256_HASH, 0),
    };
    switch (test_random_below(7)) {
    case 0:
        request->key = odd_keys[test_random_below(odd_count)];
        break;
    case 1:
        request->mechanism = odd_mechanisms[test_random_below(TEST_COUNT(odd_mechanisms))];
        break;
    case 2:
        request->output = NULL;
        request->signature = NULL;
        break;
    case 3:
        request->output_size = one_in(2) ? key_size - 1 : test_random_below(60);
        request->signature_size /= 2;
        break;
    default:
        spoil_input(request, key_size);
    }
}

struct gpuhsm_request *requests_mixed(CK_SESSION_HANDLE session, enum purpose purpose, size_t count)
{
    const struct ref_key *keys[KEYS] = { ref_usual_key(), ref_key_new(512, 512, "10001", 0),
                                         ref_key_new(600, 511, "3", 0), ref_key_new(1536, 1536, "10001", 0) };
    struct key_pair pairs[KEYS];
    for (size_t i = 0; i < KEYS; i++)
        pairs[i] = ref_import(session, keys[i]);
    const CK_OBJECT_HANDLE odd_keys[] = {
        CK_INVALID_HANDLE,
        pairs[0].public_key,
        pairs[0].private_key,
        client_create(session, attrs_of_data("no key", NO_ATTRS)),
        client_create(session, ref_private_attrs(keys[0], ATTRS(A_FALSE(CKA_SIGN), A_FALSE(CKA_DECRYPT)))),
        client_create(session, ref_private_attrs(keys[0], ATTRS(A_TRUE(CKA_ALWAYS_AUTHENTICATE)))),
        client_create(session,
                      ref_private_attrs(keys[0], ATTRS(A_ULONG(CKA_ALLOWED_MECHANISMS, CKM_RSA_PKCS)))),
    };
    struct gpuhsm_request *requests = test_alloc(count * sizeof *requests);
    for (size_t i = 0; i < count; i++) {
        size_t key = test_random_below(one_in(4) ? KEYS : KEYS - 1);
        requests[i] = draw_good(purpose, keys[key], pairs[key]);
        while (one_in(2))
            spoil(&requests[i], keys[key]->size, odd_keys, TEST_COUNT(odd_keys));
    }
    return requests;
}

struct gpuhsm_request *requests_alike(CK_OBJECT_HANDLE key, size_t count)
{
    struct gpuhsm_request *requests = test_alloc(count * sizeof *requests);
    CK_BYTE *outputs = bytes_filled(count * USUAL_SIZE, UNTOUCHED).data;
    for (size_t i = 0; i < count; i++)
        requests[i] = (struct gpuhsm_request){ .mechanism = &usual_mechanism,
                                               .key = key,
                                               .input = (const CK_BYTE *)usual_input,
                                               .input_size = strlen(usual_input),
                                               .output = outputs + i * USUAL_SIZE,
                                               .output_size = USUAL_SIZE,
                                               .status = CKR_CANCEL };
    return requests;
}

struct bytes requests_usual_signature(void)
{
    return ref_sign(ref_usual_key(), &usual_mechanism, TEXT(usual_input));
}

struct key_pair requests_ec_pair(CK_SESSION_HANDLE session)
{
    CK_ATTRIBUTE curve = A_TEXT(CKA_EC_PARAMS, "\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07");
    struct key_pair pair;
    CHECK_OK(p11->C_GenerateKeyPair(session, MECH(CKM_EC_KEY_PAIR_GEN), &curve, 1, NULL, 0, &pair.public_key,
                                    &pair.private_key));
    return pair;
}

struct bytes request_output(const struct gpuhsm_request *request)
{
    return (struct bytes){ request->output, request->output_size };
}

struct gpuhsm_request request_copy(const struct gpuhsm_request *request)
{
    struct gpuhsm_request copy = *request;
    copy.output = request->output ? bytes_filled(ROOM, UNTOUCHED).data : NULL;
    return copy;
}

CK_RV request_call(CK_SESSION_HANDLE session, enum purpose purpose, struct gpuhsm_request *request)
{
    const CK_C_SignInit begin[] = { p11->C_SignInit, p11->C_VerifyInit, p11->C_EncryptInit,
                                    p11->C_DecryptInit };
    const CK_C_Sign end[] = { p11->C_Sign, NULL, p11->C_Encrypt, p11->C_Decrypt };
    CK_BYTE *input = (CK_BYTE *)request->input;
    CK_RV rv = begin[purpose](session, (CK_MECHANISM *)request->mechanism, request->key);
    if (rv != CKR_OK)
        return rv;
    if (purpose == TO_VERIFY)
        return p11->C_Verify(session, input, request->input_size, (CK_BYTE *)request->signature,
                             request->signature_size);
    return end[purpose](session, input, request->input_size, request->output, &request->output_size);
}

static bool is_randomised(enum purpose purpose, const CK_MECHANISM *mechanism)
{
    if (purpose == TO_ENCRYPT)
        return mechanism->mechanism != CKM_RSA_X_509;
    return purpose == TO_SIGN && mechanism->pParameter &&
           ((CK_RSA_PKCS_PSS_PARAMS *)mechanism->pParameter)->sLen > 0;
}

/* The requests' keys come in pairs, which their modulus matches up. */
static void check_randomised(CK_SESSION_HANDLE session, enum purpose purpose,
                             const struct gpuhsm_request *got)
{
    struct bytes input = bytes_copy(got->input, got->input_size);
    if (purpose == TO_SIGN) {
        CHECK(ref_verify(ref_key_of_object(session, got->key), got->mechanism, input, request_output(got)));
        return;
    }
    CK_OBJECT_HANDLE key = client_find(
        session, ATTRS(A_BYTES(CKA_MODULUS, client_get(session, got->key, CKA_MODULUS)), A_TRUE(CKA_DECRYPT),
                       A_FALSE(CKA_ALWAYS_AUTHENTICATE), A_TEXT(CKA_ALLOWED_MECHANISMS, "")));
    CHECK_SAME(client_decrypt(session, (CK_MECHANISM *)got->mechanism, key, request_output(got)), input);
}

void request_check(CK_SESSION_HANDLE session, enum purpose purpose, const struct gpuhsm_request *got,
                   struct gpuhsm_request *copy)
{
    CK_RV rv = request_call(session, purpose, copy);
    CHECK_OK(p11_3_2->C_SessionCancel(session, CKF_SIGN | CKF_ENCRYPT | CKF_DECRYPT));
    CHECK_EQ(got->status, rv);
    CHECK_EQ(got->output_size, copy->output_size);
    if (!copy->output)
        return;
    bool varies = rv == CKR_OK && is_randomised(purpose, got->mechanism);
    size_t first = varies ? got->output_size : 0;
    CHECK_MEM(got->output + first, copy->output + first, ROOM - first);
    if (varies)
        check_randomised(session, purpose, got);
}

CK_RV request_await(CK_SESSION_HANDLE session, const char *function, CK_ASYNC_DATA *result)
{
    time_t deadline = time(NULL) + PATIENCE_S;
    CK_RV rv = CKR_OK;
    while ((rv = p11_3_2->C_AsyncComplete(session, (CK_UTF8CHAR *)function, result)) == CKR_PENDING)
        CHECK_MSG(time(NULL) < deadline, "%s stays pending", function);
    return rv;
}
