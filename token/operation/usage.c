#include "token/operation/usage.h"

#include "common/log.h"
#include "common/secret.h"
#include "token/slot.h"
#include "token/supervisor.h"

static enum function function_of(CK_FLAGS use)
{
    enum function function = FUNCTION_SIGN;
    while (function + 1 < FUNCTION_RULES && function_rules[function].flag != use)
        function++;
    return function;
}

/* The hash of a plaintext would confirm guesses at it. Deriving has no input. */
static bool shows_hash(const struct usage_state *state)
{
    return !state->missed_input && !(state->use & (CKF_ENCRYPT | CKF_WRAP | CKF_DERIVE));
}

static void keep_lowest(_Atomic uint64_t *lowest, uint64_t mark)
{
    uint64_t seen = *lowest;
    while ((seen == 0 || mark < seen) && !atomic_compare_exchange_weak(lowest, &seen, mark))
        continue;
}

CK_RV usage_log(struct slot *slot, const struct key *key, const struct mechanism *mechanism,
                const struct usage_state *state, struct bytes input)
{
    if (!slot->logs_each || !key || !key->usage->has_secrets)
        return CKR_OK;
    uint8_t sha256[DIGEST_MAX_SIZE];
    bool has_hash = shows_hash(state);
    if (has_hash) {
        struct digest digest;
        if (state->earlier)
            digest = *state->earlier;
        else
            digest_init(&digest, &digest_sha256);
        if (input.size > 0)
            digest_update(&digest, input.data, input.size);
        has_hash = digest_final(&digest, sha256) == CKR_OK;
    }
    uint64_t mark = key->usage->supervisor->log(key->usage, function_of(state->use), mechanism->name,
                                                has_hash ? sha256 : NULL);
    if (!state->mark)
        return usage_confirm(slot, mark);
    keep_lowest(state->mark, mark);
    return CKR_OK;
}

CK_RV usage_confirm(struct slot *slot, uint64_t mark)
{
    const struct application_limits *limits = &slot->application->limits;
    if (mark > 0 && !limits->supervisor->confirm(limits->context, mark))
        return fail(CKR_DEVICE_ERROR, "this token logs each operation, and the audit log cannot be written");
    return CKR_OK;
}

void usage_count(const struct key *key, CK_FLAGS use, size_t done, size_t failed)
{
    if (key && key->usage)
        key->usage->supervisor->count_usage(key->usage, function_of(use), done, failed);
}

void usage_note_result(const struct key *key, struct usage_state *state, CK_RV rv)
{
    bool done = rv == CKR_OK || rv == CKR_PENDING;
    if (state->counted || rv == CKR_BUFFER_TOO_SMALL)
        return;
    state->counted = true;
    usage_count(key, state->use, done, !done);
}

void usage_add_input(struct slot *slot, struct usage_state *state, struct bytes input)
{
    if (input.size == 0)
        return;
    if (!state->earlier && slot->logs_each && shows_hash(state) &&
        (state->earlier = secret_alloc(sizeof *state->earlier)))
        digest_init(state->earlier, &digest_sha256);
    if (state->earlier)
        digest_update(state->earlier, input.data, input.size);
    else
        state->missed_input = true;
}

void usage_clear(struct usage_state *state)
{
    secret_free(state->earlier);
    state->earlier = NULL;
}
