/*
 * Raw RSA public operations on a GPU. Their keys take no slot on the device: a flight carries those that its
 * requests need. Different flights may be used by different threads at once, and so may one key.
 *
 * All but the first two functions need gpu_load_kernel to have succeeded for GPU_KERNEL_PUBLIC.
 */
#ifndef GPU_RSA_PUBLIC_H
#define GPU_RSA_PUBLIC_H

#include "gpu/gpu.h"

struct gpu_public_key;
struct gpu_public_flight;

/* The size class that takes the key, or GPU_SIZES if the kernel does not. */
uint32_t gpu_public_size_of(const BIGNUM *n, const BIGNUM *e);

/* Whether this GPU has the kernel, and the hardware for doubles that it needs to outrun a CPU. */
bool gpu_public_is_fast(const struct gpu *gpu);

/* Costs one division, by OpenSSL. The key serves this GPU alone. Returns NULL for lack of memory. */
struct gpu_public_key *gpu_public_key_new(const struct gpu *gpu, const BIGNUM *n, const BIGNUM *e);
void gpu_public_key_free(struct gpu_public_key *key);

/* A hint that the key, which is probably of this class, will soon be added to a flight. NULL is ignored. */
void gpu_public_key_prefetch(const struct gpu_public_key *key, uint32_t size);

/* ---- Flights: begin, add, run, read the results, end; and again */

enum { GPU_PUBLIC_ROOM = 1024 }; /* in requests of the smallest class */

/* Returns NULL for lack of memory, or if the driver fails. */
struct gpu_public_flight *gpu_public_flight_new(struct gpu *gpu, size_t room);
void gpu_public_flight_free(struct gpu_public_flight *flight);

/* Returns how many requests of that class the flight holds. */
size_t gpu_public_flight_begin(struct gpu_public_flight *flight, uint32_t size);

/* Copies the block, which is below the modulus, and the key, which must last until the flight ends. */
void gpu_public_flight_add(struct gpu_public_flight *flight, const struct gpu_public_key *key,
                           const uint8_t *block);

/* Launches the flight, and waits until it is complete or is lost. */
void gpu_public_flight_run(struct gpu_public_flight *flight);

/* NULL unless the device worked this result out twice, from this request's own block and key. */
const uint8_t *gpu_public_flight_result(const struct gpu_public_flight *flight, size_t index);

/* Wipes the requests and results. */
void gpu_public_flight_end(struct gpu_public_flight *flight);

#endif
