/* Compiles sources to cubins with NVRTC, through a cache in the user's XDG cache folder. */
#pragma once

#include "kernels/cuda/source.h"

/* `architecture` is 90 for sm_90. A source that does not compile is KQ_ERR_INVALID. */
GBytes *kq_compile(const kq_source *source, int architecture, kq_error *err);

/* Such as "13.0". NVRTC must be loaded. Release with g_free. */
char *kq_compiler_version(void);
