/* Templates: an object is created or generated, then changed, copied, read, searched for and used. */
#include "tests/fuzz/support/arguments.h"

enum { CREATE, GENERATE, WAYS, GENERATORS = 5 };

void fuzz_set_up(void)
{
    fuzz_token_set_up();
    fuzz_token_start();
    for (unsigned i = 0; i < SPECIMEN_GUARDED; i++)
        FUZZ_SEED(CREATE, (uint8_t)i);
    for (unsigned i = 0; i < GENERATORS; i++)
        FUZZ_SEED(GENERATE, (uint8_t)i);
}

static void search(CK_SESSION_HANDLE session, struct attrs match)
{
    CK_OBJECT_HANDLE found[SPECIMENS];
    CK_ULONG count = 0;

    if (p11->C_FindObjectsInit(session, match.items, match.count) != CKR_OK)
        return;
    CHECK_OK(p11->C_FindObjects(session, found, SPECIMENS, &count));
    CHECK_OK(p11->C_FindObjectsFinal(session));
}

void fuzz_one(struct reader *input)
{
    /* Read-only, so that no input leaves anything on the token for the next. */
    CK_SESSION_HANDLE session = client_open(READ_ONLY);
    CK_OBJECT_HANDLE made[2] = { CK_INVALID_HANDLE, CK_INVALID_HANDLE }, copy = CK_INVALID_HANDLE;
    struct attrs attrs = NO_ATTRS;
    CK_RV rv;

    if (draw_below(input, WAYS) == CREATE) {
        attrs = draw_object(input);
        rv = p11->C_CreateObject(session, attrs.items, attrs.count, &made[0]);
    } else {
        rv = draw_and_generate(input, session, made);
    }
    CHECK(rv != CKR_GENERAL_ERROR && rv != CKR_DEVICE_ERROR && rv != CKR_HOST_MEMORY);
    CK_OBJECT_HANDLE object = rv == CKR_OK ? made[0] : specimens[SPECIMEN_GUARDED];

    (void)client_set(session, object, draw_template(input, NO_ATTRS));
    struct attrs changes = draw_template(input, NO_ATTRS), questions = draw_questions(input);
    if (p11->C_CopyObject(session, object, changes.items, changes.count, &copy) == CKR_OK)
        object = copy;
    (void)p11->C_GetAttributeValue(session, object, questions.items, questions.count);
    search(session, draw_template(input, attrs));
    fuzz_token_use(session, object);
    if (made[1] != CK_INVALID_HANDLE)
        fuzz_token_use(session, made[1]);
    CHECK_OK(p11->C_CloseSession(session));
}
