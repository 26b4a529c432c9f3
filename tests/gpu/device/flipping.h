#ifndef TESTS_GPU_DEVICE_FLIPPING_H
#define TESTS_GPU_DEVICE_FLIPPING_H

/* The thread block of each launch in which tests/gpu/device/flipping.cu flips a bit. */
enum { FLIPPING_BLOCK = 13 };

#endif
