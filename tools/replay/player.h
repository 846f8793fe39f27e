/* Runs cues on a device. */
#pragma once

#include "tools/replay/logbook.h"
#include "tools/replay/options.h"

/* Judges the selected jobs that the logbook has not settled. Fails with KQ_ERR_DEVICE if one of
 * them takes the device down. */
bool kq_play_all(const kq_replay_options *options, kq_logbook *logbook, kq_error *err);

/* Runs up to the one selected job, and hands that to the inspector. */
bool kq_play_to_inspect(const kq_replay_options *options, kq_logbook *logbook, kq_error *err);
