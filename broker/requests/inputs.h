/* Checks the tensors that a request gives against a pipeline, and packs them for the journal. */
#pragma once

#include "broker/requests/source.h"

/* Its bytes last as long as the request. */
typedef struct {
    kq_form *form;
    kq_bytes packed; /* without the linked inputs */
    kq_bytes links;
} kq_inputs;

bool kq_inputs_read(kq_call *call, kq_version *version, const kq_job_source *source,
                    kq_inputs *inputs, kq_error *err);

/* The same for a stream's state, all of which must be given. */
bool kq_state_read(kq_call *call, const kq_ports *state, const kq_value *map, kq_bytes *packed,
                   kq_error *err);
