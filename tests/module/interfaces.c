/* Finding the function tables, and starting and ending the library. */
#include "tests/support/reference.h"

#define STANDARD_NAME ((CK_UTF8CHAR *)"PKCS 11")

static CK_FUNCTION_LIST_3_0 *load(void)
{
    client_prepare_blank();
    return client_functions_3_0();
}

TEST(each_version_has_a_full_table)
{
    static const struct {
        CK_VERSION version;
        size_t functions;
    } tables[] = { { { 2, 40 }, 68 }, { { 3, 0 }, 92 }, { { 3, 2 }, 104 } };
    CK_FUNCTION_LIST_3_0 *functions = load();
    CHECK(p11->version.major == 2 && p11->version.minor == 40);

    for (size_t i = 0; i < TEST_COUNT(tables); i++) {
        CK_VERSION version = tables[i].version;
        CK_INTERFACE *interface = NULL;
        test_context("version %d.%d", version.major, version.minor);
        CHECK_OK(functions->C_GetInterface(STANDARD_NAME, &version, &interface, 0));
        CHECK_STR((const char *)interface->pInterfaceName, "PKCS 11");
        CHECK_MEM(interface->pFunctionList, &version, sizeof(version));
        void **entries = (void **)interface->pFunctionList + 1;
        for (size_t entry = 0; entry < tables[i].functions; entry++)
            CHECK_MSG(entries[entry], "entry %zu is empty", entry);
    }
}

TEST(interface_list_follows_the_size_convention)
{
    CK_FUNCTION_LIST_3_0 *functions = load();
    CK_ULONG count = 0, room = 1;
    CHECK_EQ(functions->C_GetInterfaceList(NULL, NULL), CKR_ARGUMENTS_BAD);
    CHECK_OK(functions->C_GetInterfaceList(NULL, &count));
    CHECK(count >= 3);
    CK_INTERFACE *list = test_alloc(count * sizeof(*list));
    CHECK_EQ(functions->C_GetInterfaceList(list, &room), CKR_BUFFER_TOO_SMALL);
    CHECK_EQ(room, count);
    CHECK_OK(functions->C_GetInterfaceList(list, &room));
    for (CK_ULONG i = 0; i < count; i++) {
        CK_INTERFACE *found = NULL;
        CHECK_OK(functions->C_GetInterface((CK_UTF8CHAR *)list[i].pInterfaceName, list[i].pFunctionList,
                                           &found, 0));
        CHECK(found->pFunctionList == list[i].pFunctionList);
    }
}

TEST(interface_requests_must_match)
{
    CK_C_GetInterface get = load()->C_GetInterface;
    CK_INTERFACE *interface = NULL;
    CHECK_OK(get(NULL, NULL, &interface, 0));
    CHECK_EQ(((CK_VERSION *)interface->pFunctionList)->major, 3);
    CHECK_EQ(get(STANDARD_NAME, NULL, NULL, 0), CKR_ARGUMENTS_BAD);
    CHECK_ONE_OF(get((CK_UTF8CHAR *)"Vendor NSS Module Interface", NULL, &interface, 0), CKR_ARGUMENTS_BAD,
                 CKR_FUNCTION_FAILED);
    CHECK_ONE_OF(get(STANDARD_NAME, &(CK_VERSION){ 9, 9 }, &interface, 0), CKR_ARGUMENTS_BAD,
                 CKR_FUNCTION_FAILED);
    /* A child starts clean, so the promise that it keeps its sessions cannot be made. */
    CHECK_ONE_OF(get(STANDARD_NAME, NULL, &interface, CKF_INTERFACE_FORK_SAFE), CKR_ARGUMENTS_BAD,
                 CKR_FUNCTION_FAILED);
    CHECK_EQ(p11->C_GetFunctionList(NULL), CKR_ARGUMENTS_BAD);
}

TEST(library_info_is_padded_and_names_the_tables_version)
{
    CK_FUNCTION_LIST_3_0 *functions = load();
    CK_INFO info;
    client_initialize();
    CHECK_OK(p11->C_GetInfo(&info));
    CHECK(info.cryptokiVersion.major == 2 && info.cryptokiVersion.minor == 40);
    CHECK_EQ(info.flags, 0);
    CHECK(!memchr(info.manufacturerID, 0, sizeof(info.manufacturerID)));
    CHECK(!memchr(info.libraryDescription, 0, sizeof(info.libraryDescription)));
    CHECK_OK(functions->C_GetInfo(&info));
    CHECK_EQ(info.cryptokiVersion.major, 3);
}

static void check_not_initialized(void)
{
    CK_ULONG number = 0;
    CHECK_EQ(p11->C_GetInfo(&(CK_INFO){ 0 }), CKR_CRYPTOKI_NOT_INITIALIZED);
    CHECK_EQ(p11->C_GetSlotList(CK_TRUE, NULL, &number), CKR_CRYPTOKI_NOT_INITIALIZED);
    CHECK_EQ(p11->C_GetMechanismList(0, NULL, &number), CKR_CRYPTOKI_NOT_INITIALIZED);
    CHECK_EQ(p11->C_OpenSession(0, READ_ONLY, NULL, NULL, &number), CKR_CRYPTOKI_NOT_INITIALIZED);
    CHECK_EQ(p11->C_SignInit(1, MECH(CKM_RSA_PKCS), 1), CKR_CRYPTOKI_NOT_INITIALIZED);
    CHECK_EQ(p11->C_Finalize(NULL), CKR_CRYPTOKI_NOT_INITIALIZED);
}

TEST(calls_need_one_initialisation)
{
    client_prepare_blank();
    for (int round = 0; round < 3; round++) {
        check_not_initialized();
        CHECK_OK(p11->C_Initialize(NULL));
        CHECK_EQ(p11->C_Initialize(NULL), CKR_CRYPTOKI_ALREADY_INITIALIZED);
        CHECK_EQ(p11->C_Finalize(&round), CKR_ARGUMENTS_BAD);
        CHECK_OK(p11->C_Finalize(NULL));
    }
}

static CK_RV mutex_create(void **mutex)
{
    (void)mutex;
    FAIL("the module was allowed its own locks");
}

static CK_RV mutex_use(void *mutex)
{
    return mutex_create(&mutex);
}

TEST(bad_initialisation_arguments_start_nothing)
{
    client_prepare_blank();
    CHECK_EQ(p11->C_Initialize(&(CK_C_INITIALIZE_ARGS){ .pReserved = &p11 }), CKR_ARGUMENTS_BAD);
    CHECK_EQ(p11->C_Initialize(&(CK_C_INITIALIZE_ARGS){ .CreateMutex = mutex_create }), CKR_ARGUMENTS_BAD);
    check_not_initialized();
}

TEST(signs_with_the_arguments_that_nss_passes)
{
    CK_C_INITIALIZE_ARGS arguments = {
        mutex_create, mutex_use, mutex_use, mutex_use, CKF_OS_LOCKING_OK | CKF_LIBRARY_CANT_CREATE_OS_THREADS,
        NULL
    };
    client_prepare();
    CHECK_OK(p11->C_Initialize(&arguments));
    CK_SESSION_HANDLE session = client_login(client_open(READ_ONLY));
    const struct ref_key *key = ref_usual_key();
    ref_check_signs(session, ref_import(session, key).private_key, key);
}

TEST(legacy_functions_give_their_fixed_answers)
{
    CK_SESSION_HANDLE session = client_start_public();
    CHECK_EQ(p11->C_GetFunctionStatus(session), CKR_FUNCTION_NOT_PARALLEL);
    CHECK_EQ(p11->C_CancelFunction(session), CKR_FUNCTION_NOT_PARALLEL);
    CHECK_ONE_OF(p11->C_WaitForSlotEvent(CKF_DONT_BLOCK, &(CK_SLOT_ID){ 0 }, NULL), CKR_NO_EVENT,
                 CKR_FUNCTION_NOT_SUPPORTED);
}
