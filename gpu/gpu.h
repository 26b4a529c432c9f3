/*
 * Raw operations on a GPU: numbers in, numbers out. Requests travel in flights. Different flights may be used
 * by different threads at once, and so may one key. gpu/algorithm.h has what differs between algorithms.
 */
#ifndef GPU_GPU_H
#define GPU_GPU_H

#include "common/cryptoki.h"
#include "gpu/rsa/layout.h"

#include <openssl/bn.h>
#include <stdbool.h>
#include <stddef.h>

enum { GPU_TEXT_SIZE = 256 };
enum gpu_engine { GPU_ENGINE_CUDA, GPU_ENGINE_OPENCL };

/* Families of kernels. Those that do private operations come first. */
enum gpu_kernel {
    GPU_KERNEL_NARROW,
    GPU_KERNEL_LATENCY,
    GPU_KERNEL_WIDE,
    GPU_KERNEL_WIDE_64, /* the same with one warpgroup to a block: shorter runs, done sooner */
    GPU_KERNEL_SDPF_4,  /* with this many threads to a prime */
    GPU_KERNEL_SDPF_8,
    GPU_KERNEL_SDPF_16,
    GPU_KERNEL_PUBLIC,
    GPU_KERNELS,
};
#define GPU_PRIVATE_KERNELS (GPU_KERNEL_SDPF_16 + 1)

struct gpu;
struct gpu_key;
struct gpu_flight;
struct rsa_key;

/* ---- The device */

struct gpu_choice {
    enum gpu_engine engine;
    uint32_t index;          /* among the devices that can run the engine's kernels */
    bool may_create_threads; /* without them, nothing ends the wait for a driver that does not return */
    bool allow_cpu;          /* where OpenCL has no GPU, its other devices count */
};

struct gpu_report {
    char device[GPU_TEXT_SIZE];  /* the GPU found; empty if there is none at that index */
    char problem[GPU_TEXT_SIZE]; /* why it cannot be used */
    bool fault;                  /* it started and then failed, or it hangs */
    bool may_pass;               /* it is worth trying again later */
};

/* random_bytes, except in tests. */
typedef CK_RV gpu_random_source(void *out, size_t size);

/* Starts a GPU, and tests its kernels on it. Returns NULL if the report says why. */
struct gpu *gpu_open(const struct gpu_choice *choice, gpu_random_source *random, struct gpu_report *report);

/* All keys and flights must have been freed. NULL is ignored. */
void gpu_close(struct gpu *gpu);

/* How often a GPU has hung in this process. Each time, its memory and perhaps a thread are lost. */
uint32_t gpu_count_hangs(void);

const char *gpu_engine_name(enum gpu_engine engine);

bool gpu_has_kernel(const struct gpu *gpu, enum gpu_kernel kernel);

/*
 * Loads and tests a family that gpu_open left for its first use, which takes OpenSSL; at other times cheap.
 * Fails if the GPU lacks the family, or has failed.
 */
bool gpu_load_kernel(struct gpu *gpu, enum gpu_kernel kernel);

/* Whether a family is loaded, and is safe for secrets at this size: it spills no registers. */
bool gpu_runs(const struct gpu *gpu, enum gpu_kernel kernel, uint32_t size);

/*
 * About how many nanoseconds a family that the GPU has takes for this many requests, with the GPU to itself.
 * It is an H200's time, scaled by the GPU's multiprocessors. With NULL for the GPU, it is not scaled.
 */
uint64_t gpu_kernel_time(const struct gpu *gpu, enum gpu_kernel kernel, uint32_t size, size_t requests);

/* By those times, among the families from first to last that the GPU runs; the first if there is none. */
enum gpu_kernel gpu_quickest_kernel(const struct gpu *gpu, enum gpu_kernel first, enum gpu_kernel last,
                                    uint32_t size, size_t requests);

/* NULL, or why the driver can no longer be relied on. From then on every flight is lost. */
const char *gpu_failure(const struct gpu *gpu);

/* ---- RSA private keys, which stay on the device in slots */

/* A consistent key, with dp, dq and qinv fully reduced. */
struct gpu_numbers {
    const BIGNUM *n, *e, *p, *q, *dp, *dq, *qinv;
};

/* The numbers are borrowed from the key. A public key has only n and e. */
struct gpu_numbers gpu_numbers_of(const struct rsa_key *rsa);

/* The size class that takes the key, or GPU_SIZES if no kernel does. */
uint32_t gpu_size_of(const struct gpu_numbers *numbers);

/* Cheap, and needs no device yet. The numbers are borrowed, and some kernel must take them. */
struct gpu_key *gpu_key_new(const struct gpu_numbers *numbers);

/* Wipes the device's copy, if there is one. Nothing may hold the key. NULL is ignored. */
void gpu_key_free(struct gpu_key *key);

/*
 * Puts the key on the device unless it is there, and keeps it there until the matching release. Fails if the
 * driver does, for lack of memory, or if GPU_SLOTS other keys are held.
 */
bool gpu_key_hold(struct gpu *gpu, struct gpu_key *key);

/* The same for a key that is on the device, with no lock and no use of OpenSSL. */
bool gpu_key_hold_if_loaded(struct gpu_key *key);
void gpu_key_release(struct gpu_key *key);

/* ---- Flights: begin, add, launch, poll, read the results, end; and again */

/* A flight of any kind takes any algorithm, one at a time. The kinds for batches come first. */
enum gpu_flight_kind {
    GPU_FLIGHT_BULK,   /* large, with scratch on the device, for kernels that are slower than the host */
    GPU_FLIGHT_SHORT,  /* for kernels that are faster, so that many threads have to feed them */
    GPU_FLIGHT_URGENT, /* small, not for the wide tile, and ahead of bulk work */
    GPU_FLIGHT_TEST,   /* as a bulk one, but with room for one run only */
};
#define GPU_BATCH_FLIGHT_KINDS (GPU_FLIGHT_SHORT + 1)
enum gpu_flight_state { GPU_FLIGHT_UNDER_WAY, GPU_FLIGHT_COMPLETE, GPU_FLIGHT_LOST };

/* Returns NULL for lack of memory, or if the driver fails. */
struct gpu_flight *gpu_flight_new(struct gpu *gpu, enum gpu_flight_kind kind);
void gpu_flight_free(struct gpu_flight *flight);

/* How many requests a flight holds; a multiple of the kernel's run. */
size_t gpu_flight_capacity(enum gpu_flight_kind kind, enum gpu_kernel kernel, uint32_t size);

bool gpu_kernel_is_wide(enum gpu_kernel kernel);

/* A kernel takes requests in whole runs of this length, each under one key. */
size_t gpu_kernel_run(enum gpu_kernel kernel, uint32_t size);

void gpu_flight_begin(struct gpu_flight *flight, enum gpu_kernel kernel, uint32_t size);

/* The key is of the kernel's algorithm, and held until the flight ends. Returns the request's zeroed bytes.
 */
uint8_t *gpu_flight_add(struct gpu_flight *flight, void *key);

/* A launch that fails shows as a lost flight. */
void gpu_flight_launch(struct gpu_flight *flight);

/* Never blocks. A flight that the device does not finish in ten seconds (more on a small one) is lost. */
enum gpu_flight_state gpu_flight_poll(struct gpu_flight *flight);

/* Of a flight that is complete. NULL if the result failed the device's check or changed on its way. */
const uint8_t *gpu_flight_result(const struct gpu_flight *flight, size_t index);

/* Wipes the requests and results. */
void gpu_flight_end(struct gpu_flight *flight);

#endif
