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

struct rig {
    struct gpu *gpu;
    size_t stream_count;
    struct stream streams[RIG_MOST_STREAMS];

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

static void unload_samples(struct rig *rig)
{
    for (size_t i = 0; i < rig->count; i++) {
        if (rig->loaded_keys[i])
            gpu_key_release(rig->loaded_keys[i]);
        gpu_key_free(rig->loaded_keys[i]);
        rig->loaded_keys[i] = NULL;
    }
}

static void rig_close(void *argument)
{
    struct rig *rig = argument;
    unload_samples(rig);
    for (size_t i = 0; i < rig->stream_count; i++)
        gpu_flight_free(rig->streams[i].flight);
    gpu_close(rig->gpu);
}

bool rig_counts_cycles(const struct rig *rig)
{
    return rig->gpu->engine == GPU_ENGINE_CUDA;
}

struct rig *rig_new(struct gpu *gpu, size_t streams)
{
    struct rig *rig = test_alloc(sizeof *rig);
    rig->gpu = gpu;
    rig->stream_count = streams;
    test_defer(rig_close, rig);
    if (rig_counts_cycles(rig))
        stopwatch_attach(gpu);
    for (size_t i = 0; i < streams; i++) {
        CHECK((rig->streams[i].flight = gpu_flight_new_small(gpu)));
        rig->streams[i].watch = rig_counts_cycles(rig) ? stopwatch_new(gpu) : NULL;
    }
    return rig;
}

static void *load_samples(void *argument)
{
    struct rig *rig = argument;
    for (size_t i; (i = rig->next_sample++) < rig->count; rig->done++) {
        const struct timing_sample *sample = &rig->samples[i];
        struct gpu_key *key = gpu_key_new(sample->class == CLASS_SPARSE  ? &rig->keys->sparse
                                          : sample->class == CLASS_DENSE ? &rig->keys->dense
                                                                         : &rig->keys->random[sample->key]);
        CHECK(key && gpu_key_hold(rig->gpu, key));
        rig->loaded_keys[i] = key;
        /* Zero is the one input that blinding leaves as it is. */
        const uint64_t mask = sample->class == CLASS_FIXED_INPUT ? 0 : UINT64_MAX;
        for (size_t at = 0; at < sizeof rig->inputs[i]; at += sizeof mask)
            memcpy(&rig->inputs[i][at], &(uint64_t){ test_random() & mask }, sizeof mask);
        rig->inputs[i][0] &= 0x7f;
    }
    return NULL;
}

/*
 * The smallest flight that the kernel takes. A result that passed the device's check shows that it all ran.
 * Fails if the stopwatch missed a start.
 */
static bool try_sample(struct rig *rig, const struct stream *stream, size_t index, double times[CLOCKS])
{
    const size_t count = gpu_kernel_run(rig->kernel, rig->size),
                 bytes = (size_t)4 * gpu_block_words(rig->size);
    enum gpu_flight_state state;
    gpu_flight_begin(stream->flight, rig->kernel, rig->size);
    for (size_t i = 0; i < count; i++)
        memcpy(gpu_flight_add(stream->flight, rig->loaded_keys[index]), rig->inputs[index], bytes);

    stopwatch_start(stream->watch);
    const uint64_t start = clock_now();
    gpu_flight_launch(stream->flight);
    while ((state = gpu_flight_poll(stream->flight)) == GPU_FLIGHT_UNDER_WAY)
        threads_pause();
    times[CLOCK_WALL] = (double)(clock_now() - start);
    CHECK_MSG(state == GPU_FLIGHT_LANDED, "%s", gpu_failure(rig->gpu));
    times[CLOCK_CYCLES] = stream->watch ? (double)stopwatch_read(stream->watch) : 0;

    for (size_t i = 0; i < count; i++)
        CHECK(gpu_flight_result(stream->flight, i));
    gpu_flight_end(stream->flight);
    return !stream->watch || times[CLOCK_CYCLES] > 0;
}

static void *take_samples(void *argument)
{
    struct rig *rig = argument;
    const struct stream *stream = &rig->streams[rig->next_stream++];
    for (size_t i = 0; i < WARM_UP; i++)
        try_sample(rig, stream, test_random_below(rig->count), (double[CLOCKS]){ 0 });
    for (size_t i; (i = rig->next_sample++) < rig->count; rig->done++)
        for (size_t tries = 1; !try_sample(rig, stream, i, rig->samples[i].times); tries++)
            CHECK_MSG(tries < MOST_TRIES, "the stopwatch keeps missing; is something else using the GPU?");
    return NULL;
}

static void for_all_samples(struct rig *rig, size_t threads, void *(*body)(void *))
{
    rig->next_sample = rig->next_stream = rig->done = 0;
    threads_run_together((uint32_t)threads, body, rig);
    CHECK_EQ(rig->done, rig->count);
}

/* Loading keys takes longer than using them, so the kernels take turns with each set. */
void rig_run(struct rig *rig, const struct timing_keys *keys, const enum gpu_kernel *kernels,
             const struct experiment *experiments, size_t count)
{
    const size_t total = experiments->rounds * experiments->round_size;
    rig->size = gpu_size_of(&keys->sparse);
    rig->keys = keys;
    for (size_t first = 0; first < total; first += LOADED_TOGETHER) {
        rig->samples = experiments->samples + first;
        rig->count = total - first < LOADED_TOGETHER ? total - first : LOADED_TOGETHER;
        for_all_samples(rig, threads_count_cores(), load_samples);
        for (size_t i = 0; i < count; i++) {
            rig->kernel = kernels[i];
            rig->samples = experiments[i].samples + first;
            for_all_samples(rig, rig->stream_count, take_samples);
        }
        unload_samples(rig);
    }
}
