#include "remote/client/approvals.h"

#include "common/clock.h"

#include <string.h>

/* So late, and a tick of the clock, an Init or a poll may learn of another client's change to the key. */
#define LIFETIME (5 * MILLISECONDS)

#define ROOM_MASK UINT64_C(0xffff)

void approvals_revoke(struct approvals *approvals)
{
    approvals->revocations++;
}

static uint64_t mix(uint64_t state, uint64_t word)
{
    state = (state ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return state ^ state >> 32;
}

uint64_t approvals_fingerprint(const struct approvals *approvals, CK_SLOT_ID slot, CK_FLAGS operation,
                               const struct wire_init *init)
{
    uint64_t state = mix(mix(mix(mix(1, approvals->revocations), slot), operation), init->key);
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= init->encoded.size; at += sizeof word) {
        memcpy(&word, init->encoded.data + at, sizeof word);
        state = mix(state, word);
    }
    while (at < init->encoded.size)
        state = mix(state, init->encoded.data[at++]);
    return state & ~ROOM_MASK;
}

static size_t index_of(uint64_t fingerprint)
{
    return (size_t)(fingerprint >> 32) % APPROVALS;
}

bool approvals_find(const struct approvals *approvals, uint64_t fingerprint, struct wire_approval *approval)
{
    const struct approval *item = &approvals->items[index_of(fingerprint)];
    uint64_t found = item->fingerprint;
    if ((found & ~ROOM_MASK) != fingerprint || clock_now_coarse() >= item->until)
        return false;
    *approval = (struct wire_approval){ .login = item->login, .room = found & ROOM_MASK };
    return true;
}

/* Most calls only read, so that the cores keep their copies of the item. */
void approvals_add(struct approvals *approvals, uint64_t fingerprint, const struct wire_approval *approval)
{
    struct approval *item = &approvals->items[index_of(fingerprint)];
    uint64_t until = clock_now_coarse() + LIFETIME;
    fingerprint |= approval->room <= ROOM_MASK ? approval->room : 0;
    if (item->fingerprint == fingerprint && item->until == until)
        return;
    item->login = approval->login;
    item->fingerprint = fingerprint;
    item->until = until;
}

void approvals_remove(struct approvals *approvals, uint64_t fingerprint)
{
    approvals->items[index_of(fingerprint)].until = 0;
}
