/* The CPU backend. A launch runs to its end within `start`. */
#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/limits.h"
#include "kernels/cpu/cpu.h"

enum {
    MAX_GROUP = 128
};

#define GROUP_BYTES (4 * KQ_MIB)

static void run_each_job(const kq_cpu_group *group, const kq_node *node,
                         void *prepared G_GNUC_UNUSED)
{
    kq_place places[KQ_MAX_OPERANDS];
    kq_host_job part = {.tiles = group->cpu->registers};
    for (int i = 0; i < node->operand_count; i++)
        places[i] = kq_frame_operand(&group->frame, node, i);
    for (size_t job = 0; job < group->count; job++) {
        for (int i = 0; i < node->operand_count; i++)
            part.operands[i] = kq_place_of_job(places[i], job);
        part.seed = group->tasks[job].seed;
        part.failed = &group->failed[job];
        kq_host_run(node, &part);
    }
}

static const kq_cpu_kind simple = {.run = run_each_job};

static void *prepare_plugin(kq_cpu *cpu, kq_program *program G_GNUC_UNUSED, const kq_node *node,
                            kq_error *err)
{
    return kq_plugin_step_new(cpu->base.plugins, node, err);
}

static void run_plugin(const kq_cpu_group *group, const kq_node *node G_GNUC_UNUSED, void *step)
{
    kq_plugin_step_call(step, &group->frame, group->tasks, group->count, NULL);
}

static void release_plugin(void *step)
{
    kq_plugin_step_free(step);
}

static const kq_cpu_kind plugin = {prepare_plugin, run_plugin, release_plugin};

static void *prepare_look(kq_cpu *cpu G_GNUC_UNUSED, kq_program *program,
                          const kq_node *node G_GNUC_UNUSED, kq_error *err G_GNUC_UNUSED)
{
    return program;
}

static void run_look(const kq_cpu_group *group, const kq_node *node, void *program)
{
    int64_t idle_since_us = kq_clock_us();
    g_autofree const void **operands = g_new(const void *, node->operand_count);
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = kq_place_of_job(kq_frame_operand(&group->frame, node, i), 0);
    kq_program_look(program, node, operands, idle_since_us,
                    group->failed[0] || group->tasks[0].failure);
}

static const kq_cpu_kind look = {prepare_look, run_look};

/* A pipeline with a Kernel step never gets here: kq_model_load checks the platform. */
static const kq_cpu_kind *const kinds[KQ_NODE_KIND_COUNT] = {
    [KQ_NODE_MAP] = &simple,
    [KQ_NODE_SCAN] = &simple,
    [KQ_NODE_SCATTER] = &simple,
    [KQ_NODE_TENSOR_PRODUCT] = &kq_cpu_layer,
    [KQ_NODE_CONVOLUTION] = &kq_cpu_layer,
    [KQ_NODE_NORMALIZATION] = &kq_cpu_layer,
    [KQ_NODE_ATTENTION] = &kq_cpu_layer,
    [KQ_NODE_PRODUCT] = &kq_cpu_product,
    [KQ_NODE_FOURIER] = &kq_cpu_fourier,
    [KQ_NODE_PLUGIN] = &plugin,
    [KQ_NODE_LOOK] = &look,
};

/* The features by which the C library picks its math functions. */
static const char *math_features(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("fma") && __builtin_cpu_supports("avx2"))
        return " fma";
    return __builtin_cpu_supports("fma4") ? " fma4" : "";
#else
    return "";
#endif
}

static kq_engine *open_cpu(const kq_device_options *options, int ordinal G_GNUC_UNUSED,
                           GString *description, kq_error *err G_GNUC_UNUSED)
{
    struct utsname system;
    uname(&system);
    g_string_append_printf(description, KQ_PART_SEPARATOR "cpu=%s%s" KQ_PART_SEPARATOR "libm=%s",
                           system.machine, math_features(), gnu_get_libc_version());
    kq_cpu_describe_blas(description);
    g_string_append(description, KQ_PART_SEPARATOR "fft=KISS FFT " KQ_KISSFFT_VERSION);
    g_string_append(description, KQ_PART_SEPARATOR "dnn=BLAS");

    size_t installed = (size_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    kq_cpu *cpu = g_new0(kq_cpu, 1);
    cpu->base.depth = 1;
    cpu->base.stats.memory_bytes = options->memory_bytes ? options->memory_bytes : installed;
    cpu->chunkings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    cpu->registers = g_aligned_alloc0(KQ_MAX_TERMS, KQ_TILE_BYTES, KQ_WEIGHT_ALIGNMENT);
    return &cpu->base;
}

static void close_cpu(kq_engine *engine)
{
    kq_cpu *cpu = (kq_cpu *)engine;
    g_hash_table_unref(cpu->chunkings);
    g_aligned_free(cpu->registers);
    free(cpu->arena);
    g_free(cpu);
}

/* Gives up the arena, which holds nothing between launches. */
static void *allocate(kq_cpu *cpu, size_t size, kq_error *err)
{
    g_clear_pointer(&cpu->arena, free);
    cpu->arena_bytes = 0;
    size_t available = cpu->base.stats.memory_bytes - cpu->resident_bytes;
    void *memory = NULL;
    if (size <= available && posix_memalign(&memory, KQ_WEIGHT_ALIGNMENT, MAX(size, 1)) == 0)
        return memory;
    kq_report_out_of_memory(size, available, err);
    return NULL;
}

static bool load(kq_engine *engine, kq_resident *resident, kq_bytes weights, kq_bytes constants,
                 kq_error *err)
{
    kq_cpu *cpu = (kq_cpu *)engine;
    char *memory = allocate(cpu, resident->size, err);
    if (!memory)
        return false;
    if (weights.size)
        memcpy(memory, weights.data, weights.size);
    if (constants.size)
        memcpy(memory + resident->constants_offset, constants.data, constants.size);
    resident->address = (uintptr_t)memory;
    cpu->resident_bytes += resident->size;
    return true;
}

static void unload(kq_engine *engine, kq_resident *resident)
{
    ((kq_cpu *)engine)->resident_bytes -= resident->size;
    free((void *)resident->address);
}

static bool compile(kq_engine *engine, kq_program *program, kq_error *err)
{
    const GPtrArray *nodes = program->plan->nodes;
    void **prepared = g_new0(void *, nodes->len);
    program->code = prepared;
    for (size_t i = 0; i < nodes->len; i++) {
        const kq_node *node = nodes->pdata[i];
        if (!kinds[node->kind]->prepare)
            continue;
        prepared[i] = kinds[node->kind]->prepare((kq_cpu *)engine, program, node, err);
        if (!prepared[i])
            return kq_fail_in_step(program->plan->pipeline, node->step, err);
    }
    return true;
}

static void discard(kq_engine *engine G_GNUC_UNUSED, kq_program *program)
{
    void **prepared = program->code;
    for (size_t i = 0; i < program->plan->nodes->len; i++) {
        const kq_node *node = program->plan->nodes->pdata[i];
        if (prepared[i] && kinds[node->kind]->release)
            kinds[node->kind]->release(prepared[i]);
    }
    g_free(prepared);
}

static void begin_job(const kq_cpu_group *group, size_t job)
{
    const kq_plan *plan = group->frame.plan;
    kq_task *task = &group->tasks[job];
    group->failed[job] = 0;
    kq_frame_unpack(&group->frame, plan->inputs, &plan->layout->inputs, job, task->inputs);
    if (!plan->layout->state.size)
        return;
    kq_frame_unpack(&group->frame, plan->states, &plan->layout->state, job, task->state->host);
    task->state_before = kq_state_digest((kq_bytes){task->state->host, task->state->size});
}

static void end_job(const kq_cpu_group *group, const kq_program *program, size_t job)
{
    const kq_plan *plan = program->plan;
    kq_task *task = &group->tasks[job];
    if (!task->failure && group->failed[job])
        task->failure = kq_program_reason(program, group->failed[job] - 1);
    kq_frame_pack(&group->frame, plan->outputs, &plan->layout->outputs, job, task->outputs);
    if (!plan->layout->state.size)
        return;
    kq_state *state = task->state;
    if (!task->failure)
        kq_frame_pack(&group->frame, plan->next_states, &plan->layout->state, job, state->host);
    task->state_after = kq_state_digest((kq_bytes){state->host, state->size});
    if (task->snapshot)
        memcpy(task->snapshot, state->host, state->size);
}

static void run_group(const kq_cpu_group *group, const kq_program *program)
{
    void **prepared = program->code;
    for (size_t job = 0; job < group->count; job++)
        begin_job(group, job);
    for (size_t i = 0; i < program->plan->nodes->len; i++) {
        const kq_node *node = program->plan->nodes->pdata[i];
        kinds[node->kind]->run(group, node, prepared[i]);
    }
    for (size_t job = 0; job < group->count; job++)
        end_job(group, program, job);
}

static bool set_up_frame(kq_cpu *cpu, const kq_program *program, size_t count, kq_frame *frame,
                         kq_error *err)
{
    const size_t *bytes = program->plan->space_bytes;
    size_t job_bytes = bytes[KQ_SPACE_INPUTS] + bytes[KQ_SPACE_OUTPUTS] + bytes[KQ_SPACE_SCRATCH];
    size_t capacity = CLAMP(GROUP_BYTES / (job_bytes + 1), 1, MIN(count, MAX_GROUP));
    if (!cpu->arena || cpu->arena_bytes < capacity * job_bytes) {
        cpu->arena = allocate(cpu, capacity * job_bytes, err);
        if (!cpu->arena)
            return false;
        cpu->arena_bytes = capacity * job_bytes;
    }
    *frame = kq_program_frame(program, capacity);
    uintptr_t address = (uintptr_t)cpu->arena;
    for (int space = KQ_SPACE_INPUTS; space < KQ_SPACE_COUNT; space++) {
        frame->spaces[space] = address;
        address += capacity * bytes[space];
    }
    return true;
}

static bool start(kq_engine *engine, kq_program *program, kq_launch *launch, kq_error *err)
{
    int64_t started_us = kq_clock_us();
    size_t failed[MAX_GROUP] = {0};
    kq_cpu_group group = {.cpu = (kq_cpu *)engine, .failed = failed};
    if (!set_up_frame(group.cpu, program, launch->count, &group.frame, err))
        return false;
    for (size_t done = 0; done < launch->count; done += group.count) {
        group.tasks = launch->tasks + done;
        group.count = MIN(launch->count - done, group.frame.capacity);
        run_group(&group, program);
    }
    launch->device_ns = MAX(kq_clock_us() - started_us, 1) * 1000;
    engine->stats.eager_graphs_off++;
    return true;
}

static bool ready(kq_engine *engine G_GNUC_UNUSED)
{
    return true;
}

static bool finish(kq_engine *engine G_GNUC_UNUSED, kq_error *err G_GNUC_UNUSED)
{
    return true;
}

const kq_backend kq_backend_entry = {
    .open = open_cpu,
    .close = close_cpu,
    .load = load,
    .unload = unload,
    .compile = compile,
    .discard = discard,
    .start = start,
    .ready = ready,
    .finish = finish,
};
