/* A data folder's journal, as finished jobs and the versions and platforms that they name. */
#pragma once

#include "journal/journal.h"
#include "tools/replay/selection.h"

typedef struct {
    uint64_t number;
    kq_payload definition;
    kq_payload weights;
    kq_pipeline *pipeline;
    const kq_signature *signature;
} kq_past_version;

/* Starts as {0}, and may be read into again and again. */
typedef struct {
    kq_address address; /* these two of its outcome */
    int64_t wall_us;
    kq_finished_event finished;
    int64_t finished_us; /* these two on the queue's clock */
    int64_t accepted_us;
    kq_accepted_event accepted; /* of its bytes only `dims`, `stream` and `links` */
    const kq_past_version *version;
    kq_buffer strings;
} kq_past_job;

void kq_past_job_clear(kq_past_job *job);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_past_job, kq_past_job_clear)

typedef struct kq_history kq_history;

kq_history *kq_history_open(const char *dir, kq_error *err);
void kq_history_close(kq_history *history);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(kq_history, kq_history_close)

kq_journal *kq_history_journal(const kq_history *history);

/* These look near `hint` first, and what they give lasts as long as the history. */
const kq_past_version *kq_history_version(kq_history *history, uint64_t number, kq_address hint,
                                          kq_error *err);
const char *kq_history_platform(kq_history *history, uint64_t number, kq_address hint,
                                kq_error *err);

/* From a KQ_EVENT_FINISHED, or from the address of one. */
bool kq_history_complete(kq_history *history, const kq_event *outcome, kq_past_job *job,
                         kq_error *err);
bool kq_history_read(kq_history *history, kq_address outcome, kq_past_job *job, kq_error *err);

typedef struct {
    unsigned types; /* of the events to note, each before the job that it may finish */
    kq_event_visitor *note;
    bool (*take)(const kq_past_job *job, void *data, kq_error *err);
    void *data;
} kq_job_visitor;

/* Takes each selected job, in the order of their outcomes, and reads only the blocks that can hold
 * one. The one job that a selection names must be finished. */
bool kq_history_walk(kq_history *history, const kq_selection *selection, kq_job_visitor visitor,
                     kq_error *err);

/* How far the walk has come, from 0 to 1. */
double kq_history_progress(const kq_history *history);

/* Replaces the buffer's contents with a checked payload. */
bool kq_history_load(kq_history *history, const kq_payload *payload, kq_buffer *out, kq_error *err);
