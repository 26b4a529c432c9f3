#include "tests/gpu/timing/sampler.h"

#include "common/clock.h"
#include "common/threads.h"
#include "gpu/device.h"
#include "tests/gpu/timing/stopwatch.h"
#include "tests/support/harness.h"

#include <string.h>

enum { LOADED_TOGETHER = 2048, WARM_UP = 2, MOST_TRIES = 100 };

struct stream {
    struct gpu_flight *flight;
    struct stopwatch *watch; /* NULL without CUDA */
};

struct sampler {
    struct gpu *gpu;
    size_t stream_count;
    struct stream streams[SAMPLER_MOST_STREAMS];

    enum gpu_kernel kernel;
    uint32_t size;
    const struct timing_keys *keys;

    /* The samples that are about to be taken. Each has its own copy of its key, so none is better cached. */
    struct timing_sample *samples;
    size_t count;
    struct gpu_key *loaded_keys[LOADED_TOGETHER];
    uint8_t inputs[LOADED_TOGETHER][4 * GPU_MAX_BLOCK_WORDS];
    _Atomic size_t next_sample, next_stream, done;
};

static void unload_samples(struct sampler *sampler)
{
    for (size_t i = 0; i < sampler->count; i++) {
        if (sampler->loaded_keys[i])
            gpu_key_release(sampler->loaded_keys[i]);
        gpu_key_free(sampler->loaded_keys[i]);
        sampler->loaded_keys[i] = NULL;
    }
}

static void sampler_close(void *argument)
{
    struct sampler *sampler = argument;
    unload_samples(sampler);
    for (size_t i = 0; i < sampler->stream_count; i++)
        gpu_flight_free(sampler->streams[i].flight);
    gpu_close(sampler->gpu);
}

bool sampler_counts_cycles(const struct sampler *sampler)
{
    return sampler->gpu->engine == GPU_ENGINE_CUDA;
}

struct sampler *sampler_new(struct gpu *gpu, size_t streams)
{
    struct sampler *sampler = test_alloc(sizeof *sampler);
    sampler->gpu = gpu;
    sampler->stream_count = streams;
    test_defer(sampler_close, sampler);
    if (sampler_counts_cycles(sampler))
        stopwatch_attach(gpu);
    for (size_t i = 0; i < streams; i++) {
        CHECK((sampler->streams[i].flight = gpu_flight_new(gpu, GPU_FLIGHT_TEST)));
        sampler->streams[i].watch = sampler_counts_cycles(sampler) ? stopwatch_new(gpu) : NULL;
    }
    return sampler;
}

static void *load_samples(void *argument)
{
    struct sampler *sampler = argument;
    for (size_t i; (i = sampler->next_sample++) < sampler->count; sampler->done++) {
        const struct timing_sample *sample = &sampler->samples[i];
        struct gpu_key *key =
            gpu_key_new(sample->class == CLASS_SPARSE  ? &sampler->keys->sparse
                        : sample->class == CLASS_DENSE ? &sampler->keys->dense
                                                       : &sampler->keys->random[sample->key]);
        CHECK(key && gpu_key_hold(sampler->gpu, key));
        sampler->loaded_keys[i] = key;
        if (gpu_has_kernel(sampler->gpu, GPU_KERNEL_WIDE))
            CHECK(recoder_recode_now(key));
        /* Zero is the one input that blinding leaves as it is. */
        const uint64_t mask = sample->class == CLASS_FIXED_INPUT ? 0 : UINT64_MAX;
        for (size_t at = 0; at < sizeof sampler->inputs[i]; at += sizeof mask)
            memcpy(&sampler->inputs[i][at], &(uint64_t){ test_random() & mask }, sizeof mask);
        sampler->inputs[i][0] &= 0x7f;
    }
    return NULL;
}

/*
 * The smallest flight that the kernel takes. A result that passed the device's check shows that it all ran.
 * Fails if the stopwatch missed a start.
 */
static bool try_sample(struct sampler *sampler, const struct stream *stream, size_t index,
                       double times[CLOCKS])
{
    const size_t count = gpu_kernel_run(sampler->kernel, sampler->size),
                 bytes = (size_t)4 * gpu_block_words(sampler->size);
    enum gpu_flight_state state;
    gpu_flight_begin(stream->flight, sampler->kernel, sampler->size);
    for (size_t i = 0; i < count; i++)
        memcpy(gpu_flight_add(stream->flight, sampler->loaded_keys[index]), sampler->inputs[index], bytes);

    stopwatch_start(stream->watch);
    const uint64_t start = clock_now();
    gpu_flight_launch(stream->flight);
    while ((state = gpu_flight_poll(stream->flight)) == GPU_FLIGHT_UNDER_WAY)
        threads_pause();
    times[CLOCK_WALL] = (double)(clock_now() - start);
    CHECK_MSG(state == GPU_FLIGHT_COMPLETE, "%s", gpu_failure(sampler->gpu));
    times[CLOCK_CYCLES] = stream->watch ? (double)stopwatch_read(stream->watch) : 0;

    for (size_t i = 0; i < count; i++)
        CHECK(gpu_flight_result(stream->flight, i));
    gpu_flight_end(stream->flight);
    return !stream->watch || times[CLOCK_CYCLES] > 0;
}

static void *take_samples(void *argument)
{
    struct sampler *sampler = argument;
    const struct stream *stream = &sampler->streams[sampler->next_stream++];
    for (size_t i = 0; i < WARM_UP; i++)
        try_sample(sampler, stream, test_random_below(sampler->count), (double[CLOCKS]){ 0 });
    for (size_t i; (i = sampler->next_sample++) < sampler->count; sampler->done++)
        for (size_t tries = 1; !try_sample(sampler, stream, i, sampler->samples[i].times); tries++) {
            CHECK_MSG(tries < MOST_TRIES, "the stopwatch keeps missing; is something else using the GPU?");
            /* Streams that stay in step can miss in the same way each time. */
            clock_sleep(test_random_below(tries * tries * 20 * MICROSECONDS));
        }
    return NULL;
}

static void for_all_samples(struct sampler *sampler, size_t threads, void *(*body)(void *))
{
    sampler->next_sample = sampler->next_stream = sampler->done = 0;
    threads_run_together((uint32_t)threads, body, sampler);
    CHECK_EQ(sampler->done, sampler->count);
}

/* Loading keys takes longer than using them, so the kernels take turns with each set. */
void sampler_run(struct sampler *sampler, const struct timing_keys *keys, const enum gpu_kernel *kernels,
                 const struct experiment *experiments, size_t count)
{
    const size_t total = experiments->rounds * experiments->round_size;
    sampler->size = gpu_size_of(&keys->sparse);
    sampler->keys = keys;
    for (size_t first = 0; first < total; first += LOADED_TOGETHER) {
        sampler->samples = experiments->samples + first;
        sampler->count = total - first < LOADED_TOGETHER ? total - first : LOADED_TOGETHER;
        for_all_samples(sampler, threads_count_cores(), load_samples);
        for (size_t i = 0; i < count; i++) {
            sampler->kernel = kernels[i];
            sampler->samples = experiments[i].samples + first;
            for_all_samples(sampler, sampler->stream_count, take_samples);
        }
        unload_samples(sampler);
    }
}
