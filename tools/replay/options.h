/* What a replay was asked to do. */
#pragma once

#include "kernels/device.h"
#include "kernels/package.h"
#include "tools/cli/inputs.h"
#include "tools/replay/gap.h"
#include "tools/replay/reader.h"

typedef struct {
    kq_reader_options reader; /* its selection also holds for a bundle */
    const char *bundle;       /* in place of the folder */
    bool trusts_kernels;      /* of the bundle */

    /* Opened at the first job. `cpu_if_recorded_so` swaps in the CPU if that job ran on one. */
    kq_device_options device;
    bool cpu_if_recorded_so;
    bool in_process;
    uint64_t timeout_ms; /* 0 for each job's own */

    const kq_package *changed_package; /* either makes the replay an experiment */
    const kq_cli_inputs *changed_inputs;

    bool has_tolerance; /* without one, a job on its own platform must give the same bits */
    kq_tolerance tolerance;

    bool shows_steps;
    const char *dump_dir;
    const char *const *dump_names; /* tensors' names and steps' numbers; NULL for all */
    const char *other_device;      /* to compare each step with */
} kq_replay_options;

static inline bool kq_replay_is_experiment(const kq_replay_options *options)
{
    return options->changed_package || options->changed_inputs;
}

static inline bool kq_replay_wants_inspection(const kq_replay_options *options)
{
    return options->shows_steps || options->dump_dir || options->other_device;
}

/* NULL if the bits must match. */
static inline const kq_tolerance *kq_replay_tolerance(const kq_replay_options *options,
                                                      bool across_platforms)
{
    return options->has_tolerance || across_platforms ? &options->tolerance : NULL;
}
