/* Saves tensors for NumPy. */
#pragma once

#include "common/tensor.h"

/* Writes DIR/NAME.npy, and makes the folder if need be. What a file's name cannot hold is escaped
 * as in a URL, and a name that is too long is cut and ends in its digest. Gives the path, for
 * g_free. */
char *kq_save_tensor(const char *dir, const char *name, const kq_tensor *tensor, kq_error *err);
