/* Every verb, in the order of `kernq --help`. A new one is a file in this folder and a row here. */
#pragma once

#include "tools/cli/cli.h"

#define KQ_VERBS(ROW)                                                                              \
    ROW(up)                                                                                        \
    ROW(broker)                                                                                    \
    ROW(worker)                                                                                    \
    ROW(executor)                                                                                  \
    ROW(pipeline_add)                                                                              \
    ROW(pipeline_use)                                                                              \
    ROW(pipeline_list)                                                                             \
    ROW(pipeline_show)                                                                             \
    ROW(run)                                                                                       \
    ROW(submit)                                                                                    \
    ROW(result)                                                                                    \
    ROW(cancel)                                                                                    \
    ROW(retry)                                                                                     \
    ROW(status)                                                                                    \
    ROW(streams)                                                                                   \
    ROW(streams_show)                                                                              \
    ROW(streams_get)                                                                               \
    ROW(streams_set)                                                                               \
    ROW(streams_reset)                                                                             \
    ROW(streams_adopt)                                                                             \
    ROW(streams_close)                                                                             \
    ROW(replay)                                                                                    \
    ROW(export)                                                                                    \
    ROW(trace)                                                                                     \
    ROW(bench)

#define KQ_DECLARE_VERB(name) extern const kq_verb kq_verb_##name;
KQ_VERBS(KQ_DECLARE_VERB)
