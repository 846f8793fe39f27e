/* JPEG and PNG files as tensors. */
#pragma once

#include "common/tensor.h"

/* By its first bytes. */
bool kq_is_image(kq_bytes file);

/* Gives uint8 [height, width, 3] in RGB. Release the tensor's data with g_free. */
bool kq_image_decode(kq_bytes file, kq_tensor *tensor, kq_error *err);
