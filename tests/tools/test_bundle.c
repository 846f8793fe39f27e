/* Bundles as a stranger could write them: with sound checksums, and anything inside. */
#include "tests/support/testing.h"
#include "tools/replay/bundle.h"
#include "tools/replay/replay.h"

enum {
    VERSION,
    PLATFORM,
    FIRST_JOB,
    SECOND_JOB,
    END,
    CUE_COUNT,
    TAMPERINGS = 400,
};

static const char SUMS[] =
    "{'name': 'sums', 'dims': {'n': 4}, 'inputs': {'x': {'dtype': 'float32', 'shape': ['n']}},"
    " 'state': {'sum': {'dtype': 'float32', 'shape': [1], 'next': 'y'}}, 'outputs': ['y'],"
    " 'steps': [{'op': 'ReduceSum', 'in': ['x'], 'out': ['s']},"
    "           {'op': 'Add', 'in': ['sum', 's'], 'out': ['y']}]}";

static const char KERNEL[] =
    "{'name': 'code', 'inputs': {}, 'outputs': ['y'], 'sources': {'k.cu': ''}, 'steps': ["
    " {'op': 'Kernel', 'in': [], 'out': ['y'], 'attrs': {'source': 'k.cu', 'entry': 'k',"
    "  'threads': [1], 'block': [1], 'args': [], 'out_types': [{'dtype': 'int8', 'shape': []}]}}]}";

static const float NUMBERS[] = {1, 2, 3, 6, 9, 0, 0, 0, 0, 0};
static const uint32_t LENGTH = 2;

typedef struct {
    kq_cue cues[CUE_COUNT];
    char definition[sizeof SUMS + sizeof KERNEL];
} script;

static void write_script(script *self, const char *definition)
{
    kq_job_cue job = {.id = 1,
                      .version = 1,
                      .platform = 1,
                      .status = KQ_DONE,
                      .dims = {&LENGTH, sizeof LENGTH},
                      .inputs = {NUMBERS, 2 * sizeof(float)},
                      .outputs = {&NUMBERS[3], sizeof(float)},
                      .slot = 1,
                      .start = KQ_START_GIVEN,
                      .state = {&NUMBERS[2], sizeof(float)}};
    g_strlcpy(self->definition, definition, sizeof self->definition);
    g_strdelimit(self->definition, "'", '"');
    self->cues[VERSION] = (kq_cue){KQ_CUE_VERSION, .version = {1, kq_text(self->definition)}};
    self->cues[PLATFORM] = (kq_cue){KQ_CUE_PLATFORM, .platform = {1, kq_text("elsewhere")}};
    self->cues[FIRST_JOB] = (kq_cue){KQ_CUE_JOB, .job = job};
    job.id = 2;
    job.start = KQ_START_CONTINUED;
    job.outputs.data = &NUMBERS[4];
    self->cues[SECOND_JOB] = (kq_cue){KQ_CUE_JOB, .job = job};
    self->cues[END] = (kq_cue){KQ_CUE_END};
}

static bool give_script(const void *data, kq_cue_sink sink, kq_error *err)
{
    for (size_t i = 0; i < CUE_COUNT; i++)
        if (!sink.take(&((const script *)data)->cues[i], sink.data, err))
            return false;
    return true;
}

static bool replay_script(const char *folder, const script *cues, bool trusts_kernels,
                          kq_replay_report *report, kq_error *err)
{
    g_autofree char *path = g_build_filename(folder, "bundle", NULL);
    kq_bundle_contents contents;
    FILE *file = fopen(path, "we");
    bool ok = kq_bundle_write(file, (kq_cue_source){give_script, cues}, &contents, err);
    fclose(file);
    kq_replay_options options = {.bundle = path,
                                 .trusts_kernels = trusts_kernels,
                                 .device.name = "cpu",
                                 .in_process = true,
                                 .shows_steps = true};
    kq_replay_result result = {0};
    ok = ok && kq_replay(&options, &result, err);
    json_decref(result.inspection);
    *report = result.report;
    return ok;
}

static void a_sound_bundle_replays_and_one_that_lies_is_refused(void **state)
{
    kq_error err;
    kq_replay_report report;
    script sound;
    write_script(&sound, SUMS);
    assert_ok(replay_script(*state, &sound, false, &report, &err), err);
    assert_int_equal(report.close, 2);

    script lying = sound;
    lying.cues[SECOND_JOB].job.inputs.size = 1;
    assert_refused(replay_script(*state, &lying, false, &report, &err), err, KQ_ERR_INVALID,
                   "job 2: its sizes");
    lying = sound;
    lying.cues[FIRST_JOB].job.slot = UINT32_MAX;
    assert_refused(replay_script(*state, &lying, false, &report, &err), err, KQ_ERR_INVALID,
                   "slot");
    lying = sound;
    lying.cues[FIRST_JOB].job.dims.data = &(uint32_t){5};
    assert_refused(replay_script(*state, &lying, false, &report, &err), err, KQ_ERR_INVALID,
                   "dimensions");
}

static void a_job_with_no_data_is_skipped_with_those_that_follow_from_it(void **state)
{
    kq_error err;
    kq_replay_report report;
    script cues;
    write_script(&cues, SUMS);
    cues.cues[FIRST_JOB].job.obstacle = kq_text("it was erased");
    cues.cues[FIRST_JOB].job.inputs = (kq_bytes){0};
    assert_ok(replay_script(*state, &cues, false, &report, &err), err);
    assert_int_equal(report.skipped, 2);
    assert_string_equal(report.first_skipped.message, "it was erased");
}

static void kernel_code_needs_trust(void **state)
{
    kq_error err;
    kq_replay_report report;
    script cues;
    write_script(&cues, KERNEL);
    assert_refused(replay_script(*state, &cues, false, &report, &err), err, KQ_ERR_DENIED,
                   "--trust-kernels");
    assert_ok(replay_script(*state, &cues, true, &report, &err), err);
    assert_contains(report.first_skipped.message, "needs a GPU");
}

static void tamper(script *self, GRand *random)
{
    static const uint64_t numbers[] = {0, 1, 2, 3, 4, UINT32_MAX, INT64_MAX, UINT64_MAX};
    kq_cue *cue = &self->cues[g_rand_int_range(random, 0, END)];
    kq_schema schema = kq_cue_schema(cue->type);
    const kq_field *field = &schema.fields[g_rand_int_range(random, 0, (int)schema.count)];
    void *member = (char *)cue + field->offset;
    int choice = g_rand_int_range(random, 0, G_N_ELEMENTS(numbers));
    if (field->type == KQ_FLAG)
        *(bool *)member = true;
    else if (field->type == KQ_UINT || field->type == KQ_INT)
        *(uint64_t *)member = numbers[choice];
    else
        *(kq_bytes *)member = (kq_bytes){choice ? NUMBERS : NULL, choice / 2 * sizeof(float)};
}

static void any_values_give_a_verdict_or_a_refusal(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    size_t refusals = 0;
    for (size_t round = 0; round < TAMPERINGS; round++) {
        kq_error err;
        kq_replay_report report;
        script cues;
        write_script(&cues, SUMS);
        for (size_t i = 0; i <= round % 3; i++)
            tamper(&cues, random);
        if (replay_script(*state, &cues, false, &report, &err))
            continue;
        refusals++;
        if (err.code != KQ_ERR_INVALID && err.code != KQ_ERR_TOO_LARGE)
            fail_msg("round %zu: %s", round, err.message);
    }
    assert_in_range(refusals, TAMPERINGS / 4, TAMPERINGS - TAMPERINGS / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_sound_bundle_replays_and_one_that_lies_is_refused),
        folder_test(a_job_with_no_data_is_skipped_with_those_that_follow_from_it),
        folder_test(kernel_code_needs_trust),
        folder_test(any_values_give_a_verdict_or_a_refusal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
