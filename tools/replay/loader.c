#include "tools/replay/loader.h"

#include <glib.h>
#include <inttypes.h>

void kq_loader_clear(kq_loader *loader)
{
    kq_buffer_free(&loader->inputs);
    kq_buffer_free(&loader->outputs);
    g_free(loader->obstacle);
}

static bool load(kq_loader *loader, const kq_job_cue *job, kq_bytes links, kq_error *err)
{
    size_t input_bytes = job->stored_inputs.size;
    for (size_t i = 0; i < kq_link_count(links); i++)
        input_bytes += kq_link_at(links, i).size;
    loader->inputs.size = 0;
    loader->outputs.size = 0;
    return kq_journal_load_inputs(loader->journal, &job->stored_inputs, links,
                                  kq_buffer_extend(&loader->inputs, input_bytes), err) &&
           kq_journal_load(loader->journal, &job->stored_outputs,
                           kq_buffer_extend(&loader->outputs, job->stored_outputs.size), err);
}

bool kq_loader_fill(kq_loader *loader, kq_job_cue *job, kq_bytes links, kq_error *err)
{
    job->is_stored = false;
    if (load(loader, job, links, err)) {
        job->inputs = kq_buffer_bytes(&loader->inputs);
        job->outputs = kq_buffer_bytes(&loader->outputs);
        return true;
    }
    if (err->code != KQ_ERR_NOT_FOUND)
        return kq_fail_in(err, "job %" PRIu64, job->id);
    g_free(loader->obstacle);
    loader->obstacle = g_utf8_make_valid(err->message, -1);
    job->obstacle = kq_text(loader->obstacle);
    return true;
}

static bool pass_on(const kq_cue *cue, void *data, kq_error *err)
{
    kq_loader *loader = data;
    kq_cue filled = *cue;
    if (cue->type == KQ_CUE_JOB && cue->job.is_stored &&
        !kq_loader_fill(loader, &filled.job, (kq_bytes){0}, err))
        return false;
    return loader->next.take(&filled, loader->next.data, err);
}

kq_cue_sink kq_loader_sink(kq_loader *loader)
{
    return (kq_cue_sink){pass_on, loader};
}
