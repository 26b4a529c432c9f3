/*
 * Measures RSA-2048 through the daemon, on its socket and over TLS, and is run by hand. The last signature of
 * every thread is checked.
 */
#include "tests/support/daemon.h"
#include "common/clock.h"
#include "tests/support/requests.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_PROCESSES = 1000, MOST_THREADS = 1024, LONE_SAMPLES = 100, LONE_ROUNDS = 21, KILLS = 6 };
/* Of idle clients. More would leave the daemon too small a share of a few cores. */
enum { STARTING_AT_ONCE = 16 };
enum { BATCH = 65536, SESSIONS = 2048, CPU_BATCH = 64, CPU_SESSIONS = 256 };
#define WARM_UP (300 * MILLISECONDS)
#define WINDOW (1200 * MILLISECONDS)

struct load {
    size_t processes, threads;  /* with no threads, a process signs once, idles, and signs again */
    size_t batch, asynchronous; /* requests in a batch, or else sessions of each thread; both may be 0 */
};

/* Shared with the children. Each thread has a count on a cache line of its own. */
static struct shared {
    atomic_size_t ready, signed_again, next_count;
    atomic_bool stop;
    struct {
        _Alignas(64) _Atomic uint64_t done;
    } counts[MOST_THREADS];
} * shared;

static struct load load;
static int gate[2]; /* the children wait for its end of file */
static CK_OBJECT_HANDLE key;
static struct bytes right_signature;
static const char *way; /* to the daemon */

static struct gpuhsm_status module_status(void)
{
    struct gpuhsm_status status = { .size = sizeof status };
    CHECK_OK(vendor->get_status(GPUHSM_START_GPU, &status));
    return status;
}

/* Leaves a token with one key, and the module finalised. */
static const char *prepare(void)
{
    CK_SESSION_HANDLE session = requests_start();
    client_create(session, ref_private_attrs(ref_usual_key(), ATTRS(A_TRUE(CKA_TOKEN))));
    right_signature = requests_usual_signature();
    CHECK_OK(p11->C_Finalize(NULL));
    return getenv("GPUHSM_STORE");
}

static void log_in(void)
{
    client_initialize();
    key = client_find(client_login(client_open(READ_ONLY)), NO_ATTRS);
}

/* A GPU's figures must not come from the CPU, unless that is what was asked for. */
static void need_engine(void)
{
    const char *asked = getenv("GPUHSM_ENGINE");
    struct gpuhsm_status status = module_status();
    if (strcmp(status.engine, "cpu") == 0 && !(asked && strcmp(asked, "cpu") == 0))
        SKIP("there is no GPU; GPUHSM_ENGINE=cpu measures without one");
    test_note("engine %s %s", status.engine, status.device);
}

static void sign_once(CK_SESSION_HANDLE session, struct gpuhsm_request *request)
{
    CHECK_OK(load.batch ? vendor->sign_batch(session, request, load.batch, sizeof *request, 0)
                        : request_call(session, TO_SIGN, request));
}

static void await_gate(void)
{
    char nothing;
    shared->ready++;
    CHECK_EQ(read(gate[0], &nothing, 1), 0);
}

/* Signs anew in each session whose signature has come, and returns how many had. */
static size_t poll_all(const CK_SESSION_HANDLE *sessions, struct gpuhsm_request *requests)
{
    size_t done = 0;
    for (size_t i = 0; i < load.asynchronous; i++) {
        CK_RV rv = p11_3_2->C_AsyncComplete(sessions[i], (CK_UTF8CHAR *)"C_Sign", &(CK_ASYNC_DATA){ 0 });
        if (rv == CKR_PENDING)
            continue;
        CHECK_ONE_OF(rv, CKR_OK, CKR_OPERATION_NOT_INITIALIZED);
        CHECK_EQ(request_call(sessions[i], TO_SIGN, &requests[i]), CKR_PENDING);
        done += rv == CKR_OK;
    }
    return done;
}

static void *keep_signing(void *unused)
{
    _Atomic uint64_t *done = &shared->counts[shared->next_count++].done;
    size_t session_count = load.asynchronous ? load.asynchronous : 1,
           count = load.batch ? load.batch : session_count;
    struct gpuhsm_request *requests = requests_alike(key, count);
    CK_SESSION_HANDLE *sessions = test_alloc(session_count * sizeof *sessions);
    for (size_t i = 0; i < session_count; i++)
        sessions[i] = client_open(READ_ONLY | (load.asynchronous ? CKF_ASYNC_SESSION : 0));
    await_gate();
    do {
        if (!load.asynchronous)
            sign_once(sessions[0], requests);
        *done += load.asynchronous ? poll_all(sessions, requests) : count;
    } while (!shared->stop);
    for (size_t i = 0; i < count; i++) {
        if (load.asynchronous)
            CHECK_OK(request_await(sessions[i], "C_Sign", &(CK_ASYNC_DATA){ 0 }));
        CHECK_SAME(request_output(&requests[i]), right_signature);
    }
    return unused;
}

static void be_client(void *unused)
{
    pthread_t threads[MOST_THREADS] = { 0 };
    close(gate[1]);
    log_in();
    for (size_t i = 0; i < load.threads; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, keep_signing, unused), 0);
    for (size_t i = 0; i < load.threads; i++)
        pthread_join(threads[i], NULL);
    if (load.threads == 0) {
        CK_SESSION_HANDLE session = client_open(READ_ONLY);
        struct gpuhsm_request *request = requests_alike(key, 1);
        sign_once(session, requests_alike(key, 1));
        await_gate();
        sign_once(session, request);
        shared->signed_again++;
        CHECK_SAME(request_output(request), right_signature);
        while (!shared->stop) /* a thousand exits would take the cores from the others */
            clock_sleep(SECONDS);
    }
}

static pid_t *start_clients(struct load wanted)
{
    pid_t *children = test_alloc(MOST_PROCESSES * sizeof *children);
    load = wanted;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED && pipe2(gate, O_CLOEXEC) == 0);
    for (size_t i = 0; i < load.processes; i++) {
        while (!load.threads && i > shared->ready + STARTING_AT_ONCE)
            clock_sleep(MILLISECONDS);
        children[i] = test_fork(be_client, NULL);
    }
    while (shared->ready < load.processes * (load.threads ? load.threads : 1))
        clock_sleep(10 * MILLISECONDS);
    return children;
}

static void end_clients(const pid_t *children)
{
    for (size_t i = 0; i < load.processes; i++)
        test_wait(children[i]);
    close(gate[0]);
    munmap(shared, sizeof *shared);
}

static uint64_t signatures(void)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < MOST_THREADS; i++)
        sum += shared->counts[i].done;
    return sum;
}

static uint64_t processor_time(pid_t process)
{
    clockid_t clock;
    struct timespec time;
    CHECK(clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &time) == 0);
    return (uint64_t)time.tv_sec * SECONDS + (uint64_t)time.tv_nsec;
}

static uint64_t clients_time(const pid_t *children)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < load.processes; i++)
        sum += processor_time(children[i]);
    return sum;
}

static void measure(const struct daemon *daemon, const char *name, struct load wanted)
{
    const pid_t *children = start_clients(wanted);
    close(gate[1]);
    clock_sleep(WARM_UP);
    struct gpuhsm_status before = module_status();
    uint64_t start = clock_now(), done = signatures(), serving = processor_time(daemon->pid),
             calling = clients_time(children);
    clock_sleep(WINDOW);
    done = signatures() - done;
    serving = processor_time(daemon->pid) - serving;
    calling = clients_time(children) - calling;
    double taken = (double)(clock_now() - start);
    struct gpuhsm_status after = module_status();
    shared->stop = true;
    end_clients(children);
    uint64_t on_gpu = after.gpu_operations - before.gpu_operations,
             on_cpu = after.cpu_operations - before.cpu_operations;
    CHECK_MSG(done > 0, "%s: no call ended while it was measured", name);
    test_note(
        "%s, %s: %.0f a second, %.1f%% on the GPU. Cores: %.1f in the daemon, %.1f in clients. For each, "
        "%.2f and "
        "%.2f us of CPU",
        way, name, (double)done * (double)SECONDS / taken, 100.0 * (double)on_gpu / (double)(on_gpu + on_cpu),
        (double)serving / taken, (double)calling / taken, (double)serving / (double)(done * MICROSECONDS),
        (double)calling / (double)(done * MICROSECONDS));
}

static struct daemon *serve(bool over_tls)
{
    const char *store = prepare();
    way = over_tls ? "TLS" : "socket";
    return over_tls ? daemon_start_for_remote_client(store, TOKEN_LABEL) : daemon_start(store);
}

static struct daemon *start(bool over_tls)
{
    struct daemon *daemon = serve(over_tls);
    client_initialize();
    need_engine();
    return daemon;
}

static void measure_throughput(bool over_tls)
{
    const struct daemon *daemon = start(over_tls);
    /* The CPU would take minutes for as much as fills a GPU. */
    const bool on_cpu = strcmp(module_status().engine, "cpu") == 0;
    const size_t batch = on_cpu ? CPU_BATCH : BATCH, sessions = on_cpu ? CPU_SESSIONS : SESSIONS;
    measure(daemon, "one process, 1,024 blocking threads", (struct load){ 1, 1024, 0, 0 });
    measure(daemon, "one process, 256 blocking threads", (struct load){ 1, 256, 0, 0 });
    measure(daemon, "64 processes of 8 threads", (struct load){ 64, 8, 0, 0 });
    measure(daemon, "one process, batches from 2 threads", (struct load){ 1, 2, batch, 0 });
    measure(daemon, "one process, batches from 4 threads", (struct load){ 1, 4, batch, 0 });
    measure(daemon, "one thread, asynchronous sessions", (struct load){ 1, 1, 0, sessions });
}

TEST(throughput_on_the_socket)
{
    measure_throughput(false);
}

TEST(throughput_over_tls)
{
    measure_throughput(true);
}

static int ascending(const void *first, const void *second)
{
    return (*(const double *)first > *(const double *)second) -
           (*(const double *)first < *(const double *)second);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

static double median_milliseconds(void)
{
    double times[LONE_SAMPLES];
    log_in();
    CK_SESSION_HANDLE session = client_open(READ_ONLY);
    struct gpuhsm_request *request = requests_alike(key, 1);
    for (size_t i = 0; i < LONE_SAMPLES; i++) {
        uint64_t start = clock_now();
        CHECK_OK(request_call(session, TO_SIGN, request));
        times[i] = (double)(clock_now() - start) / (double)MILLISECONDS;
    }
    CHECK_SAME(request_output(request), right_signature);
    CHECK_OK(p11->C_Finalize(NULL));
    return median(times, LONE_SAMPLES);
}

/* The ways take turns, since a core's speed drifts by more than they differ. */
TEST(one_caller)
{
    const struct daemon *daemon = serve(true);
    double in_process[LONE_ROUNDS], extra[LONE_ROUNDS], tls[LONE_ROUNDS];
    for (int round = 0; round < LONE_ROUNDS; round++) {
        test_setenv("GPUHSM_SERVERS", NULL);
        test_setenv("GPUHSM_SOCKET", "none");
        in_process[round] = median_milliseconds();
        test_setenv("GPUHSM_SOCKET", daemon->socket);
        extra[round] = median_milliseconds() - in_process[round];
        test_setenv("GPUHSM_SERVERS", daemon->address);
        tls[round] = median_milliseconds() - extra[round] - in_process[round];
    }
    const double typical = median(extra, LONE_ROUNDS), typical_tls = median(tls, LONE_ROUNDS);
    test_note("one caller's median: %.3f ms in process, and %.3f ms more through the daemon (quartiles %.3f "
              "and %.3f)",
              median(in_process, LONE_ROUNDS), typical, extra[LONE_ROUNDS / 4], extra[3 * LONE_ROUNDS / 4]);
    test_note("TLS adds %.3f ms to that (quartiles %.3f and %.3f)", typical_tls, tls[LONE_ROUNDS / 4],
              tls[3 * LONE_ROUNDS / 4]);
}

/* Each has logged in and signed. The logins take most of the time. */
static void measure_idle_clients(bool over_tls)
{
    test_setenv("GPUHSM_TIMEOUT", "60");
    struct daemon *daemon = start(over_tls);
    double before = (double)test_memory_of(daemon->pid).resident;
    const pid_t *children = start_clients((struct load){ MOST_PROCESSES, 0, 0, 0 });
    clock_sleep(8 * SECONDS); /* spare threads end, buffers are released, and the audit log has its counts */
    uint64_t busy = processor_time(daemon->pid);
    clock_sleep(SECONDS);
    busy = processor_time(daemon->pid) - busy;
    test_note("%s, %d idle clients: %.1f MiB more in the daemon, and %.3f ms of CPU in a second", way,
              MOST_PROCESSES, ((double)test_memory_of(daemon->pid).resident - before) / (1 << 20),
              (double)busy / (double)MILLISECONDS);

    daemon_stop(daemon, SIGKILL);
    uint64_t begun = clock_now();
    close(gate[1]);
    daemon_start_again(daemon);
    while (shared->signed_again < MOST_PROCESSES && clock_now() < begun + 60 * SECONDS)
        clock_sleep(MILLISECONDS);
    test_note("after a kill, %zu of them have signed again in %.2f s, the daemon's start included",
              (size_t)shared->signed_again, (double)(clock_now() - begun) / (double)SECONDS);
    shared->stop = true;
    end_clients(children);
}

TEST(idle_clients_and_a_restart_on_the_socket)
{
    measure_idle_clients(false);
}

TEST(idle_clients_and_a_restart_over_tls)
{
    measure_idle_clients(true);
}

/* From the kill to the next signature, for a client with as many sessions as a busy server has threads. */
TEST(pause_when_a_replica_is_killed)
{
    struct daemon *replicas[2] = { serve(true) };
    uint64_t longest = 0;
    replicas[1] =
        daemon_start_tls(replicas[0]->store, "127.0.0.1:0", replicas[0]->identity, replicas[0]->authority);
    test_setenv("GPUHSM_SERVERS", test_format("%s,%s", replicas[0]->address, replicas[1]->address));
    log_in();
    CK_SESSION_HANDLE session = CK_INVALID_HANDLE;
    for (size_t i = 0; i < MOST_THREADS; i++)
        session = client_open(READ_ONLY);
    for (size_t kills = 0; kills < KILLS; kills++) { /* after the first, each hits the one in use */
        struct gpuhsm_request *request = requests_alike(key, 1);
        uint64_t begun = clock_now();
        CHECK_EQ(kill(replicas[kills % 2]->pid, SIGKILL), 0);
        CHECK_OK(request_call(session, TO_SIGN, request));
        uint64_t pause = clock_now() - begun;
        longest = pause > longest ? pause : longest;
        CHECK_SAME(request_output(request), right_signature);
        daemon_stop(replicas[kills % 2], SIGKILL);
        daemon_start_again(replicas[kills % 2]);
    }
    test_note("TLS, %d sessions: the longest pause in %d kills of a replica is %.3f s", MOST_THREADS, KILLS,
              (double)longest / (double)SECONDS);
}
