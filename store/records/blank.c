#include "store/records/blank.h"

#include "common/log.h"
#include "crypto/random.h"
#include "store/sqlite/transaction.h"

CK_RV blank_draw_serial(unsigned char serial[STORE_SERIAL_SIZE])
{
    CK_RV rv = random_bytes(serial, STORE_SERIAL_SIZE);

    for (size_t i = 0; i < STORE_SERIAL_SIZE; i++)
        serial[i] = (unsigned char)"0123456789abcdef"[serial[i] % 16];
    return rv;
}

CK_RV blank_check(const struct store *store, uint32_t slot, uint32_t count)
{
    if (slot > count)
        return fail(CKR_SLOT_ID_INVALID, "the store %s has no slot %u", store->file.path, slot);
    if (slot < count)
        return fail(CKR_DEVICE_REMOVED,
                    "another application has just made a token in slot %u of the store %s", slot,
                    store->file.path);
    if (count == STORE_MAX_TOKENS)
        return fail(CKR_DEVICE_MEMORY, "the store %s has its limit of %u tokens", store->file.path, count);
    return CKR_OK;
}
