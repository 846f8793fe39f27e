/* Between the types of kernq.h and those of common/ and the wire. */
#pragma once

#include "client/kernq.h"
#include "common/pack.h"
#include "common/unpack.h"

/* Both accept a NULL `out`, and are always false. */
bool kq_client_fail(kernq_error *out, kernq_code code, const char *format, ...) KQ_PRINTF(3);
bool kq_client_export_error(kernq_error *out, const kq_error *err);

/* The codes that only clients have become KQ_ERR_UNAVAILABLE. */
kq_code kq_client_import_code(kernq_code code);

/* Reads the ERROR of a reply, and tells whether it is retryable. */
bool kq_client_read_refusal(const kq_value *refusal, kernq_error *out);

kernq_tensor kq_client_export_tensor(const kq_tensor *tensor);
kq_tensor kq_client_import_tensor(const kernq_tensor *tensor);

/* Checks only what encoding relies on. The broker checks the rest. */
bool kq_client_check_batch(const kernq_batch *batch, kernq_error *err);
void kq_client_pack_settings(kq_collection *map, const kernq_job *job); /* all but its inputs */
void kq_client_pack_inputs(kq_buffer *out, const kernq_input *inputs, size_t count);

/* Reads a RESULT, a short row that is like `model`, or the bare id that `submit` answers with. All
 * of it is copied to `zone`. `model` may be NULL. `data` serves a row that holds none. */
bool kq_client_read_result(const kq_value *value, const kernq_result *model, kq_bytes data,
                           msgpack_zone *zone, kernq_result *result, kq_error *err);

/* The same for a map of tensors, which become the result's outputs. */
bool kq_client_read_outputs(const kq_value *map, msgpack_zone *zone, kernq_result *result,
                            kq_error *err);
