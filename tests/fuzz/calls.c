/*
 * Sequences of calls on a few sessions, each from the same token. No call may report a fault of the module or
 * reveal the guarded key, and afterwards the store must pass its check.
 */
#include "tests/fuzz/support/arguments.h"

enum { SESSIONS = 3, MAX_OBJECTS = 40, MAX_STEPS = 48, MAX_BATCH = 6 };

static struct {
    struct reader *input;
    CK_SESSION_HANDLE sessions[SESSIONS], *session;
    CK_OBJECT_HANDLE objects[MAX_OBJECTS];
    size_t made;
    struct bytes last_output; /* the usual input, so that one call can undo another */
} run;

static CK_OBJECT_HANDLE draw_handle(void)
{
    uint64_t number = draw_number(run.input);

    return number < MAX_OBJECTS ? run.objects[number] : number - MAX_OBJECTS;
}

/* Room for the handles of a pair. */
static CK_OBJECT_HANDLE *new_handle(void)
{
    return &run.objects[SPECIMENS + run.made++ % (MAX_OBJECTS - SPECIMENS - 1)];
}

static struct bytes draw_data(void)
{
    return draw_bytes(run.input, run.last_output);
}

/* On the heap, since a pending call writes the size later. */
static struct bytes *draw_output(void)
{
    struct bytes *output = test_alloc(sizeof *output);

    *output = draw_room(run.input);
    return output;
}

static CK_RV keep(CK_RV rv, const struct bytes *output)
{
    if (rv == CKR_OK && output->data) {
        fuzz_token_check_output(output->data, output->size);
        run.last_output = bytes_copy(output->data, output->size);
    }
    return rv;
}

#define DRAW_FROM(array) (array)[draw_below(run.input, TEST_COUNT(array))]

static CK_RV begin(void)
{
    const CK_C_SignInit calls[] = { p11->C_SignInit,
                                    p11->C_VerifyInit,
                                    p11->C_EncryptInit,
                                    p11->C_DecryptInit,
                                    p11->C_SignRecoverInit,
                                    p11->C_VerifyRecoverInit,
                                    fuzz_p11->C_MessageSignInit,
                                    fuzz_p11->C_MessageVerifyInit };
    CK_C_SignInit call = DRAW_FROM(calls);
    CK_OBJECT_HANDLE key = draw_handle();

    return call(*run.session, draw_mechanism(run.input), key);
}

static CK_RV transform(void)
{
    const CK_C_Sign calls[] = { p11->C_Sign,          p11->C_Digest,       p11->C_Encrypt,
                                p11->C_Decrypt,       p11->C_SignRecover,  p11->C_VerifyRecover,
                                p11->C_EncryptUpdate, p11->C_DecryptUpdate };
    CK_C_Sign call = DRAW_FROM(calls);
    struct bytes data = draw_data(), *output = draw_output();

    return keep(call(*run.session, data.data, data.size, output->data, &output->size), output);
}

static CK_RV feed(void)
{
    const CK_C_SignUpdate calls[] = { p11->C_SignUpdate,
                                      p11->C_VerifyUpdate,
                                      p11->C_DigestUpdate,
                                      p11->C_VerifyFinal,
                                      p11->C_SeedRandom,
                                      p11->C_InitPIN,
                                      (CK_C_SignUpdate)fuzz_p11->C_SignMessageBegin,
                                      (CK_C_SignUpdate)fuzz_p11->C_VerifyMessageBegin };
    CK_C_SignUpdate call = DRAW_FROM(calls);
    struct bytes data = draw_data();

    return call(*run.session, data.data, data.size);
}

static CK_RV finish(void)
{
    const CK_C_SignFinal calls[] = { p11->C_SignFinal, p11->C_DigestFinal, p11->C_EncryptFinal,
                                     p11->C_DecryptFinal, p11->C_GetOperationState };
    CK_C_SignFinal call = DRAW_FROM(calls);
    struct bytes *output = draw_output();

    return keep(call(*run.session, output->data, &output->size), output);
}

static CK_RV verify(void)
{
    size_t way = draw_below(run.input, 3);
    struct bytes data = draw_data(), signature = draw_data();

    if (way == 0)
        return p11->C_Verify(*run.session, data.data, data.size, signature.data, signature.size);
    return (way == 1 ? fuzz_p11->C_VerifyMessage : fuzz_p11->C_VerifyMessageNext)(
        *run.session, NULL, 0, data.data, data.size, signature.data, signature.size);
}

static CK_RV sign_message(void)
{
    size_t way = draw_below(run.input, 3);
    struct bytes data = draw_data(), *output = draw_output();

    if (way == 2)
        return fuzz_p11->C_SignMessageNext(*run.session, NULL, 0, data.data, data.size, NULL, NULL);
    return keep((way == 0 ? fuzz_p11->C_SignMessage : fuzz_p11->C_SignMessageNext)(
                    *run.session, NULL, 0, data.data, data.size, output->data, &output->size),
                output);
}

static CK_RV begin_digest(void)
{
    return p11->C_DigestInit(*run.session, draw_mechanism(run.input));
}

static CK_RV on_session(void)
{
    const CK_C_Logout calls[] = { p11->C_Logout, p11->C_CloseSession, p11->C_FindObjectsFinal,
                                  fuzz_p11->C_MessageSignFinal, fuzz_p11->C_MessageVerifyFinal };

    return DRAW_FROM(calls)(*run.session);
}

static CK_RV on_object(void)
{
    const CK_C_DestroyObject calls[] = { p11->C_DestroyObject, p11->C_DigestKey };
    CK_C_DestroyObject call = DRAW_FROM(calls);

    return call(*run.session, draw_handle());
}

static CK_RV cancel(void)
{
    return fuzz_p11->C_SessionCancel(*run.session, ~draw_number(run.input));
}

static CK_RV complete(void)
{
    static const char *const names[] = { "C_Sign", "C_Decrypt", "C_SignFinal", "C_SignMessage", "C_Verify" };

    return fuzz_p11->C_AsyncComplete(*run.session, (CK_UTF8CHAR *)DRAW_FROM(names), &(CK_ASYNC_DATA){ 0 });
}

static CK_RV open_session(void)
{
    static const CK_FLAGS flags[] = { READ_WRITE, READ_ONLY, READ_WRITE | CKF_ASYNC_SESSION, 0 };
    CK_FLAGS chosen = DRAW_FROM(flags);

    return p11->C_OpenSession(draw_number(run.input), chosen, NULL, NULL, run.session);
}

static CK_RV close_all(void)
{
    return p11->C_CloseAllSessions(draw_number(run.input));
}

static CK_RV log_in(void)
{
    CK_USER_TYPE user = draw_number(run.input);
    struct bytes pin = draw_bytes(run.input, user == CKU_SO ? TEXT(SO_PIN) : TEXT(USER_PIN));

    return p11->C_Login(*run.session, user, pin.data, pin.size);
}

static CK_RV set_pin(void)
{
    struct bytes old = draw_bytes(run.input, TEXT(USER_PIN)), new = draw_bytes(run.input, TEXT(USER_PIN));

    return p11->C_SetPIN(*run.session, old.data, old.size, new.data, new.size);
}

static CK_RV init_token(void)
{
    return client_init_token(draw_number(run.input), SO_PIN, "again");
}

static CK_RV restart(void)
{
    CHECK_OK(p11->C_Finalize(NULL));
    client_initialize();
    return CKR_OK;
}

static CK_RV create(void)
{
    struct attrs attrs = draw_object(run.input);

    return p11->C_CreateObject(*run.session, attrs.items, attrs.count, new_handle());
}

static CK_RV create_two(void)
{
    struct attrs first = draw_object(run.input), second = draw_object(run.input);
    struct gpuhsm_template both[] = { { first.items, first.count }, { second.items, second.count } };

    return fuzz_vendor->create_objects(*run.session, both, TEST_COUNT(both), new_handle());
}

static CK_RV generate(void)
{
    return draw_and_generate(run.input, *run.session, new_handle());
}

static CK_RV copy(void)
{
    CK_OBJECT_HANDLE object = draw_handle();
    struct attrs attrs = draw_template(run.input, NO_ATTRS);

    return p11->C_CopyObject(*run.session, object, attrs.items, attrs.count, new_handle());
}

static CK_RV change(void)
{
    CK_OBJECT_HANDLE object = draw_handle();

    return client_set(*run.session, object, draw_template(run.input, LABELLED("changed")));
}

static CK_RV use(void)
{
    CK_SESSION_INFO info;

    /* The buffers in there would not outlive a pending call. */
    if (p11->C_GetSessionInfo(*run.session, &info) == CKR_OK && !(info.flags & CKF_ASYNC_SESSION))
        fuzz_token_use(*run.session, draw_handle());
    return CKR_OK;
}

static CK_RV begin_search(void)
{
    struct attrs attrs = draw_template(run.input, NO_ATTRS);

    return p11->C_FindObjectsInit(*run.session, attrs.items, attrs.count);
}

static CK_RV search(void)
{
    return p11->C_FindObjects(*run.session, new_handle(), draw_below(run.input, 3), &(CK_ULONG){ 0 });
}

static CK_RV wrap(void)
{
    CK_OBJECT_HANDLE key = draw_handle(), inner = draw_handle();
    CK_MECHANISM *mechanism = draw_mechanism(run.input);
    struct bytes *output = draw_output();

    return keep(p11->C_WrapKey(*run.session, mechanism, key, inner, output->data, &output->size), output);
}

static CK_RV unwrap_or_derive(void)
{
    CK_OBJECT_HANDLE key = draw_handle();
    CK_MECHANISM *mechanism = draw_mechanism(run.input);
    struct bytes data = draw_data();
    struct attrs attrs =
        draw_template(run.input, ATTRS(A_ULONG(CKA_CLASS, CKO_SECRET_KEY), A_ULONG(CKA_KEY_TYPE, CKK_AES)));

    if (mechanism->mechanism == CKM_ECDH1_DERIVE)
        return p11->C_DeriveKey(*run.session, mechanism, key, attrs.items, attrs.count, new_handle());
    return p11->C_UnwrapKey(*run.session, mechanism, key, data.data, data.size, attrs.items, attrs.count,
                            new_handle());
}

static CK_RV batch(void)
{
    gpuhsm_batch_function *const calls[] = { fuzz_vendor->sign_batch, fuzz_vendor->verify_batch,
                                             fuzz_vendor->encrypt_batch, fuzz_vendor->decrypt_batch };
    gpuhsm_batch_function *call = DRAW_FROM(calls);
    size_t count = 1 + draw_below(run.input, MAX_BATCH);
    struct gpuhsm_request *requests = test_alloc(count * sizeof *requests);

    for (size_t i = 0; i < count; i++) {
        CK_OBJECT_HANDLE key = draw_handle();
        CK_MECHANISM *mechanism = draw_mechanism(run.input);
        struct bytes data = draw_data(), signature = draw_data(), output = draw_room(run.input);

        requests[i] = (struct gpuhsm_request){ mechanism,        key,         data.data,      data.size,
                                               output.data,      output.size, signature.data, signature.size,
                                               CKR_GENERAL_ERROR };
    }
    CK_RV rv = call(*run.session, requests, count, sizeof *requests, 0);
    for (size_t i = 0; i < count && (rv == CKR_OK || rv == GPUHSM_REQUEST_FAILED); i++)
        CHECK(requests[i].status != CKR_GENERAL_ERROR && (rv != CKR_OK || requests[i].status == CKR_OK));
    return rv;
}

static CK_RV (*const steps[])(void) = {
    begin,      transform,  feed,         finish,   verify,       sign_message,     begin_digest,
    on_session, on_object,  cancel,       complete, open_session, close_all,        log_in,
    set_pin,    init_token, restart,      create,   create_two,   generate,         copy,
    change,     use,        begin_search, search,   wrap,         unwrap_or_derive, batch,
};

/* A step is a byte, which also chooses the session, and then a part of the input for its arguments. */
void fuzz_set_up(void)
{
    fuzz_token_set_up();
    fuzz_token_initialize();
    mechanisms_offered();
    CHECK_OK(p11->C_Finalize(NULL));
    for (size_t step = 0; step < TEST_COUNT(steps); step++) {
        for (size_t session = 0; session < SESSIONS; session += 2) {
            uint8_t start = (uint8_t)(session * TEST_COUNT(steps));

            FUZZ_SEED(start, 0, (uint8_t)(start + step), 0, (uint8_t)(start + 1), 0);
        }
    }
}

void fuzz_one(struct reader *input)
{
    uint64_t faults = 0;

    memset(&run, 0, sizeof run);
    run.last_output = TEXT("the length of a SHA-256 digest..");
    run.sessions[0] = fuzz_token_start();
    run.sessions[1] = client_open(READ_ONLY);
    run.sessions[2] = client_open(READ_WRITE | CKF_ASYNC_SESSION);
    memcpy(run.objects, specimens, sizeof specimens);

    for (size_t count = 0; count < MAX_STEPS && input->size > 0 && !input->failed; count++) {
        size_t choice = reader_get_u8(input);
        struct reader arguments = draw_part(input);

        run.input = &arguments;
        run.session = &run.sessions[choice / TEST_COUNT(steps) % SESSIONS];
        CK_RV rv = steps[choice % TEST_COUNT(steps)]();
        CHECK_MSG(rv != CKR_GENERAL_ERROR && rv != CKR_DEVICE_ERROR && rv != CKR_HOST_MEMORY,
                  "step %zu, of kind %zu, gives %#lx", count, choice % TEST_COUNT(steps), rv);
    }
    CHECK_OK(fuzz_token_check(0, 0, &faults));
    CHECK_EQ(faults, 0);
}
