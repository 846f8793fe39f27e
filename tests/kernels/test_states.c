/* Streams' states: moved once for each job, and never by padding, capture or a failed job. */
#include <math.h>

#include "common/limits.h"
#include "tests/kernels/rig.h"

/* The state is a byte that counts jobs from 5, and then `width` running totals, so unaligned. */
static rig *new_counter(kq_device *device, int width)
{
    return rig_new(
        device,
        "{'name': 'counter', 'dims': {'n': 100000}, 'require_finite': true,"
        " 'inputs': {'x': {'dtype': 'float32', 'shape': ['n']}},"
        " 'constants': {'one': {'dtype': 'uint8', 'shape': [], 'values': 1},"
        "  'five': {'dtype': 'uint8', 'shape': [], 'values': 5}},"
        " 'state': {'jobs': {'dtype': 'uint8', 'shape': [], 'init': 'five', 'next': 'count'},"
        "  'totals': {'dtype': 'float32', 'shape': [%d], 'next': 'sums'}},"
        " 'steps': [{'op': 'ReduceMax', 'in': ['x'], 'out': ['step']},"
        "  {'op': 'Add', 'in': ['totals', 'step'], 'out': ['sums']},"
        "  {'op': 'Add', 'in': ['jobs', 'one'], 'out': ['count']}],"
        " 'outputs': ['count']}",
        width);
}

static kq_state *new_state(rig *counter, kq_bytes bytes)
{
    kq_error err;
    kq_state *state = kq_state_new(counter->model, bytes, &err);
    assert_ok(state, err);
    return state;
}

/* Returns its digest. */
static uint64_t check_state(rig *counter, kq_state *state, int jobs, float total)
{
    kq_error err;
    size_t size = counter->layout->state.size;
    g_autofree uint8_t *bytes = g_malloc(size);
    assert_ok(kq_device_read_states(counter->device, &state, (void *[]){bytes}, 1, &err), err);
    assert_int_equal(bytes[0], (5 + jobs) % 256);
    for (size_t at = 1; at < size; at += sizeof total)
        assert_memory_equal(bytes + at, &total, sizeof total);
    return kq_state_digest((kq_bytes){bytes, size});
}

TEST(a_counter_reads_n_through_capture_eviction_and_padding)
{
    enum {
        STREAMS = 200
    };
    kq_device *device = rig_open_device((kq_device_options){.cache_bytes = 1});
    rig *counter = new_counter(device, 3);
    static const size_t counts[] = {1, 5, 7, 33, STREAMS};
    float steps[STREAMS][2];
    uint8_t outputs[STREAMS];
    int jobs[STREAMS] = {0};
    kq_task tasks[STREAMS];
    for (int i = 0; i < STREAMS; i++) {
        steps[i][0] = steps[i][1] = (float)i;
        tasks[i] = (kq_task){
            .inputs = steps[i], .outputs = &outputs[i], .state = new_state(counter, (kq_bytes){0})};
    }
    for (size_t round = 0; round < 80; round++) {
        size_t count = counts[round / 4 % G_N_ELEMENTS(counts)];
        size_t first = round * 13 % (STREAMS - count + 1);
        rig_resize(counter, 1 + round / 8 % 2, 0);
        rig_launch(counter, tasks + first, count);
        for (size_t i = first; i < first + count; i++)
            assert_int_equal(outputs[i], 5 + ++jobs[i]);
    }
    for (int i = 0; i < STREAMS; i++) {
        assert_int_equal(tasks[i].state_after,
                         check_state(counter, tasks[i].state, jobs[i], (float)(i * jobs[i])));
        kq_state_free(tasks[i].state);
    }
    assert_true(kq_device_get_stats(device).evictions > 0);
    rig_free(counter);
    kq_device_close(device);
}

TEST(states_of_two_sizes_and_more_than_a_batch_are_read_at_once)
{
    enum {
        STREAMS = KQ_MAX_BATCH + 3
    };
    g_autoptr(rig) small = new_counter(rig_device(), 3);
    g_autoptr(rig) large = new_counter(rig_device(), 10000);
    g_autofree kq_state **states = g_new(kq_state *, STREAMS);
    g_autofree uint64_t *digests = g_new(uint64_t, STREAMS);
    g_autoptr(GPtrArray) targets = g_ptr_array_new_with_free_func(g_free);
    rig_resize(small, 1, 0);
    rig_resize(large, 1, 0);
    for (int i = 0; i < STREAMS; i++) {
        rig *counter = i % 100 ? small : large;
        states[i] = new_state(counter, (kq_bytes){0});
        kq_task task = {.inputs = &(float){(float)i}, .outputs = &(uint8_t){0}, .state = states[i]};
        rig_launch(counter, &task, 1);
        digests[i] = task.state_after;
        g_ptr_array_add(targets, g_malloc(counter->layout->state.size));
    }
    kq_error err;
    assert_ok(kq_device_read_states(rig_device(), states, targets->pdata, STREAMS, &err), err);
    for (int i = 0; i < STREAMS; i++) {
        size_t size = (i % 100 ? small : large)->layout->state.size;
        assert_int_equal(kq_state_digest((kq_bytes){targets->pdata[i], size}), digests[i]);
        kq_state_free(states[i]);
    }
}

TEST(a_failed_job_leaves_its_state_and_its_neighbours_alone)
{
    g_autoptr(rig) counter = new_counter(rig_device(), 3);
    rig_resize(counter, 1, 0);
    float steps[] = {2, NAN, 3};
    uint8_t outputs[3];
    kq_task tasks[3];
    for (int i = 0; i < 3; i++)
        tasks[i] = (kq_task){.inputs = &steps[i],
                             .outputs = &outputs[i],
                             .state = new_state(counter, (kq_bytes){0})};
    for (int round = 0; round < 3; round++) {
        rig_launch(counter, tasks, 3);
        assert_null(tasks[0].failure);
        assert_string_equal(tasks[1].failure, "the next state \"totals\" holds NaN or Inf");
        assert_int_equal(tasks[1].state_after, tasks[1].state_before);
    }
    check_state(counter, tasks[1].state, 0, 0);
    steps[1] = 7;
    rig_launch(counter, tasks, 3);
    assert_null(tasks[1].failure);
    for (int i = 0; i < 3; i++) {
        int jobs = i == 1 ? 1 : 4;
        check_state(counter, tasks[i].state, jobs, (float)jobs * steps[i]);
        kq_state_free(tasks[i].state);
    }
}

TEST(a_snapshot_continues_under_another_model_with_the_same_digest)
{
    static const int widths[] = {1, 4095, 4096, 1500000};
    for (size_t i = 0; i < G_N_ELEMENTS(widths); i++) {
        rig *first = new_counter(rig_device(), widths[i]);
        g_autoptr(rig) second = new_counter(rig_device(), widths[i]);
        rig_resize(first, 1, 0);
        rig_resize(second, 1, 0);
        size_t size = first->layout->state.size;
        g_autofree void *snapshot = g_malloc(size);
        kq_task task = {.inputs = &(float){1.5F}, .outputs = &(uint8_t){0}, .snapshot = snapshot};
        kq_state *original = task.state = new_state(first, (kq_bytes){0});
        uint64_t initial = check_state(first, original, 0, 0);
        rig_launch(first, &task, 1);
        rig_free(first);
        uint64_t saved = kq_state_digest((kq_bytes){snapshot, size});
        assert_int_equal(task.state_before, initial);
        assert_int_equal(task.state_after, saved);

        kq_state *states[] = {original, new_state(second, (kq_bytes){snapshot, size})};
        for (size_t j = 0; j < G_N_ELEMENTS(states); j++) {
            task.state = states[j];
            rig_launch(second, &task, 1);
            assert_int_equal(task.state_before, saved);
            assert_int_equal(task.state_after, check_state(second, states[j], 2, 3));
            kq_state_free(states[j]);
        }
    }
}

TEST(launches_in_flight_move_a_state_in_order)
{
    enum {
        STEPS = 400
    };
    kq_error err;
    g_autoptr(rig) counter = new_counter(rig_device(), 64);
    size_t depth = kq_device_depth(counter->device);
    kq_state *stream = new_state(counter, (kq_bytes){0});
    g_autofree float *ones = random_floats(100000, 1, 1, 0);
    uint8_t outputs[STEPS] = {0};
    kq_task tasks[STEPS] = {0};
    kq_launch launches[STEPS];
    for (size_t i = 0; i < STEPS + depth; i++) {
        if (i >= depth)
            assert_ok(kq_device_finish(counter->device, &err), err);
        if (i >= STEPS)
            continue;
        tasks[i] = (kq_task){.inputs = ones, .outputs = &outputs[i], .state = stream};
        launches[i] = (kq_launch){counter->model, {{i % 7 < 3 ? 100000 : 1}}, &tasks[i], 1, 0};
        assert_ok(kq_device_start(counter->device, &launches[i], &err), err);
    }
    for (size_t i = 1; i < STEPS; i++) {
        assert_int_equal(outputs[i], (6 + i) % 256);
        assert_int_equal(tasks[i].state_before, tasks[i - 1].state_after);
    }
    check_state(counter, stream, STEPS, STEPS);
    kq_state_free(stream);
}

TEST(a_state_of_the_wrong_size_is_refused)
{
    kq_error err;
    g_autoptr(rig) counter = new_counter(rig_device(), 1);
    assert_refused(kq_state_new(counter->model, kq_text("abc"), &err), err, KQ_ERR_INVALID,
                   "expected 5 bytes of state, got 3");
}

TEST(the_digest_sees_content_order_and_length)
{
    const uint64_t words[] = {0, 0, 1, 0};
    assert_int_equal(kq_state_digest((kq_bytes){0}), 0);
    assert_int_not_equal(kq_state_digest((kq_bytes){words, 7}),
                         kq_state_digest((kq_bytes){words, 8}));
    assert_int_not_equal(kq_state_digest((kq_bytes){words + 1, 16}),
                         kq_state_digest((kq_bytes){words + 2, 16}));
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(a_counter_reads_n_through_capture_eviction_and_padding),
        cmocka_unit_test(states_of_two_sizes_and_more_than_a_batch_are_read_at_once),
        cmocka_unit_test(a_failed_job_leaves_its_state_and_its_neighbours_alone),
        cmocka_unit_test(a_snapshot_continues_under_another_model_with_the_same_digest),
        cmocka_unit_test(launches_in_flight_move_a_state_in_order),
        cmocka_unit_test(a_state_of_the_wrong_size_is_refused),
        cmocka_unit_test(the_digest_sees_content_order_and_length),
    };
    return run_on_each_device(cases);
}
