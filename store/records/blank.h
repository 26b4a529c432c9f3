/* Inside the store: what it takes to put a new token in the blank slot. */
#ifndef STORE_RECORDS_BLANK_H
#define STORE_RECORDS_BLANK_H

#include "store/token.h"

/* Whether slot is the blank one in a store of count tokens. Refuses as store_token_init describes. */
MUST_CHECK CK_RV blank_check(const struct store *store, uint32_t slot, uint32_t count);

MUST_CHECK CK_RV blank_draw_serial(unsigned char serial[STORE_SERIAL_SIZE]);

#endif
