/* The client's cryptographic calls. Output goes to buffers of exactly the size that the module asks for. */
#include "tests/support/client.h"

enum { AMPLE_OUTPUT = 2048 };

struct bytes client_output(CK_C_Sign call, CK_SESSION_HANDLE session, struct bytes data)
{
    struct bytes out = { NULL, 0 };
    CHECK_OK(call(session, data.data, data.size, NULL, &out.size));
    out = bytes_filled(out.size, 0);
    CHECK_OK(call(session, data.data, data.size, out.data, &out.size));
    return out;
}

CK_RV client_try_output(CK_C_Sign call, CK_SESSION_HANDLE session, struct bytes data)
{
    CK_BYTE out[AMPLE_OUTPUT];
    return call(session, data.data, data.size, out, &(CK_ULONG){ sizeof(out) });
}

void client_feed(CK_C_SignUpdate call, CK_SESSION_HANDLE session, struct bytes data)
{
    size_t done = 0;
    do {
        size_t part = test_random_below(data.size - done + 1);
        CHECK_OK(call(session, data.data + done, part));
        done += part;
    } while (done < data.size);
}

struct bytes client_final(CK_C_SignFinal call, CK_SESSION_HANDLE session)
{
    struct bytes out = { NULL, 0 };
    CHECK_OK(call(session, NULL, &out.size));
    out = bytes_filled(out.size, 0);
    CHECK_OK(call(session, out.data, &out.size));
    return out;
}

CK_RV client_try_final(CK_C_SignFinal call, CK_SESSION_HANDLE session)
{
    CK_BYTE out[AMPLE_OUTPUT];
    return call(session, out, &(CK_ULONG){ sizeof(out) });
}

struct bytes client_digest(CK_SESSION_HANDLE session, CK_MECHANISM_TYPE type, struct bytes data)
{
    CHECK_OK(p11->C_DigestInit(session, MECH(type)));
    return client_output(p11->C_Digest, session, data);
}

struct bytes client_sign(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                         struct bytes data)
{
    CHECK_OK(p11->C_SignInit(session, mechanism, key));
    return client_output(p11->C_Sign, session, data);
}

struct bytes client_encrypt(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                            struct bytes data)
{
    CHECK_OK(p11->C_EncryptInit(session, mechanism, key));
    return client_output(p11->C_Encrypt, session, data);
}

struct bytes client_decrypt(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                            struct bytes data)
{
    CHECK_OK(p11->C_DecryptInit(session, mechanism, key));
    return client_output(p11->C_Decrypt, session, data);
}

CK_RV client_verify(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                    struct bytes data, struct bytes signature)
{
    CHECK_OK(p11->C_VerifyInit(session, mechanism, key));
    return p11->C_Verify(session, data.data, data.size, signature.data, signature.size);
}
