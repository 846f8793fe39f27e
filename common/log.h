/* One logfmt line on standard error for each thing that an operator would want to know. */
#pragma once

#include "common/error.h"

typedef enum {
    KQ_INFO,
    KQ_WARN,
    KQ_ERROR,
    KQ_SILENT,
} kq_level;

/* Names this process in its lines and drops those below `level`. `role` must outlive it. */
void kq_log_setup(const char *role, kq_level level);

/* The message is quoted and escaped, so it may hold users' text. */
void kq_log(kq_level level, const char *format, ...) KQ_PRINTF(2);
