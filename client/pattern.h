/* The names, dtypes and shapes of one job's inputs. A request states them once, as `like`, and the
 * jobs that match put only their bytes in its second frame. */
#pragma once

#include "client/kernq.h"
#include "common/bytes.h"

typedef struct kq_input_pattern kq_input_pattern;

/* NULL unless the job has inputs and all are well-formed tensors. */
kq_input_pattern *kq_input_pattern_new(const kernq_job *job);

/* All three accept NULL. */
kq_input_pattern *kq_input_pattern_share(kq_input_pattern *pattern);
void kq_input_pattern_release(kq_input_pattern *pattern);
bool kq_input_pattern_matches(const kq_input_pattern *pattern, const kernq_job *job);

void kq_input_pattern_pack(const kq_input_pattern *pattern, kq_buffer *out);

size_t kq_input_pattern_size(const kq_input_pattern *pattern); /* of one job's bytes */
