#include "broker/requests/results.h"

#include "broker/core/catalog.h"
#include "broker/core/history.h"
#include "broker/core/jobs.h"
#include "broker/core/rope.h"
#include "broker/requests/reasons.h"
#include "broker/requests/scope.h"

#define PAGE_BYTES (32 * KQ_MIB)
#define SLACK_BYTES 8 /* numbers differ in width */

typedef struct {
    kq_core *core;
    const kq_caller *caller;
    kq_success model; /* the last done result that was written in full */
    kq_rope frames;
} page;

/* Begins a result that will have `more` fields beside the usual ones. */
static void pack_common(kq_buffer *out, uint64_t id, kq_status status, uint64_t attempts,
                        const kq_form *form, uint64_t seed, size_t more)
{
    const kq_content_id *version = &form->version->signature->version;
    kq_pack_map(out, 5 + more);
    kq_pack_string(out, "id");
    kq_pack_uint(out, id);
    kq_pack_string(out, "status");
    kq_pack_string(out, kq_status_name(status));
    kq_pack_string(out, "attempts");
    kq_pack_uint(out, attempts);
    kq_pack_string(out, "version");
    kq_pack_text(out, (kq_bytes){version->text, sizeof version->text - 1});
    kq_pack_string(out, "seed");
    kq_pack_uint(out, seed);
}

static void pack_unfinished(kq_core *core, const kq_job *job, kq_buffer *out)
{
    pack_common(out, job->id, job->running ? KQ_RUNNING : KQ_QUEUED, kq_job_attempts(job),
                job->form, job->seed, !job->running);
    if (job->running)
        return;
    g_autofree char *reason = kq_job_reason(core, job);
    kq_pack_string(out, "reason");
    kq_pack_string(out, reason);
}

/* Outputs that still lie in the frame that a worker sent go on from there. Flattening
 * inlines the packers. */
__attribute__((flatten)) static bool pack_row(page *reply, const kq_success *job, kq_buffer *out,
                                              kq_error *err)
{
    kq_journal *journal = reply->core->journal;
    kq_bytes outputs;
    GBytes *owner =
        reply->caller->takes_frames ? kq_journal_view(journal, &job->outputs, &outputs) : NULL;
    kq_pack_array(out, owner ? 3 : 4);
    kq_pack_uint(out, job->id);
    kq_pack_uint(out, job->seed);
    kq_pack_uint(out, job->outputs.digest);
    if (!owner)
        return kq_journal_load(journal, &job->outputs, kq_pack_bin_space(out, job->outputs.size),
                               err);
    kq_rope_share(&reply->frames, owner, outputs);
    return true;
}

static bool pack_success(page *reply, const kq_success *job, kq_buffer *out, kq_error *err)
{
    kq_core *core = reply->core;
    const kq_ports *ports = &job->form->layout->outputs;
    if (job->outputs.size != ports->size)
        return kq_fail(err, KQ_ERR_CORRUPT, "its outputs do not fit its pipeline");
    if (reply->caller->is_terse && job->form == reply->model.form &&
        job->attempts == reply->model.attempts)
        return pack_row(reply, job, out, err);
    reply->model = *job;
    core->scratch.size = 0;
    void *bytes = kq_buffer_extend(&core->scratch, ports->size);
    if (!kq_journal_load(core->journal, &job->outputs, bytes, err))
        return false;
    pack_common(out, job->id, KQ_DONE, job->attempts, job->form, job->seed, 2);
    kq_pack_string(out, "outputs");
    kq_pack_ports(out, ports, bytes);
    kq_pack_string(out, "digest");
    kq_pack_digest(out, job->outputs.digest);
    return true;
}

static bool pack_finished(page *reply, const kq_job_entry *entry, kq_buffer *out, kq_error *err)
{
    kq_core *core = reply->core;
    kq_event event;
    if (!kq_journal_read(core->journal, entry->accepted, KQ_EVENT_ACCEPTED, &event, err))
        return false;
    uint64_t seed = event.accepted.seed;
    kq_form *form = kq_form_of_event(core, &event.accepted, err);
    if (!form || !kq_journal_read(core->journal, entry->last, KQ_EVENT_FINISHED, &event, err))
        return false;
    const kq_finished_event *finished = &event.finished;
    if (entry->status == KQ_DONE)
        return pack_success(
            reply, &(kq_success){finished->id, seed, finished->attempts, finished->outputs, form},
            out, err);
    bool failed = entry->status == KQ_FAILED;
    pack_common(out, finished->id, entry->status, finished->attempts, form, seed, failed);
    if (failed) {
        kq_pack_string(out, "error");
        kq_pack_text(out, finished->error);
    }
    return true;
}

static void pack_absent(uint64_t id, kq_status status, kq_buffer *out)
{
    kq_collection result = kq_begin_map(out);
    kq_pack_uint(kq_key(&result, "id"), id);
    kq_pack_string(kq_key(&result, "status"), kq_status_name(status));
}

static bool pack_result(page *reply, uint64_t id, kq_buffer *out, kq_error *err)
{
    kq_core *core = reply->core;
    const kq_success *recent = &core->successes[id % KQ_RECENT_SUCCESSES];
    if (id && recent->id == id)
        return pack_success(reply, recent, out, err);
    kq_job_entry entry = kq_ledger_job(core->ledger, id);
    if (kq_status_is_pending(entry.status)) {
        pack_unfinished(core, kq_job_find(core, id), out);
    } else if (!entry.accepted) {
        pack_absent(id, kq_job_status(core, id), out);
    } else {
        return pack_finished(reply, &entry, out, err);
    }
    return true;
}

/* On failure, the last of `results` is the one at fault. */
static bool fill_page(page *reply, const uint64_t *ids, size_t count, kq_collection *results,
                      kq_error *err)
{
    kq_buffer *out = results->out;
    for (size_t i = 0; i < count && out->size + reply->frames.size < PAGE_BYTES; i++) {
        size_t start = out->size;
        /* Not sooner: an id that was free when it was asked for may be another's by now. */
        if (kq_scope_hides(reply->core, reply->caller->peer, ids[i]))
            pack_absent(ids[i], KQ_UNKNOWN, kq_item(results));
        else if (!pack_result(reply, ids[i], kq_item(results), err))
            return kq_fail_in(err, "job %" PRIu64, ids[i]);
        if (i == 1) /* the others are likely to be as large */
            kq_buffer_reserve(out,
                              MIN((count - 2) * (out->size - start + SLACK_BYTES), PAGE_BYTES));
    }
    return true;
}

void kq_results_reply(kq_core *core, const kq_caller *caller, const uint64_t *ids, size_t count)
{
    kq_buffer out = {0};
    kq_error err;
    kq_collection reply = kq_reply_begin(caller, &out);
    kq_collection results = kq_begin_array(kq_key(&reply, "results"));
    page written = {core, caller, .frames.may_linger = true};
    bool ok = fill_page(&written, ids, count, &results, &err);
    g_autoptr(GPtrArray) frames = kq_rope_finish(&written.frames);
    if (!ok) {
        kq_reply_error(core, caller, &err, (int64_t)results.count - 1);
        kq_buffer_free(&out);
        return;
    }
    if (results.count < count)
        kq_pack_ids(kq_key(&reply, "rest"), ids + results.count, count - results.count);
    kq_reply_send(core, caller, &out, g_steal_pointer(&frames));
}
