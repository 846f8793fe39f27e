/* Runs a source on a thread of its own, so that reading and computing overlap. */
#pragma once

#include "tools/replay/cue.h"

/* As the source's `give`. The sink is called on this thread, a bounded way behind the source. */
bool kq_convey(kq_cue_source source, kq_cue_sink sink, kq_error *err);
