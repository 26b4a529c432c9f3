#include "token/operation/detached.h"

#include "common/handles.h"
#include "common/log.h"
#include "common/secret.h"
#include "token/mechanism/rsa.h"
#include "token/object/object.h"
#include "token/session.h"

const struct key_family *detached_find_ready(struct application *application, CK_SESSION_HANDLE session,
                                             CK_OBJECT_HANDLE key)
{
    const struct key_family *family = NULL;
    struct object *object = NULL;
    struct session *pinned = session_pin(application, session);
    if (!pinned)
        return NULL;
    if (pthread_mutex_trylock(&pinned->lock) == 0) {
        const struct operation *model = pinned->operations[PLACE_SIGN_MODEL];
        if (!key && model)
            key = model->grant.object;
        pthread_mutex_unlock(&pinned->lock);
        object = handles_pin(application->objects, key);
    }
    if (object) {
        if (object->key && object->checked >= store_generation(object->slot->store))
            family = object->kind->family;
        object_unpin(object);
    }
    session_unpin(pinned);
    return family;
}

bool detached_can_take(const struct detached_step *step, const struct scheme_call *call)
{
    enum function function = call->operation->function;
    return (function == FUNCTION_SIGN || function == FUNCTION_DECRYPT) &&
           (step->takes_any_room ? call->operation->mechanism->scheme->padding != NULL
                                 : async_can_take(call));
}

CK_RV detached_begin(struct detached_step *step, struct session *session, const struct scheme_call *call)
{
    const struct rsa_material *rsa = call->material;
    const struct grant *grant = &call->operation->grant;
    size_t size = rsa_key_size(rsa->key);
    uint8_t *block = buffer_extend(&step->blocks, 2 * size);
    CK_RV rv = block ? rsa_fill_block(call, block) : fail(CKR_HOST_MEMORY, "no memory for a pending step");
    step->slot = session->slot;
    step->revocations = UINT64_MAX;
    if (rv == CKR_OK && !(step->key = handles_pin(step->slot->application->keys, grant->key)))
        rv = grant_lost_key(session->slot, grant);
    if (rv != CKR_OK) {
        buffer_rewind(&step->blocks);
        return rv;
    }
    /* Only decrypting looks at the input again, and its input is the block. */
    step->operation = *call->operation;
    step->call = (struct scheme_call){
        .operation = &step->operation, .material = rsa, .input = { block, size }, .output = call->output
    };
    return CKR_PENDING;
}

static uint8_t *result_of(const struct detached_step *step)
{
    return step->blocks.data + step->call.input.size;
}

/* A step may have waited for seconds behind its client's others. */
static CK_RV check_grant(struct detached_step *step)
{
    return grant_check_known(step->slot, &step->operation.grant, &step->revocations);
}

CK_RV detached_submit(struct detached_step *step, queue_callback *done)
{
    const struct rsa_material *rsa = step->call.material;
    CK_RV rv = check_grant(step);
    if (rv != CKR_OK)
        return rv;
    queue_submit(&step->job, rsa->queued_private, step->blocks.data, result_of(step), done);
    return CKR_PENDING;
}

CK_RV detached_finish(struct detached_step *step, CK_RV rv)
{
    if (rv == CKR_OK && (rv = check_grant(step)) == CKR_OK)
        rv = rsa_finish_block(&step->call, result_of(step));
    usage_note_result(step->key, &step->operation.usage, rv);
    handles_unpin(step->slot->application->keys, step->operation.grant.key);
    buffer_rewind(&step->blocks);
    secret_wipe(&step->operation, sizeof step->operation);
    return rv;
}

void detached_clear(struct detached_step *step)
{
    buffer_clear(&step->blocks);
}
