#include "broker/core/stream_events.h"

#include "broker/core/apply.h"
#include "broker/core/streams.h"

static void emit_state(kq_core *core, kq_stream *stream, uint64_t version, kq_state_origin origin,
                       kq_bytes state, uint64_t digest)
{
    kq_emit(core,
            &(kq_event){KQ_EVENT_STATE, .state = {.version = version,
                                                  .stream = stream->name,
                                                  .origin = origin,
                                                  .position = stream->record.position,
                                                  .digest = digest,
                                                  .bytes = kq_journal_store(core->journal, state),
                                                  .previous = stream->record.last_state}});
}

void kq_stream_take_snapshot(kq_core *core, kq_stream *stream, kq_bytes state)
{
    const kq_stream_record *record = &stream->record;
    uint64_t digest = kq_state_digest(state);
    if (record->adopting)
        emit_state(core, stream, record->version, KQ_STATE_ADOPTED, state, digest);
    else if (record->has_digest && digest == record->digest && kq_stream_lacks_snapshot(stream))
        emit_state(core, stream, record->version, KQ_STATE_SNAPSHOT, state, digest);
}

void kq_stream_set(kq_core *core, kq_stream *stream, const kq_version *version, kq_bytes state)
{
    emit_state(core, stream, version->number, KQ_STATE_SET, state, kq_state_digest(state));
}

void kq_stream_reset(kq_core *core, kq_stream *stream, const kq_version *version)
{
    emit_state(core, stream, version->number, KQ_STATE_RESET, (kq_bytes){0}, 0);
}

kq_extent kq_stream_mark(kq_core *core, kq_stream *stream, kq_stream_change change,
                         const char *reason)
{
    kq_event event = {KQ_EVENT_STREAM,
                      .stream = {stream->record.version, stream->name, change, kq_text(reason)}};
    kq_emit(core, &event);
    return kq_event_extent(&event);
}
