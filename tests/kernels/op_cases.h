/* Small cases for every op, with answers worked out from ONNX's definitions. */
#pragma once

#include "tests/kernels/rig.h"

/* A tensor is written "int8 [2] 1, 2". A leading "=" makes an input a constant. */
typedef struct {
    const char *op;
    const char *attrs;
    const char *inputs[5];
    const char *outputs[3];
} op_case;

const op_case *op_case_at(size_t index); /* NULL past the last */

/* The pipeline of that one step. The case's values are its inputs' defaults. Release with g_free.
 */
char *op_case_json(const op_case *self);

/* A float function of one argument, with a range on which it is tested. */
typedef struct {
    const char *op;
    const char *attrs;
    double (*reference)(double);
    double low;
    double high;
} function_case;

const function_case *function_case_at(size_t index);

/* A pipeline whose output i is function i of its input i. Release with g_free. */
char *function_cases_json(const char *dtype, int length);
