/* The part of reading a definition that names values and wires steps to them. */
#pragma once

#include "kernels/format/graph.h"

bool kq_graph_define(kq_pipeline *pipeline, kq_symbol value, kq_error *err);
int kq_graph_last(const kq_pipeline *pipeline); /* the index of the value last defined */

/* Finds a value by name, and counts the use. */
bool kq_graph_use(kq_pipeline *pipeline, const json_t *name, int *index, kq_error *err);

bool kq_steps_read(kq_pipeline *pipeline, kq_error *err);
