/* The private operation of both mocks. Any thread may call it. */
#ifndef TESTS_QUEUE_MOCK_RSA_H
#define TESTS_QUEUE_MOCK_RSA_H

#include "gpu/rsa/layout.h"

#include <stdbool.h>
#include <stddef.h>

/* Raises a big-endian block in place. Fails if the slot holds no key. */
bool slot_private(const struct gpu_slot *slot, uint8_t *block, size_t size);

#endif
