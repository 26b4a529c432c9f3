/* The check of one token's PINs, objects and ledger. */
#include "store/check/check.h"

#include "store/check/describe.h"
#include "store/check/finding.h"
#include "store/check/keyrings.h"
#include "store/check/salvage.h"
#include "store/check/saved_rows.h"
#include "store/records/envelope.h"
#include "store/records/ledger.h"
#include "store/records/lookup.h"
#include "store/records/record.h"
#include "store/records/token_key.h"
#include "store/removals.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct token_check {
    const struct store_access *access;
    struct store_check *check;
    struct ledger found;
    bool found_is_exact; /* no damaged object has made its sums doubtful */
    bool unreadable;     /* SQLite failed, so not even the count holds */
};

static CK_RV check_pins(const struct store_access *access, struct store_check *check)
{
    struct store_token token;
    struct pin_record pin;
    CK_RV rv = record_get_instance(access->store, &access->token, &token);

    if (rv == CKR_OK)
        rv = finding_of(access->store, record_get_pin(access->store, &token.id, STORE_SO, &pin),
                        "the record of the SO PIN", "the user can still use the token", check);
    if (rv == CKR_OK && token.has_user_pin)
        rv = finding_of(access->store, record_get_pin(access->store, &token.id, STORE_USER, &pin),
                        "the record of the user's PIN", "the SO can set a new one", check);
    return rv == CKR_OK ? keyrings_check(access, &token, check) : rv;
}

static CK_RV check_sound(void *context, const struct head *head, const struct attrs *attrs)
{
    struct token_check *state = context;

    state->check->objects++;
    state->check->unopened += head->sealing != SEALING_NONE && !(attrs && state->access->key);
    ledger_count(&state->found, head, 1);

    bool hidden = false;
    CK_RV rv = attrs ? lookup_hides(state->access, head, attrs, &hidden) : CKR_OK;
    if (rv != CKR_OK || !hidden)
        return rv;
    char name[DESCRIPTION_SIZE];
    describe_object(state->access, head, attrs, name);
    finding_add(state->check, "%s is indexed under a wrong subject or serial number; a repair mends that",
                name);
    return state->check->repair ? lookup_put(state->access, head, attrs) : CKR_OK;
}

static CK_RV report_unreadable(void *context, uint64_t id)
{
    struct token_check *state = context;
    char subject[DESCRIPTION_SIZE] = "the list of objects";

    if (id != 0)
        snprintf(subject, sizeof subject, "object %" PRIu64, id);
    state->check->objects += id != 0;
    state->unreadable = true;
    return finding_of(state->access->store, CKR_DEVICE_ERROR, subject, "", state->check);
}

static void report_damaged(struct token_check *state, const struct damaged *object)
{
    static const char *const remedies[] = {
        [FATE_LOST] = "a repair removes it",
        [FATE_WHOLE] = "a repair mends it",
        [FATE_OUTDATED] =
            "it may be an old copy, so a repair keeps the key but turns off its uses and export",
        [FATE_STRAY] = "it is another object's row, so a repair removes it",
        [FATE_DESTROYED] = "it has been destroyed, so a repair removes it",
        [FATE_UNOPENED] = "only a check with a fresh login can tell whether it is whole",
        [FATE_NO_EPOCH] = "an older keyring may have been put back, so a repair leaves it",
        [FATE_FOREIGN] = "it may be another token's, so a repair leaves it",
    };
    const struct head *head = salvage_recovered(object) ? &object->head : row_best_head(object->heads);
    char name[DESCRIPTION_SIZE];

    describe_object(state->access, head, &object->attrs, name);
    finding_add(state->check, "%s %s; %s", name, object->fault, remedies[object->fate]);
    if (object->fate == FATE_STRAY)
        return;
    state->check->objects++;
    if (!state->check->repair || (salvage_undecided(object) && object->fate != FATE_FOREIGN))
        ledger_count(&state->found, head, 1);
    state->found_is_exact = false;
}

/* A mended object's revision rises, so that every process reads it again. */
static CK_RV repair_object(struct token_check *state, const struct damaged *object)
{
    const struct store_access *access = state->access;
    uint64_t revision = (uint64_t)object->head.revision + 1;
    CK_RV rv;

    if (salvage_undecided(object))
        return CKR_OK;
    /* A seal has shown that nothing of such a body is lost, and a copy would outlive the key. */
    bool kept = object->fate == FATE_WHOLE && object->own_body_opens && object->head.sealing != SEALING_NONE;
    if ((!kept && (rv = saved_rows_add(access->store, state->check, SAVED_OBJECTS, object->id)) != CKR_OK) ||
        (rv = saved_rows_add(access->store, state->check, SAVED_CATALOG, object->id)) != CKR_OK ||
        (!salvage_recovered(object) && (rv = removals_note(access->store, object->id)) != CKR_OK) ||
        (rv = row_delete(access->store, access->token.slot, object->id)) != CKR_OK ||
        !salvage_recovered(object))
        return rv;
    ledger_count(&state->found, &(struct head){ .id = object->head.id, .revision = (int64_t)revision }, 1);
    return envelope_put_in(access, object->epoch, object->id, revision, &object->attrs);
}

static CK_RV repair_token(struct token_check *state, const struct salvage *salvage)
{
    struct store *store = state->access->store;
    uint32_t slot = state->access->token.slot;
    struct ledger kept;
    CK_RV rv = record_get_ledger(store, slot, &kept);

    if (rv == CKR_OK && salvage->count == 0 && memcmp(&kept, &state->found, sizeof kept) == 0)
        return CKR_OK;
    if (rv == CKR_OK || transaction_found_damage(store, rv))
        rv = saved_rows_add(store, state->check, SAVED_LEDGERS, slot);
    for (size_t i = 0; rv == CKR_OK && i < salvage->count; i++)
        rv = repair_object(state, &salvage->objects[i]);
    if (rv == CKR_OK)
        rv = lookup_drop_doubtful(store);
    return rv == CKR_OK ? record_put_ledger(store, slot, &state->found) : rv;
}

static CK_RV check_ledger(const struct token_check *state)
{
    struct store *store = state->access->store;
    struct ledger kept;
    CK_RV rv = record_get_ledger(store, state->access->token.slot, &kept);

    if (rv != CKR_OK)
        return finding_of(store, rv, "the ledger", "a repair rebuilds it", state->check);
    int64_t lost = (int64_t)(kept.objects - state->found.objects);
    if (lost > 0)
        finding_add(state->check,
                    "%" PRId64 " object%s gone without trace, unless the ledger is an old one; "
                    "a repair accepts the loss",
                    lost, lost == 1 ? " is" : "s are");
    else if (state->found_is_exact && memcmp(&kept, &state->found, sizeof kept) != 0)
        finding_add(state->check,
                    "an old copy of an object or of the ledger has been put back, or the ledger "
                    "is lost; a repair accepts the objects as they are");
    return CKR_OK;
}

static CK_RV check_token(struct token_check *state)
{
    bool repair = state->check->repair;
    struct salvage_visitor visitor = { check_sound, repair ? NULL : report_unreadable, state };
    struct salvage salvage = { 0 };
    CK_RV rv = check_pins(state->access, state->check);

    if (rv == CKR_OK)
        rv = salvage_token(state->access, &visitor, &salvage);
    for (size_t i = 0; rv == CKR_OK && i < salvage.count; i++)
        report_damaged(state, &salvage.objects[i]);
    if (rv == CKR_OK && !state->unreadable)
        rv = repair ? repair_token(state, &salvage) : check_ledger(state);
    salvage_clear(&salvage);
    return rv;
}

CK_RV store_check_token(const struct store_access *access, struct store_check *check)
{
    struct token_check state = { .access = access, .check = check, .found_is_exact = true };
    CK_RV rv = check->repair || access->key ? token_key_require(access->key, &access->token) : CKR_OK;

    check->saved[0] = '\0';
    if (rv == CKR_OK)
        rv = record_begin_access(access, check->repair ? TRANSACTION_WRITE : TRANSACTION_READ);
    return rv == CKR_OK ? finding_end(access->store, check_token(&state), check) : rv;
}
