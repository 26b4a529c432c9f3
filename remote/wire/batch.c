#include "remote/wire/batch.h"

#include "crypto/lattice/ml_dsa.h"
#include "remote/wire/kinds.h"

enum { USUAL_REQUEST_SIZE = 64 }; /* with a digest for input */

enum { LONGEST_SIGNATURE = 1 << 16 }; /* above that of any mechanism */

enum mechanism_tag { MECHANISM_NONE, MECHANISM_SAME, MECHANISM_NEW };

/* The functions, by their numbers on the wire. */
static const enum function functions[] = { FUNCTION_SIGN, FUNCTION_VERIFY, FUNCTION_ENCRYPT,
                                           FUNCTION_DECRYPT };
enum { FUNCTION_COUNT = sizeof functions / sizeof functions[0] };

static void put_request(struct buffer *out, const struct wire_batch *batch, size_t index,
                        const CK_MECHANISM **last, struct wire_translator *translator)
{
    const struct gpuhsm_request *request = batch_request_at(&batch->requests, index);
    if (!request->mechanism || batch_has_unknown_members(request, batch->requests.item_size)) {
        buffer_put_u8(out, MECHANISM_NONE);
    } else if (request->mechanism == *last) {
        buffer_put_u8(out, MECHANISM_SAME);
    } else {
        buffer_put_u8(out, MECHANISM_NEW);
        wire_put_mechanism(out, *last = request->mechanism, translator);
    }
    buffer_put_u64(out, wire_translate(translator, request->key));
    wire_put_bytes(out, request->input, request->input_size, WIRE_MAX_DATA);
    if (batch->function == FUNCTION_VERIFY) {
        wire_put_bytes(out, request->signature, request->signature_size, LONGEST_SIGNATURE);
    } else {
        buffer_put_u8(out, request->output != NULL);
        wire_put_number(out, request->output_size);
    }
}

static size_t output_growth(const CK_MECHANISM *given)
{
    bool is_ml_dsa = given && given->mechanism >= CKM_ML_DSA && given->mechanism <= CKM_HASH_ML_DSA_SHAKE256;
    return is_ml_dsa ? ML_DSA_MAX_SIGNATURE : WIRE_OUTPUT_GROWTH;
}

static void get_request(struct wire_decoder *in, enum function function, struct gpuhsm_request *request,
                        const CK_MECHANISM **last)
{
    uint8_t tag = reader_get_u8(&in->reader);
    in->reader.failed |= tag > MECHANISM_NEW;
    if (tag == MECHANISM_NEW)
        *last = wire_get_mechanism(in);
    request->mechanism = tag == MECHANISM_NONE ? NULL : *last;
    request->key = wire_get_number(&in->reader);
    request->input = wire_get_bytes(&in->reader, &request->input_size);
    if (function == FUNCTION_VERIFY) {
        request->signature = wire_get_bytes(&in->reader, &request->signature_size);
        return;
    }
    bool has_output = wire_get_flag(&in->reader);
    size_t enough = (request->input ? request->input_size : 0) + output_growth(request->mechanism);
    request->output_size = wire_at_most(wire_get_number(&in->reader), enough);
    if (has_output)
        request->output = wire_alloc(in, 1, request->output_size);
}

/* A request that would overfill a part begins the next, where even the longest input fits. */
static bool fits_in_part(const struct wire_batch *batch, size_t used)
{
    return batch->taken == 0 ||
           (used < WIRE_PART_BYTES &&
            batch_request_at(&batch->requests, batch->taken)->input_size <= WIRE_PART_BYTES - used);
}

/* The count is known only at the end, and so is filled in then. */
static void put_part(struct buffer *out, const struct wire_value *value)
{
    struct wire_batch *batch = value->data;
    const CK_MECHANISM *last = NULL;
    uint8_t number = 0;
    while (number + 1 < FUNCTION_COUNT && functions[number] != batch->function)
        number++;
    buffer_put_u8(out, number);
    size_t start = out->size;
    buffer_put_u32(out, 0);
    size_t most = wire_at_most(batch->requests.count, WIRE_PART_REQUESTS);
    buffer_reserve(out, most * USUAL_REQUEST_SIZE);
    for (batch->taken = 0; batch->taken < most && fits_in_part(batch, out->size - start) && !out->failed;)
        put_request(out, batch, batch->taken++, &last, value->translator);
    buffer_set_u32(out, start, (uint32_t)batch->taken);
    batch->more = batch->taken < batch->requests.count;
    buffer_put_u8(out, batch->more);
    buffer_put_u8(out, batch->continues);
}

static void get_part(struct wire_decoder *in, struct wire_value *value)
{
    const CK_MECHANISM *last = NULL;
    uint8_t number = reader_get_u8(&in->reader);
    size_t count = reader_get_u32(&in->reader);
    in->reader.failed |= number >= FUNCTION_COUNT || count > WIRE_PART_REQUESTS || count > in->reader.size;
    struct wire_batch *batch = wire_alloc(in, 1, sizeof *batch);
    struct gpuhsm_request *requests = wire_alloc(in, count, sizeof *requests);
    if (!requests)
        return;
    for (size_t i = 0; i < count && !in->reader.failed; i++)
        get_request(in, functions[number], &requests[i], &last);
    *batch = (struct wire_batch){ .function = functions[number],
                                  .requests = { requests, count, sizeof *requests },
                                  .taken = count };
    batch->more = wire_get_flag(&in->reader);
    batch->continues = wire_get_flag(&in->reader);
    value->data = batch;
}

static bool has_run(CK_RV rv)
{
    return rv == CKR_OK || rv == GPUHSM_REQUEST_FAILED;
}

static bool tells_size(const struct wire_batch *batch, const struct gpuhsm_request *request)
{
    return batch->function != FUNCTION_VERIFY &&
           (request->status == CKR_OK || request->status == CKR_BUFFER_TOO_SMALL);
}

static void put_outcomes(struct buffer *out, const struct wire_value *value, CK_RV rv)
{
    const struct wire_batch *batch = value->data;
    const struct gpuhsm_request *requests = batch->requests.first;
    if (!has_run(rv))
        return;
    size_t size = 0;
    for (size_t i = 0; i < batch->taken; i++)
        size += 2 * sizeof(uint64_t) +
                (requests[i].output && requests[i].status == CKR_OK ? requests[i].output_size : 0);
    buffer_reserve(out, size);
    for (const struct gpuhsm_request *request = requests; request < requests + batch->taken; request++) {
        wire_put_number(out, request->status);
        if (tells_size(batch, request))
            wire_put_number(out, request->output_size);
        if (request->status == CKR_OK && request->output)
            buffer_put(out, request->output, request->output_size);
    }
}

/* What was too long to travel has reached the token as a null pointer. */
static CK_RV status_of(const struct wire_batch *batch, const struct gpuhsm_request *request, CK_RV rv)
{
    if (rv != CKR_ARGUMENTS_BAD || !request->mechanism)
        return rv;
    if (request->input && request->input_size > WIRE_MAX_DATA)
        return CKR_DATA_LEN_RANGE;
    bool too_long = batch->function == FUNCTION_VERIFY && request->signature &&
                    request->signature_size > LONGEST_SIGNATURE;
    return too_long ? CKR_SIGNATURE_LEN_RANGE : rv;
}

static void get_outcomes(struct reader *in, const struct wire_value *value, CK_RV rv)
{
    const struct wire_batch *batch = value->data;
    for (size_t i = 0; has_run(rv) && i < batch->taken && !in->failed; i++) {
        struct gpuhsm_request *request = batch_request_at(&batch->requests, i);
        request->status = status_of(batch, request, wire_get_number(in));
        if (!tells_size(batch, request))
            continue;
        CK_ULONG size = wire_get_number(in);
        if (request->status == CKR_OK && request->output)
            wire_get_into(in, request->output, size, request->output_size);
        if (!in->failed)
            request->output_size = size;
    }
}

const struct wire_kind wire_kind_BATCH = { "d", put_part, get_part, put_outcomes, get_outcomes, NULL };
