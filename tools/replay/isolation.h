/* Runs part of a replay in a child process, so that a crash, a CUDA fault or a hang ends only that.
 */
#pragma once

#include "tools/replay/logbook.h"
#include "tools/replay/options.h"

typedef bool kq_replay_part(const kq_replay_options *options, kq_logbook *logbook, kq_error *err);

/* Shows its progress, and holds it to the watch's run limit. Its death is KQ_ERR_DEVICE, with the
 * cause. The caller must have no threads, and the logbook must be shared memory. */
bool kq_run_isolated(kq_replay_part *part, const kq_replay_options *options, kq_logbook *logbook,
                     kq_error *err);
