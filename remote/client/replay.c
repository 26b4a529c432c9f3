#include "remote/client/replay.h"

#include <search.h>

void replay_drop(struct saved_call *saved)
{
    saved->operation = 0;
    wire_frame_reset(&saved->request);
}

void replay_save(struct saved_call *saved, const struct wire_call *call, CK_FLAGS operation,
                 uint32_t generation)
{
    replay_drop(saved);
    wire_put_request(&saved->request, call);
    saved->operation = operation;
    saved->generation = generation;
}

bool replay_load(const struct saved_call *saved, struct arena *arena, struct wire_call *call)
{
    struct reader request = { .data = saved->request.data, .size = saved->request.size };
    return !saved->request.failed && wire_get_request(request, arena, call) == WIRE_VALID;
}

/* ---- Operations */

static void drop_inits(struct saved_inits *inits, CK_FLAGS operations)
{
    if (!(inits->operations & operations))
        return;
    inits->operations &= ~operations;
    for (struct saved_call *saved = inits->items; saved < inits->items + REPLAY_INITS; saved++)
        if (saved->operation & operations)
            replay_drop(saved);
}

/* Each message starts afresh, so their Init holds until its Final. */
static bool leaves_init_untouched(struct wire_call *step, CK_RV rv)
{
    if (step->row->operation & (CKF_MESSAGE_SIGN | CKF_MESSAGE_VERIFY))
        return true;
    return !step->init.present && (step->row->traits & WIRE_ENDS) &&
           (rv == CKR_PENDING || wire_call_goes_on(step, rv));
}

void replay_note(struct saved_inits *inits, struct wire_call *call, CK_RV rv, uint32_t generation)
{
    CK_FLAGS operation = call->row->operation;
    bool is_step = call->row->traits & WIRE_ADVANCES;
    if (call->id == WIRE_C_SessionCancel)
        drop_inits(inits, call->values[1].number);
    if (call->id == WIRE_C_SetOperationState && (rv == CKR_OK || rv == CKR_DEVICE_ERROR))
        drop_inits(inits, ~(CK_FLAGS)0);
    if (!operation || (is_step ? leaves_init_untouched(call, rv) : rv == CKR_OPERATION_ACTIVE))
        return;
    drop_inits(inits, operation);
    if (is_step || rv != CKR_OK || call->count == 1 || !call->values[1].data)
        return;
    struct saved_call *saved = inits->items;
    while (saved->operation && saved < inits->items + REPLAY_INITS - 1)
        saved++;
    replay_save(saved, call, operation, generation);
    inits->operations |= operation;
}

struct saved_call *replay_find_due(struct saved_inits *inits, const struct wire_call *call,
                                   uint32_t generation)
{
    CK_FLAGS needed = 0;
    if (call->id == WIRE_C_Login || call->id == WIRE_C_LoginUser)
        needed = call->values[1].number == CKU_CONTEXT_SPECIFIC ? ~(CK_FLAGS)0 : 0;
    else if (call->id == WIRE_C_GetOperationState)
        needed = ~(CK_FLAGS)0;
    else if (!call->init.present && ((call->row->traits & WIRE_ADVANCES) || call->count == 1))
        needed = call->row->operation;
    needed &= inits->operations;
    for (struct saved_call *saved = inits->items; needed && saved < inits->items + REPLAY_INITS; saved++)
        if ((saved->operation & needed) && saved->generation != generation)
            return saved;
    return NULL;
}

/* ---- Searches. A handle is its own key in the tree. */

static int compare_handles(const void *first, const void *second)
{
    return ((uintptr_t)first > (uintptr_t)second) - ((uintptr_t)first < (uintptr_t)second);
}

static void keep(void *handle)
{
    (void)handle;
}

bool replay_filter_found(struct saved_search *search, CK_OBJECT_HANDLE *found, CK_ULONG *count)
{
    CK_ULONG kept = 0;
    for (CK_ULONG i = 0; i < *count; i++) {
        const void *key = (const void *)(uintptr_t)found[i]; /* NOLINT(performance-no-int-to-ptr) */
        if (tfind(key, &search->returned, compare_handles))
            continue;
        if (!tsearch(key, &search->returned, compare_handles))
            return false;
        found[kept++] = found[i];
    }
    *count = kept;
    return true;
}

void replay_end_search(struct saved_search *search)
{
    replay_drop(&search->init);
    tdestroy(search->returned, keep);
    search->returned = NULL;
}

void replay_clear(struct saved_inits *inits, struct saved_search *search)
{
    for (size_t i = 0; i < REPLAY_INITS; i++)
        buffer_clear(&inits->items[i].request);
    replay_end_search(search);
    buffer_clear(&search->init.request);
    pthread_mutex_destroy(&search->lock);
}
