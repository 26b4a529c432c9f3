/* Objects that no call makes, but that a restored backup can bring. */
#include "tests/unit/store/support.h"

static void finalize(void *unused)
{
    C_Finalize(unused);
}

/* Stores a data object with this attribute, and asks the module for its size. */
static CK_RV read_back(const struct attr *attr)
{
    const struct fixture *fixture = fixture_token();
    struct attrs attrs = { 0 };
    OK(attrs_set_ulong(&attrs, CKA_CLASS, CKO_DATA));
    OK(attrs_set_bool(&attrs, CKA_PRIVATE, false));
    OK(attrs_set(&attrs, attr));
    OK(store_object_create(&fixture->nobody, 0, &(const struct attrs *){ &attrs }, 1, &(uint64_t){ 0 }));
    attrs_clear(&attrs);

    CK_SESSION_HANDLE session = CK_INVALID_HANDLE;
    CK_OBJECT_HANDLE object = CK_INVALID_HANDLE;
    test_setenv("GPUHSM_STORE", fixture->directory);
    OK(C_Initialize(NULL));
    test_defer(finalize, NULL);
    OK(C_OpenSession(0, CKF_SERIAL_SESSION, NULL, NULL, &session));
    OK(C_FindObjectsInit(session, NULL, 0));
    OK(C_FindObjects(session, &object, 1, &(CK_ULONG){ 0 }));
    return C_GetAttributeValue(session, object, &(CK_ATTRIBUTE){ attr->type, NULL, 0 }, 1);
}

static uint8_t zeros[sizeof(CK_ATTRIBUTE)];

TEST(bytes_are_read_as_bytes)
{
    OK(read_back(&(struct attr){ .type = CKA_VALUE, .value = zeros, .size = sizeof zeros }));
}

TEST(bytes_do_not_pass_for_a_template)
{
    struct attr attr = { .type = CKA_WRAP_TEMPLATE, .value = zeros, .size = sizeof zeros };
    CHECK_EQ(read_back(&attr), CKR_DEVICE_ERROR);
}

TEST(a_template_does_not_pass_for_bytes)
{
    struct attr attr = { .type = CKA_VALUE, .kind = ATTR_TEMPLATE, .nested = &(struct attrs){ 0 } };
    CHECK_EQ(read_back(&attr), CKR_DEVICE_ERROR);
}
