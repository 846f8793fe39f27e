/* Recasts a recorded job for a changed pipeline or changed inputs. */
#pragma once

#include "tools/cli/inputs.h"
#include "tools/replay/edition.h"

/* Changes the trial's variant and inputs, which then lie in `room`. Each input of `edition` is the
 * one in `changes` (which may be NULL), else the recorded one of that name, else its default. */
bool kq_experiment_recast(kq_trial *trial, kq_edition *edition, const kq_cli_inputs *changes,
                          kq_buffer *room, kq_error *err);
