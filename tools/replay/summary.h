/* A replay's result, for people and for programs. */
#pragma once

#include "tools/replay/replay.h"

void kq_summary_print_text(const kq_replay_options *options, const kq_replay_result *result);
void kq_summary_print_json(const kq_replay_options *options, const kq_replay_result *result);
