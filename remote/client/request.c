#include "remote/client/request.h"

#include "common/log.h"

static CK_RV check_sizes(const struct wire_call *call)
{
    for (const struct wire_value *value = call->values; value < call->values + call->count; value++)
        if ((value->kind == &wire_kind_BYTES || value->kind == &wire_kind_FILL) && value->data &&
            value->number > WIRE_MAX_DATA)
            return fail(CKR_DATA_LEN_RANGE, "%s: the daemon takes at most %d bytes at once, not %lu",
                        call->row->name, WIRE_MAX_DATA, value->number);
    return CKR_OK;
}

static CK_RV no_memory(struct request *request)
{
    request_abandon(request);
    wire_frame_reset(&request->exchange.frame);
    return fail(CKR_DEVICE_MEMORY, "%s: the arguments do not fit in memory, or in %d bytes",
                request->call->row->name, WIRE_MAX_FRAME);
}

CK_RV request_begin(struct request *request, struct connection *connection, enum urgency urgency)
{
    struct buffer *frame = &request->exchange.frame;
    request->delivery = DELIVERY_ANSWERED;
    request->refused = true;
    CK_RV rv = check_sizes(request->call);
    if (rv != CKR_OK)
        return rv;
    wire_frame_begin(frame);
    buffer_put_u32(frame, 0);
    wire_put_request(frame, request->call);
    if (request->call->translator && request->call->translator->interrupted) {
        wire_frame_reset(frame);
        request->delivery = DELIVERY_NOT_RUN;
        return CKR_DEVICE_ERROR;
    }
    if (!wire_frame_end(frame) || !connection_send(connection, &request->exchange, urgency))
        return no_memory(request);
    request->refused = false;
    return CKR_PENDING;
}

CK_RV request_finish(struct request *request)
{
    struct exchange *exchange = &request->exchange;
    struct wire_reply reply;
    bool valid = false;
    if (!exchange->settled)
        connection_wait(exchange);
    if (exchange->reply.size > 0) {
        struct reader body = wire_frame_body(&exchange->reply);
        reader_get_u32(&body);
        valid = wire_get_reply(body, request->call, &reply);
        connection_judge(exchange, valid, reply.spins);
    }
    request->delivery = connection_end(exchange);
    if (request->delivery != DELIVERY_ANSWERED)
        return CKR_DEVICE_ERROR;
    /* It counts as an answer, since it may have changed the sizes and inputs that another try would use. */
    if (!valid)
        return fail(CKR_DEVICE_ERROR, "%s: the daemon's reply is malformed", request->call->row->name);
    request->refused = !reply.ran;
    if (reply.rv != CKR_OK && reply.reason[0] != '\0')
        log_error("%s", reply.reason);
    return reply.rv;
}

void request_abandon(struct request *request)
{
    if (request->exchange.connection)
        connection_end(&request->exchange);
}

void request_clear(struct request *request)
{
    request_abandon(request);
    buffer_clear(&request->exchange.frame);
    buffer_clear(&request->exchange.reply);
}
