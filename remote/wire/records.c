/* Structures that a call fills in. */
#include "remote/wire/layout.h"

#include "include/gpuhsm.h"
#include "remote/wire/message.h"

static void put_place(struct buffer *out, const struct wire_value *value)
{
    buffer_put_u8(out, value->data != NULL);
}

static void get_place(struct wire_decoder *in, struct wire_value *value)
{
    if (wire_get_flag(&in->reader))
        value->data = wire_alloc(in, 1, value->kind->layout->size);
}

static void put_record(struct buffer *out, const struct wire_value *value, CK_RV rv)
{
    if (rv == CKR_OK && value->data)
        wire_put_structure(out, value->kind->layout, value->data);
}

static void get_record(struct reader *in, const struct wire_value *value, CK_RV rv)
{
    if (rv == CKR_OK && value->data)
        wire_get_structure(in, value->kind->layout, value->data);
}

#define RECORD(kind, ...)                                                                                    \
    WIRE_LAYOUT(layout_##kind, TYPE, __VA_ARGS__);                                                           \
    const struct wire_kind wire_kind_##kind = { "d",        put_place,  get_place,                           \
                                                put_record, get_record, &layout_##kind }
#define NUMBER(name) WIRE_MEMBER(NUMBER, TYPE, name)
#define COUNTERS(name) WIRE_MEMBER(COUNTERS, TYPE, name)
#define BYTES(name) WIRE_MEMBER(BYTES, TYPE, name)
#define TEXT(name) WIRE_MEMBER(TEXT, TYPE, name)

#define TYPE CK_SLOT_INFO
RECORD(SLOT_INFO, BYTES(slotDescription), BYTES(manufacturerID), NUMBER(flags), BYTES(hardwareVersion),
       BYTES(firmwareVersion));
#undef TYPE

#define TYPE CK_TOKEN_INFO
RECORD(TOKEN_INFO, BYTES(label), BYTES(manufacturerID), BYTES(model), BYTES(serialNumber), NUMBER(flags),
       NUMBER(ulMaxSessionCount), NUMBER(ulSessionCount), NUMBER(ulMaxRwSessionCount),
       NUMBER(ulRwSessionCount), NUMBER(ulMaxPinLen), NUMBER(ulMinPinLen), NUMBER(ulTotalPublicMemory),
       NUMBER(ulFreePublicMemory), NUMBER(ulTotalPrivateMemory), NUMBER(ulFreePrivateMemory),
       BYTES(hardwareVersion), BYTES(firmwareVersion), BYTES(utcTime));
#undef TYPE

#define TYPE CK_MECHANISM_INFO
RECORD(MECHANISM_INFO, NUMBER(ulMinKeySize), NUMBER(ulMaxKeySize), NUMBER(flags));
#undef TYPE

#define TYPE CK_SESSION_INFO
RECORD(SESSION_INFO, NUMBER(slotID), NUMBER(state), NUMBER(flags), NUMBER(ulDeviceError));
#undef TYPE

#define TYPE struct wire_approval
RECORD(APPROVAL, COUNTERS(login), COUNTERS(needs_pin), COUNTERS(room));
#undef TYPE

#define TYPE struct gpuhsm_backup
RECORD(BACKUP, BYTES(label), BYTES(serial), COUNTERS(time), COUNTERS(objects));
#undef TYPE

#define TYPE struct gpuhsm_losses
RECORD(LOSSES, COUNTERS(keys), COUNTERS(drop_keys), COUNTERS(others), COUNTERS(damaged),
       COUNTERS(so_pin_differs), COUNTERS(user_pin_differs));
#undef TYPE

#define TYPE struct gpuhsm_check
RECORD(CHECK, COUNTERS(faults), COUNTERS(objects), COUNTERS(unopened), TEXT(saved));
#undef TYPE

#define TYPE struct gpuhsm_status
RECORD(STATUS, COUNTERS(cpu_operations), COUNTERS(gpu_operations), COUNTERS(gpu_batches),
       COUNTERS(gpu_faults), TEXT(engine), TEXT(device), TEXT(problem), TEXT(store),
       COUNTERS(wide_operations), COUNTERS(cpu_public_operations), COUNTERS(gpu_public_operations),
       COUNTERS(gpu_batch_sizes), COUNTERS(gpus_running), COUNTERS(gpus_failed), COUNTERS(keys_exposed),
       COUNTERS(latency_operations));
#undef TYPE

#define TYPE struct gpuhsm_daemon_status
RECORD(DAEMON_STATUS, COUNTERS(microseconds), COUNTERS(clients), COUNTERS(connections), COUNTERS(calls),
       COUNTERS(refused_connections), COUNTERS(dropped_connections), COUNTERS(wrong_pins),
       COUNTERS(lost_audit_records), COUNTERS(batches), COUNTERS(batch_requests), COUNTERS(latency_sum),
       COUNTERS(latency), COUNTERS(failed_batch_requests), COUNTERS(locked_user_pins),
       COUNTERS(locked_so_pins), COUNTERS(locked_out_peers), COUNTERS(reload_failed), COUNTERS(error_codes),
       COUNTERS(errors), COUNTERS(operations), BYTES(operation_algorithms), BYTES(operation_functions));
#undef TYPE
