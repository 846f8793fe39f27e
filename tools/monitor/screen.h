/* The terminal side of `kernq top`. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/error.h"

typedef struct {
    const char *endpoint;
    const char *trouble;   /* why the broker did not answer last time, if it did not */
    const json_t *status;  /* its last answer, annotated */
    const json_t *history; /* of kq_rates_between, oldest first */
} kq_dashboard;

bool kq_screen_open(kq_error *err);
void kq_screen_close(void);

/* Shows the dashboard until that time. False once the user asks to leave. */
bool kq_screen_show(const kq_dashboard *dashboard, int64_t until_us);
