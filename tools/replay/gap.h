/* Looks at the numbers in tensors: what one holds, and how far two are apart. */
#pragma once

#include "kernels/pipeline.h"

/* An element passes if it is within `absolute` + `relative` * |expected|. */
typedef struct {
    double absolute;
    double relative;
} kq_tolerance;

/* An error is infinite where a NaN or an infinity meets something else. */
typedef struct {
    size_t changed;   /* elements whose bits differ */
    size_t exceeding; /* those of them that are past the tolerance */
    double largest_error;
    double largest_relative_error;

    const char *name;  /* the tensor of the first exceeding element */
    bool is_misshapen; /* or it is missing, or has another shape, and all its elements exceed */
    size_t element;
    kq_number expected;
    kq_number actual;
} kq_gap;

/* Adds one tensor to a gap that starts as {0}. With no `tolerance`, every changed bit exceeds it.
 * `actual` may be NULL. */
void kq_gap_add(kq_gap *gap, const char *name, const kq_tensor *expected, const kq_tensor *actual,
                const kq_tolerance *tolerance);

/* Compares packed tensors by their names. */
kq_gap kq_gap_between(const kq_ports *expected_ports, const void *expected,
                      const kq_ports *actual_ports, const void *actual,
                      const kq_tolerance *tolerance);

/* "element 3 of y was 1, and is now 2", for a gap with an exceeding element. For g_free. */
char *kq_gap_describe(const kq_gap *gap);

typedef struct {
    size_t nan_count;
    size_t inf_count;
    size_t finite_count;
    kq_number min; /* these three of the finite elements */
    kq_number max;
    kq_number mean;
} kq_census;

kq_census kq_census_of(const kq_tensor *tensor);

/* The first of the packed tensors that holds NaN or Inf, or NULL. Fast enough for every job. */
const kq_port *kq_find_not_finite(const kq_ports *ports, const void *packed);

const kq_port *kq_find_port(const kq_ports *ports, const char *name); /* NULL if there is none */

static inline kq_tensor kq_port_tensor(const kq_port *port, const void *packed)
{
    return (kq_tensor){port->dtype, port->shape,
                       kq_bytes_slice((kq_bytes){packed}, port->offset, port->size)};
}
