/* Journals what happens to a stream other than its steps. */
#pragma once

#include "broker/core/model.h"

/* Takes state that a worker sent, if it is the state that the stream stands at. */
void kq_stream_take_snapshot(kq_core *core, kq_stream *stream, kq_bytes state);

void kq_stream_set(kq_core *core, kq_stream *stream, const kq_version *version, kq_bytes state);
void kq_stream_reset(kq_core *core, kq_stream *stream, const kq_version *version);
/* Gives the place of its event. */
kq_extent kq_stream_mark(kq_core *core, kq_stream *stream, kq_stream_change change,
                         const char *reason);
