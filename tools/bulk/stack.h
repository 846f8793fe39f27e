/* Writes the outputs of many jobs as one .npy file each, along a new first axis. */
#pragma once

#include "client/kernq.h"
#include "common/error.h"

typedef struct kq_stack kq_stack;

kq_stack *kq_stack_new(const char *dir, size_t job_count);
void kq_stack_free(kq_stack *stack); /* Deletes what was not finished. Accepts NULL. */

/* Every job must have outputs of the same names, dtypes and shapes. */
bool kq_stack_add(kq_stack *stack, const kernq_result *result, kq_error *err);

/* Only now do the files get their names, DIR/OUTPUT.npy. */
bool kq_stack_finish(kq_stack *stack, kq_error *err);
