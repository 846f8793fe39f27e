#include "broker/core/recovery.h"

#include "broker/core/apply.h"
#include "broker/core/catalog.h"
#include "broker/core/streams.h"

/* A long fold writes checkpoints on the way, so that its memory stays bounded. */
#define CHECKPOINT_BYTES (48 * KQ_MIB)

static bool restore_facts(kq_core *core, kq_error *err)
{
    kq_buffer addresses = {0};
    kq_ledger_list_facts(core->ledger, &addresses);
    bool ok = true;
    for (size_t i = 0; ok && i < kq_id_count(kq_buffer_bytes(&addresses)); i++) {
        kq_event event;
        ok = kq_journal_read(core->journal, kq_id_at(kq_buffer_bytes(&addresses), i), 0, &event,
                             err) &&
             kq_catalog_apply(core, &event, err);
    }
    kq_buffer_free(&addresses);
    return ok;
}

static bool restore_jobs(kq_core *core, kq_error *err)
{
    kq_buffer ids = {0};
    kq_ledger_list_unfinished(core->ledger, &ids);
    bool ok = true;
    for (size_t i = 0; ok && i < kq_id_count(kq_buffer_bytes(&ids)); i++) {
        uint64_t id = kq_id_at(kq_buffer_bytes(&ids), i);
        ok = kq_restore_job(core, id, err) || kq_fail_in(err, "job %" PRIu64, id);
    }
    kq_buffer_free(&ids);
    return ok;
}

static bool is_past(kq_horizon horizon, kq_address address, int64_t wall_us)
{
    return (horizon.event && address > horizon.event) ||
           (horizon.wall_us && wall_us > horizon.wall_us);
}

static bool restore_checkpoint(kq_core *core, kq_error *err)
{
    const kq_storage *storage = kq_journal_storage(core->journal);
    if (!kq_ledger_get_totals(core->ledger, &core->totals)) {
        core->totals = (kq_totals){.journal = storage->id, .end_block = KQ_FIRST_BLOCK};
        return true;
    }
    if (core->totals.journal != storage->id || core->totals.end_block > storage->end_block)
        return kq_fail(err, KQ_ERR_CORRUPT,
                       "the index knows of events that the journal lacks, so the journal was "
                       "replaced or has lost files; if that was meant, delete index.mdb");
    if (is_past(core->options.horizon, core->totals.last_event, core->totals.wall_us))
        return kq_fail(err, KQ_ERR_CONFLICT, "the checkpoint is later than the horizon");
    return restore_facts(core, err) && restore_jobs(core, err);
}

void kq_freeze(kq_core *core, uint64_t end_block)
{
    for (guint number = 1; number < core->versions->len; number++) {
        const kq_version *version = core->versions->pdata[number];
        if (version)
            kq_ledger_set_version_jobs(core->ledger, number, version->job_count);
    }
    core->totals.end_block = end_block;
    kq_ledger_freeze(core->ledger, &core->totals);
}

static bool checkpoint_before(kq_core *core, uint64_t block, kq_error *err)
{
    kq_index *index = kq_ledger_index(core->ledger);
    if (core->options.read_only || kq_index_change_bytes(index) < CHECKPOINT_BYTES)
        return true;
    kq_freeze(core, block);
    bool ok = kq_index_check(index, err) && kq_index_write(index, err);
    kq_index_thaw(index);
    return ok;
}

static bool fold(const kq_event *event, void *data, kq_error *err)
{
    kq_core *core = data;
    uint64_t block = kq_address_block(event->address);
    if (is_past(core->options.horizon, event->address, event->wall_us)) {
        err->code = KQ_OK; /* ends the scan, but not as a failure */
        return false;
    }
    if (kq_address_offset(event->address) == 0 && !checkpoint_before(core, block, err))
        return false;
    if (!kq_apply_event(core, event, err))
        return kq_fail_in(err, "journal event at %" PRIu64 ":%zu (%s)", block,
                          kq_address_offset(event->address), kq_event_name(event->type));
    kq_streams_review(core);
    kq_forms_trim(core);
    return true;
}

bool kq_recover(kq_core *core, kq_error *err)
{
    kq_index *index = kq_ledger_index(core->ledger);
    bool ok = restore_checkpoint(core, err) && kq_index_check(index, err) &&
              (kq_journal_scan(core->journal, core->totals.end_block, fold, core, err) ||
               err->code == KQ_OK);
    return kq_index_check(index, err) && ok;
}
