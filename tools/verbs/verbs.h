/* Every verb, in the order of `kernq --help`. A new one is a file in this folder and a row here. */
#pragma once

#include "tools/cli/cli.h"

#define KQ_PROGRAM_SUMMARY "a persistent GPU job queue with event-sourced replay"
#define KQ_EXIT_CODES                                                                              \
    "0 fine; 1 a job failed, a replay differed or damage was found;\n"                             \
    "2 bad usage or input; 3 no broker."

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
    ROW(status)                                                                                    \
    ROW(top)                                                                                       \
    ROW(jobs)                                                                                      \
    ROW(show)                                                                                      \
    ROW(workers)                                                                                   \
    ROW(log)                                                                                       \
    ROW(cancel)                                                                                    \
    ROW(retry)                                                                                     \
    ROW(pause)                                                                                     \
    ROW(resume)                                                                                    \
    ROW(weight)                                                                                    \
    ROW(drain)                                                                                     \
    ROW(streams)                                                                                   \
    ROW(streams_show)                                                                              \
    ROW(streams_get)                                                                               \
    ROW(streams_set)                                                                               \
    ROW(streams_reset)                                                                             \
    ROW(streams_adopt)                                                                             \
    ROW(streams_close)                                                                             \
    ROW(erase)                                                                                     \
    ROW(journal_verify)                                                                            \
    ROW(journal_backup)                                                                            \
    ROW(journal_salvage)                                                                           \
    ROW(journal_prune)                                                                             \
    ROW(keys_list)                                                                                 \
    ROW(keys_create)                                                                               \
    ROW(keys_revoke)                                                                               \
    ROW(replay)                                                                                    \
    ROW(export)                                                                                    \
    ROW(trace)                                                                                     \
    ROW(bench)                                                                                     \
    ROW(doctor)                                                                                    \
    ROW(manual)                                                                                    \
    ROW(completion)                                                                                \
    ROW(complete)

#define KQ_DECLARE_VERB(name) extern const kq_verb kq_verb_##name;
KQ_VERBS(KQ_DECLARE_VERB)

extern const kq_verb *const kq_verbs[]; /* NULL-terminated */

/* How many of the NULL-terminated `words` make up the verb's name; 0 if they do not. */
size_t kq_verb_match(const kq_verb *verb, char *const *words);
const kq_verb *kq_verb_find(char *const *words); /* the longest match, or NULL */

/* Its groups of options and the shared ones, NULL-terminated. Release the array with g_free. */
const kq_option **kq_verb_options(const kq_verb *verb, const kq_cli *cli);
