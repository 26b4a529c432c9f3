/* A mock OpenCL driver with one device. It runs every command at once, and its kernel is OpenSSL. */
#ifndef TESTS_QUEUE_MOCK_ICD_H
#define TESTS_QUEUE_MOCK_ICD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define ICD_DEVICE_NAME "Mock OpenCL device"

/* All zeros is a sound GPU. */
struct icd {
    bool is_cpu, is_too_old, cannot_compile;
    bool is_large;               /* enough to outrun any host; otherwise it has one compute unit */
    bool is_intel;               /* with 96 execution units */
    bool answers_wrongly;        /* with a receipt that fits */
    bool commands_fail;          /* the next event ends in an error */
    _Atomic size_t failing_call; /* counting from 1, among those that can fail */

    _Atomic size_t calls, live_objects;
    _Atomic size_t unwiped_releases; /* of buffers that were not all zeros */

    /* Whether any buffer, on the device or pinned, has these bytes. */
    bool (*holds)(const void *bytes, size_t size);
};

extern struct icd icd;

#endif
