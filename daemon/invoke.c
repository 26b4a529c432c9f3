/* The compiler checks each row of the table of calls against its function's prototype here. */
#include "daemon/invoke.h"

#define PASS(kind, index) PASS_##kind(call->values[index])

#define PASS_NUMBER(value) (value).number
#define PASS_BOOLEAN(value) (CK_BBOOL)(value).number
#define PASS_CALLBACK(value) NULL, NULL
#define PASS_HANDLE(value) (value).length
#define PASS_DATA(value) (value).data
#define PASS_BYTES(value) (value).data, (value).number
#define PASS_OUTPUT(value) (value).data, (value).length
#define PASS_FOUND(value) (value).data, (value).number, (value).length

#define PASS_SESSION PASS_NUMBER
#define PASS_LIST PASS_OUTPUT
#define PASS_PIN PASS_BYTES
#define PASS_FILL PASS_BYTES
#define PASS_TEMPLATE PASS_BYTES
#define PASS_TEMPLATES PASS_BYTES
#define PASS_QUERY PASS_BYTES
#define PASS_LABEL PASS_DATA
#define PASS_NAME PASS_DATA
#define PASS_FILE PASS_DATA
#define PASS_MECHANISM PASS_DATA
#define PASS_BATCH PASS_DATA
#define PASS_SLOT_INFO PASS_DATA
#define PASS_TOKEN_INFO PASS_DATA
#define PASS_MECHANISM_INFO PASS_DATA
#define PASS_SESSION_INFO PASS_DATA
#define PASS_BACKUP PASS_DATA
#define PASS_CHECK PASS_DATA
#define PASS_STATUS PASS_DATA
#define PASS_DAEMON_STATUS PASS_DATA

#define STANDARD(id, name, traits, operation, ...)                                                           \
    case id:                                                                                                 \
        return name(WIRE_EACH(PASS, __VA_ARGS__));
#define ADAPTED(id, name, traits, operation, ...)                                                            \
    case id:                                                                                                 \
        return adapt_##name(context, WIRE_EACH(PASS, __VA_ARGS__));

CK_RV invoke(const struct adapter_context *context, const struct wire_call *call)
{
    switch (call->id) {
        WIRE_STANDARD_CALLS(STANDARD)
        WIRE_ADAPTED_CALLS(ADAPTED)
    default:
        return CKR_FUNCTION_NOT_SUPPORTED;
    }
}
