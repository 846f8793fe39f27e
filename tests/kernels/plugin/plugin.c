/* A plugin that misbehaves on request. Its input is (action, amount), and its output a copy.
 *
 * KERNQ_TEST_TALLY=PATH appends a line "action amount" for each job that it is given.
 * KERNQ_TEST_BROKEN=1 makes every call abort. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "kernels/kernq_plugin.h"

enum {
    NOTHING,
    SLEEP,
    ABORT,
    HANG,
    VARY,
    FAIL,
    KILL_PARENT,
    OVERRUN, /* on the CPU: writes the amount just past its output */
};

enum {
    HANG_MS = 30000
};

static void sleep_ms(double milliseconds)
{
    long long nanoseconds = (long long)(milliseconds * 1e6);
    struct timespec left = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    while (nanoseconds > 0 && nanosleep(&left, &left) != 0)
        continue;
}

static void crash(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    abort();
}

static void tally(const float *request)
{
    const char *path = getenv("KERNQ_TEST_TALLY");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (!file)
        return;
    fprintf(file, "%.9g %.9g\n", request[0], request[1]);
    fclose(file);
}

/* Turns a request into its reply, and returns a reason if the job fails. */
static const char *act(float *pair)
{
    const char *broken = getenv("KERNQ_TEST_BROKEN");
    int action = pair[0] >= NOTHING && pair[0] <= OVERRUN ? (int)pair[0] : NOTHING;
    unsigned noise = 0;
    tally(pair);
    if (action == ABORT || (broken && strcmp(broken, "1") == 0))
        crash();
    if (action == SLEEP || action == HANG)
        sleep_ms(action == HANG ? (double)HANG_MS : pair[1]);
    if (action == VARY && getrandom(&noise, sizeof noise, 0) > 0)
        pair[1] = (float)noise;
    if (action == KILL_PARENT) {
        kill(getppid(), SIGKILL);
        raise(SIGKILL);
    }
    return action == FAIL ? "the test plugin was asked to fail" : NULL;
}

static int is_pair(const kernq_plugin_tensor *tensor)
{
    return strcmp(tensor->dtype, "float32") == 0 && tensor->rank == 1 && tensor->shape[0] == 2;
}

static const char *plan(const kernq_plugin_call *call, int on_gpu, void **context)
{
    if (call->input_count != 1 || call->output_count != 1 || !is_pair(call->inputs) ||
        !is_pair(call->outputs))
        return "expected one input and one output, both float32 [2]";
    *context = on_gpu ? dlopen("libcuda.so.1", RTLD_NOW) : NULL;
    return NULL;
}

static void *pair_of(const kernq_plugin_tensor *tensor, size_t job)
{
    return (char *)tensor->data + job * tensor->job_stride;
}

static void run(void *context, const kernq_plugin_call *call)
{
    (void)context;
    for (size_t job = 0; job < call->job_count; job++) {
        float *pair = pair_of(call->outputs, job);
        memcpy(pair, pair_of(call->inputs, job), 2 * sizeof(float));
        call->failures[job] = act(pair);
        if (pair[0] == OVERRUN)
            pair[2] = pair[1];
    }
}

/* Copies to and from ordinary host memory return once that memory is done with. */
static void enqueue(void *driver, const kernq_plugin_call *call)
{
    int (*copy)(void *, const void *, size_t, void *) = dlsym(driver, "cuMemcpyAsync");
    int (*wait)(void *) = dlsym(driver, "cuStreamSynchronize");
    for (size_t job = 0; job < call->job_count; job++) {
        float pair[2] = {0};
        copy(pair, pair_of(call->inputs, job), sizeof pair, call->stream);
        wait(call->stream);
        call->failures[job] = act(pair);
        copy(pair_of(call->outputs, job), pair, sizeof pair, call->stream);
    }
}

const kernq_plugin kernq_plugin_entry = {
    .abi = KERNQ_PLUGIN_ABI, .name = "test", .plan = plan, .run = run, .enqueue = enqueue};
