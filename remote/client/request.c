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

static CK_RV write_request(struct buffer *frame, const struct request *request)
{
    wire_frame_begin(frame);
    if (request->before)
        wire_put_call(frame, request->before);
    wire_put_call(frame, request->call);
    if (request->after)
        buffer_put(frame, request->after->data, request->after->size);
    if (!wire_frame_end(frame))
        return fail(CKR_DEVICE_MEMORY, "%s: the arguments do not fit in memory, or in %d bytes",
                    request->call->row->name, WIRE_MAX_FRAME);
    return CKR_OK;
}

/* False if the reply is malformed. */
static bool read_reply(struct connection *connection, struct request *request, CK_RV *rv)
{
    struct reader reply = wire_frame_body(&connection->reply);
    char reason[WIRE_REASON_SIZE];
    bool ran = false;
    *rv = request->before ? wire_get_answer(&reply, NULL, &ran) : CKR_OK;
    request->before_done = request->before && *rv == CKR_OK;
    if (*rv == CKR_OK)
        *rv = wire_get_answer(&reply, request->call, &ran);
    request->refused = !ran;
    if (*rv == CKR_OK && request->after)
        request->after_done = wire_get_answer(&reply, NULL, &ran) == CKR_OK;
    wire_get_reason(&reply, reason);
    connection->spins = wire_get_flag(&reply);
    if (*rv != CKR_OK && reason[0] != '\0')
        log_error("%s", reason);
    return reader_done(&reply);
}

static enum exchange try_once(struct pool *pool, struct request *request, CK_RV *rv)
{
    struct connection *connection = NULL;
    enum exchange outcome = EXCHANGE_DONE;
    if ((*rv = pool_take(pool, &connection)) != CKR_OK)
        return outcome;
    *rv = write_request(&connection->request, request);
    request->refused = *rv != CKR_OK;
    if (*rv == CKR_OK && (outcome = connection_exchange(connection)) == EXCHANGE_DONE &&
        !read_reply(connection, request, rv))
        outcome = EXCHANGE_LOST;
    pool_return(pool, connection, outcome != EXCHANGE_DONE);
    return outcome;
}

CK_RV request_send(struct pool *pool, struct request *request)
{
    CK_RV rv = check_sizes(request->call);
    if ((request->refused = rv != CKR_OK))
        return rv;
    enum exchange outcome = try_once(pool, request, &rv);
    if (outcome == EXCHANGE_UNSENT) /* the daemon left while the connection was idle, and may be back */
        outcome = try_once(pool, request, &rv);
    if (outcome == EXCHANGE_DONE)
        return rv;
    request->refused = request->after_done = false;
    return fail(CKR_DEVICE_ERROR, "%s: the daemon has gone or stopped answering, and all sessions with it",
                request->call->row->name);
}
