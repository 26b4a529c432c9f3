#include "token/operation/grant.h"

#include "common/handles.h"
#include "common/log.h"
#include "token/object/object.h"

struct lapse {
    CK_RV rv;
    const char *reason;
};

static const struct lapse logged_out = { CKR_USER_NOT_LOGGED_IN, "its login has ended" };
static const struct lapse destroyed = { CKR_KEY_HANDLE_INVALID, "its key has been destroyed" };
static const struct lapse forbidden = { CKR_KEY_FUNCTION_NOT_PERMITTED, "its key has lost this use" };
static const struct lapse pin_demanded = { CKR_USER_NOT_LOGGED_IN,
                                           "its key has been given CKA_ALWAYS_AUTHENTICATE" };

static CK_RV refuse(const struct lapse *lapse)
{
    return fail(lapse->rv, "the operation cannot go on: %s", lapse->reason);
}

static bool outlived_login(struct slot *slot, const struct grant *grant)
{
    return grant->needs_login && grant->login != slot->login;
}

/* From what this process knows already. NULL if the grant holds. */
static const struct lapse *find_lapse(struct slot *slot, const struct grant *grant)
{
    CK_FLAGS policy = 0;
    bool present = object_get_policy(slot, grant->object, &policy);
    if (outlived_login(slot, grant))
        return &logged_out;
    if (!present)
        return &destroyed;
    if (!(policy & grant->use))
        return &forbidden;
    if ((policy & POLICY_ALWAYS_AUTHENTICATE) && !grant->pin_for_each_use)
        return &pin_demanded;
    return grant->lapse;
}

void grant_start(struct slot *slot, struct grant *grant, uint64_t generation)
{
    *grant = (struct grant){ .login = slot->login, .checked = generation + slot->application->revocations };
}

static void count_in(struct handles *objects, CK_OBJECT_HANDLE handle, int change)
{
    struct object *object = handles_pin(objects, handle);
    if (!object)
        return;
    object->kept_grants += change;
    handles_unpin(objects, handle);
}

void grant_keep(struct slot *slot, struct grant *grant)
{
    if (!grant->is_expanded)
        return;
    grant->counted_in = slot->application->objects;
    count_in(grant->counted_in, grant->object, 1);
    /* Whoever revokes the key reads the count afterwards, so one of the two sees the other. */
    if (find_lapse(slot, grant))
        slot->application->wipes_due++;
}

void grant_drop(struct grant *grant)
{
    if (grant->counted_in)
        count_in(grant->counted_in, grant->object, -1);
    grant->counted_in = NULL;
}

CK_RV grant_check_at(struct slot *slot, struct grant *grant, uint64_t generation)
{
    /* Both counts only grow, so their sum tells whether either has. */
    uint64_t now = generation + slot->application->revocations;
    bool ended = grant->lapse || outlived_login(slot, grant);
    if (!ended && grant->checked >= now)
        return CKR_OK;
    CK_RV rv = ended ? CKR_OK : object_refresh_key(slot, grant->object);
    const struct lapse *lapse = find_lapse(slot, grant);
    if (lapse)
        return refuse(lapse);
    if (rv == CKR_OK)
        grant->checked = now;
    return rv;
}

CK_RV grant_check(struct slot *slot, struct grant *grant)
{
    return grant->object ? grant_check_at(slot, grant, store_generation(slot->store)) : CKR_OK;
}

CK_RV grant_check_known(struct slot *slot, const struct grant *grant, uint64_t *seen)
{
    uint64_t now = slot->application->revocations;
    const struct lapse *lapse = now != *seen || outlived_login(slot, grant) ? find_lapse(slot, grant) : NULL;
    if (!lapse)
        *seen = now;
    return lapse ? refuse(lapse) : CKR_OK;
}

CK_RV grant_lost_key(struct slot *slot, const struct grant *grant)
{
    return refuse(outlived_login(slot, grant) ? &logged_out : &destroyed);
}

bool grant_end_if_lapsed(struct slot *slot, struct grant *grant)
{
    if (grant->object)
        grant->lapse = find_lapse(slot, grant);
    return grant->lapse != NULL;
}
