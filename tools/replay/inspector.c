#include "tools/replay/inspector.h"

#include <inttypes.h>

#include "common/clock.h"
#include "tools/cli/print.h"
#include "tools/cli/save.h"
#include "tools/replay/notes.h"
#include "tools/replay/stepper.h"

#define MAX_REPEATS 16
#define REPEATING_US KQ_SECOND

/* A tensor as the first run made it. */
typedef struct {
    size_t row;
    size_t step; /* from 1; 0 for inputs and state */
    const char *op;
    const char *name;
    kq_tensor tensor;
    int64_t elapsed_us; /* of its step, in the quickest run */
} exhibit;

/* The first exhibit that another run made differently. */
typedef struct {
    const exhibit *exhibit;
    kq_gap gap;
} parting;

typedef struct {
    const kq_replay_options *options;
    const kq_subject *subject;
    kq_logbook *logbook;
    kq_stepper stepper;
    GPtrArray *exhibits;
    GHashTable *by_name;
    GHashTable *unmatched; /* of the names to dump */
    kq_error problem;      /* met while the device was waiting */

    bool has_failed;
    bool has_nan;
    bool has_inf;
    bool is_explained; /* some finding can account for a difference */

    /* Of the runs that are being compared with the first. */
    bool is_repeat;
    const kq_tolerance *tolerance;
    parting in_bits;
    parting past_tolerance;
} inspection;

#define note_finding(self, kind, exhibit, ...)                                                     \
    kq_note_finding((self)->logbook->notes_fd, kind, (exhibit)->step,                              \
                    (exhibit)->step ? (exhibit)->op : NULL, __VA_ARGS__)

static void free_exhibit(void *data)
{
    g_free((void *)((exhibit *)data)->tensor.data.data);
    g_free(data);
}

/* --- The first run -------------------------------------------------------------------------- */

static bool is_dumped(inspection *self, const exhibit *shown)
{
    const char *const *names = self->options->dump_names;
    g_autofree char *number = g_strdup_printf("%zu", shown->step);
    g_hash_table_remove(self->unmatched, shown->name);
    if (shown->step)
        g_hash_table_remove(self->unmatched, number);
    return self->options->dump_dir &&
           (!names || shown->step == 0 || g_strv_contains(names, shown->name) ||
            g_strv_contains(names, number));
}

static json_t *describe(const exhibit *shown, const kq_census *census)
{
    const kq_tensor *tensor = &shown->tensor;
    bool is_integer = kq_dtype_kind(tensor->dtype) != 'f';
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        json_array_append_new(shape, json_integer(tensor->shape.dims[axis]));
    json_t *row = json_pack("{s:o*, s:s, s:o, s:s, s:o, s:I, s:I}", "step",
                            shown->step ? json_integer((json_int_t)shown->step) : NULL, "op",
                            shown->op, "name", kq_json_of_text(shown->name), "dtype",
                            kq_dtype_name(tensor->dtype), "shape", shape, "nan",
                            (json_int_t)census->nan_count, "inf", (json_int_t)census->inf_count);
    if (census->finite_count) {
        json_object_set_new(row, "min", kq_json_of_number(census->min, is_integer));
        json_object_set_new(row, "max", kq_json_of_number(census->max, is_integer));
        json_object_set_new(row, "mean", kq_json_of_number(census->mean, false));
    }
    return row;
}

/* An infinity may be meant, as in a mask, so the first NaN is found too. */
static void check_finite(inspection *self, const exhibit *shown, const kq_census *census)
{
    bool is_first_nan = census->nan_count && !self->has_nan;
    bool is_first_inf = census->inf_count && !self->has_inf && !self->has_nan;
    self->has_nan |= is_first_nan;
    self->has_inf |= is_first_inf;
    if (!is_first_nan && !is_first_inf)
        return;
    const char *kind = is_first_nan ? "nan" : "inf";
    const char *word = is_first_nan ? "NaN" : "Inf";
    size_t count = is_first_nan ? census->nan_count : census->inf_count;
    int64_t total = kq_shape_count(&shown->tensor.shape);
    if (shown->step)
        note_finding(self, kind, shown,
                     "makes the first %s, in %zu of the %" PRId64 " elements of %s", word, count,
                     total, shown->name);
    else
        note_finding(self, kind, shown,
                     "the %s %s already holds %s, in %zu of its %" PRId64 " elements", shown->op,
                     shown->name, word, count, total);
}

static void add_exhibit(inspection *self, exhibit shown)
{
    kq_bytes *data = &shown.tensor.data;
    data->data = g_memdup2(data->data, data->size);
    shown.row = self->exhibits->len;
    exhibit *kept = g_memdup2(&shown, sizeof shown);
    g_ptr_array_add(self->exhibits, kept);
    g_hash_table_insert(self->by_name, (char *)kept->name, kept);

    kq_census census = kq_census_of(&kept->tensor);
    json_t *row = describe(kept, &census);
    if (is_dumped(self, kept) && !self->problem.code) {
        g_autofree char *path =
            kq_save_tensor(self->options->dump_dir, kept->name, &kept->tensor, &self->problem);
        json_object_set_new(row, "file", kq_json_of_text(path));
    }
    kq_note_row(self->logbook->notes_fd, kept->row, row);
    check_finite(self, kept, &census);
}

static void add_ports(inspection *self, const char *role, const kq_ports *ports, const void *packed)
{
    for (size_t i = 0; i < ports->count; i++) {
        const kq_port *port = &ports->ports[i];
        add_exhibit(
            self,
            (exhibit){.op = role, .name = port->name, .tensor = kq_port_tensor(port, packed)});
    }
}

static void add_given(inspection *self)
{
    const kq_trial *trial = &self->subject->trial;
    const kq_edition *edition = trial->variant->edition;
    const kq_layout *layout = trial->variant->layout;
    g_autofree void *initial =
        kq_pipeline_initial_state(edition->pipeline, kq_edition_weights(edition));
    add_ports(self, "input", &layout->inputs, trial->inputs.data);
    add_ports(self, "state", &layout->state, trial->state.data ? trial->state.data : initial);
}

static void see_first(const kq_sight *sight, void *data)
{
    inspection *self = data;
    const kq_pipeline *pipeline = self->subject->trial.variant->edition->pipeline;
    exhibit shown = {.step = sight->step + 1,
                     .op = kq_pipeline_step_op(pipeline, sight->step),
                     .elapsed_us = sight->elapsed_us};
    for (size_t i = 0; i < sight->count; i++) {
        shown.name = sight->names[i];
        shown.tensor = sight->tensors[i];
        add_exhibit(self, shown);
    }
    if (sight->overrun)
        note_finding(self, "overrun", &shown, "writes past the end of %s", sight->overrun);
    if (sight->has_failed && !self->has_failed)
        note_finding(self, "failure", &shown, "fails the job");
    self->has_failed |= sight->has_failed;
    self->is_explained |= sight->overrun || sight->has_failed;
}

static bool run_first(inspection *self, kq_error *err)
{
    add_given(self);
    self->stepper.see = see_first;
    if (!kq_stepper_load(&self->stepper, err) || !kq_stepper_run(&self->stepper, err))
        return false;
    if (self->problem.code) {
        *err = self->problem;
        return false;
    }
    for (const char *const *name = self->options->dump_names; name && *name; name++)
        if (g_hash_table_contains(self->unmatched, *name))
            return kq_fail(err, KQ_ERR_NOT_FOUND,
                           "--only: no step or tensor is called \"%s\"; --steps lists them", *name);
    return true;
}

/* --- Later runs ----------------------------------------------------------------------------- */

static void note_parting(parting *first, const exhibit *shown, const kq_gap *gap)
{
    if (!first->exhibit || shown->row < first->exhibit->row)
        *first = (parting){shown, *gap};
}

static void see_again(const kq_sight *sight, void *data)
{
    inspection *self = data;
    for (size_t i = 0; i < sight->count; i++) {
        exhibit *shown = g_hash_table_lookup(self->by_name, sight->names[i]);
        if (!shown)
            continue;
        kq_gap gap = {0};
        kq_gap_add(&gap, shown->name, &sight->tensors[i], &shown->tensor, self->tolerance);
        if (gap.changed)
            note_parting(&self->in_bits, shown, &gap);
        if (gap.exceeding)
            note_parting(&self->past_tolerance, shown, &gap);
        if (self->is_repeat)
            shown->elapsed_us = MIN(shown->elapsed_us, sight->elapsed_us);
        else
            kq_note_row(self->logbook->notes_fd, shown->row,
                        json_pack("{s:o}", "error", kq_json_of_number(gap.largest_error, false)));
    }
}

static void find_parting(inspection *self, const char *kind, const char *claim, const char *other,
                         const parting *first)
{
    const exhibit *shown = first->exhibit;
    self->is_explained = true;
    if (first->gap.is_misshapen)
        note_finding(self, kind, shown, "%s %s: %s has another shape", claim, other, shown->name);
    else
        note_finding(self, kind, shown,
                     "%s %s: %zu of the %" PRId64 " elements of %s differ, by up to %.3g", claim,
                     other, first->gap.changed, kq_shape_count(&shown->tensor.shape), shown->name,
                     first->gap.largest_error);
}

static bool repeat(inspection *self, kq_error *err)
{
    int64_t end_us = kq_clock_us() + REPEATING_US;
    self->stepper.see = see_again;
    self->is_repeat = true;
    for (int i = 0; i < MAX_REPEATS && (i == 0 || kq_clock_us() < end_us); i++)
        if (!kq_stepper_run(&self->stepper, err))
            return false;
    self->is_repeat = false;
    for (size_t row = 0; row < self->exhibits->len; row++) {
        const exhibit *shown = self->exhibits->pdata[row];
        if (shown->step)
            kq_note_row(self->logbook->notes_fd, row,
                        json_pack("{s:I}", "time_us", (json_int_t)shown->elapsed_us));
    }
    if (self->in_bits.exhibit)
        find_parting(self, "varies", "is the first to vary", "from run to run", &self->in_bits);
    return true;
}

/* Steps that are kept apart must give the bits that they give when fused. */
static bool check_against_fused(inspection *self, kq_error *err)
{
    kq_stepper *stepper = &self->stepper;
    kq_task stepped = stepper->task;
    uint64_t digest = kq_digest(kq_buffer_bytes(&stepper->outputs));
    stepper->see = NULL;
    if (!kq_stepper_run(stepper, err))
        return false;
    if (digest != kq_digest(kq_buffer_bytes(&stepper->outputs)) ||
        stepped.state_after != stepper->task.state_after)
        note_finding(
            self, "disturbed", &(exhibit){0},
            "it gives other bits step by step than in one go, as code does that reads outside its "
            "tensors");
    return true;
}

static bool compare_with(inspection *self, kq_device *device, const kq_trial *trial,
                         const char *other, kq_error *err)
{
    g_auto(kq_stepper) stepper = {self->logbook, device, trial, .see = see_again, .data = self};
    g_strlcpy(self->logbook->step.run, other, sizeof self->logbook->step.run);
    self->tolerance = kq_replay_tolerance(self->options, device != self->stepper.device);
    self->in_bits = (parting){0};
    self->past_tolerance = (parting){0};
    if (!kq_stepper_load(&stepper, err) || !kq_stepper_run(&stepper, err))
        return kq_fail_in(err, "%s", other);
    if (!self->in_bits.exhibit)
        note_finding(self, "agrees", &(exhibit){0}, "every step has the same bits as in %s", other);
    else
        find_parting(self, "parts", "is the first to part from", other, &self->in_bits);
    if (self->tolerance && self->past_tolerance.exhibit)
        find_parting(self, "exceeds", "is the first to be past the tolerance from", other,
                     &self->past_tolerance);
    return true;
}

static bool compare_with_recorded(inspection *self, kq_error *err)
{
    const kq_subject *subject = self->subject;
    kq_device *device = self->stepper.device;
    if (!kq_replay_is_experiment(self->options) || subject->ending.failure.data ||
        !kq_edition_try(subject->recorded.variant->edition, kq_device_description(device)))
        return true;
    return compare_with(self, device, &subject->recorded, "the recorded job", err);
}

static bool compare_with_device(inspection *self, kq_error *err)
{
    kq_device_options options = self->options->device;
    options.name = self->options->other_device;
    if (!options.name)
        return true;
    g_autofree char *other = g_strconcat("the run on ", options.name, NULL);
    kq_device *device = kq_device_open(&options, err);
    bool ok = device && compare_with(self, device, &self->subject->trial, other, err);
    kq_device_close(device);
    if (!ok && err->code == KQ_ERR_UNAVAILABLE)
        err->code = KQ_ERR_INVALID;
    return ok;
}

/* Says what is left to suspect when a job differs from its record and no step shows why. */
static void explain_otherwise(inspection *self)
{
    const kq_ending *recorded = &self->subject->ending;
    const kq_terms *terms = &self->subject->terms;
    const kq_task *task = &self->stepper.task;
    const kq_ports *ports = &recorded->layout->outputs;
    if (kq_replay_is_experiment(self->options) || recorded->failure.data || task->failure)
        return;
    kq_gap gap = kq_gap_between(ports, recorded->outputs, ports, task->outputs, terms->tolerance);
    if (terms->compares_state && task->state_before != recorded->state_before)
        note_finding(
            self, "inherited", &(exhibit){0},
            "its state had strayed before it began: replay its stream to find the job that did it");
    else if (self->is_explained || !gap.exceeding)
        return;
    else if (terms->is_foreign)
        note_finding(self, "foreign", &(exhibit){0},
                     "--compare finds the step, on a machine that has both devices");
    else
        note_finding(
            self, "steady", &(exhibit){0},
            "it gives the same bits on every run now, so the recorded run was disturbed: by a "
            "neighbour that wrote out of bounds, a rare race or the hardware");
}

bool kq_inspect(const kq_replay_options *options, kq_logbook *logbook, kq_device *device,
                const kq_subject *subject, kq_error *err)
{
    inspection self = {.options = options,
                       .subject = subject,
                       .logbook = logbook,
                       .stepper = {logbook, device, &subject->trial, .data = &self},
                       .exhibits = g_ptr_array_new_with_free_func(free_exhibit),
                       .by_name = g_hash_table_new(g_str_hash, g_str_equal),
                       .unmatched = g_hash_table_new(g_str_hash, g_str_equal)};
    for (const char *const *name = options->dump_names; name && *name; name++)
        g_hash_table_add(self.unmatched, (char *)*name);
    bool ok = run_first(&self, err) && repeat(&self, err) &&
              (self.is_explained || check_against_fused(&self, err)) &&
              compare_with_recorded(&self, err) && compare_with_device(&self, err);
    if (ok)
        explain_otherwise(&self);
    kq_stepper_clear(&self.stepper);
    g_hash_table_unref(self.unmatched);
    g_hash_table_unref(self.by_name);
    g_ptr_array_unref(self.exhibits);
    return ok;
}
