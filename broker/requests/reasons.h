/* Why something waits, in words. Release the text with g_free. */
#pragma once

#include "broker/core/model.h"

char *kq_job_reason(kq_core *core, const kq_job *job);

/* NULL unless its queue is paused, or it is ready and no worker takes it. */
char *kq_lane_obstacle(kq_core *core, const kq_job *job);

/* NULL unless something stops the stream. */
char *kq_stream_reason(kq_core *core, const kq_stream *stream);
