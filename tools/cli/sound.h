/* WAV files as tensors. */
#pragma once

#include <jansson.h>

#include "common/tensor.h"

/* By its first bytes. */
bool kq_is_sound(kq_bytes file);

/* Gives the samples the dtype and the axes of `declared`, a pipeline's input, whose sample rate
 * they must have if it names one. Release the tensor's data with g_free. */
bool kq_sound_read(const char *path, const json_t *declared, kq_tensor *tensor, kq_error *err);
