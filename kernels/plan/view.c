#include "kernels/plan/builder.h"

kq_view kq_scalar(kq_dtype dtype, kq_number number)
{
    kq_view x = {.dtype = dtype, .block = KQ_NO_BLOCK};
    if (kq_domain_of(dtype) == KQ_DOMAIN_f32)
        memcpy(&x.number, &(float){(float)number}, sizeof(float));
    else if (kq_domain_of(dtype) == KQ_DOMAIN_f64)
        memcpy(&x.number, &(double){(double)number}, sizeof(double));
    else
        x.number = number < 0 ? (uint64_t)(int64_t)number : (uint64_t)number;
    return x;
}

kq_view kq_view_of_block(int block, kq_dtype dtype, kq_shape shape)
{
    kq_view x = {.dtype = dtype, .shape = shape, .block = block};
    int64_t stride = 1;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        x.strides[axis] = stride;
        stride *= shape.dims[axis];
    }
    return x;
}

bool kq_is_contiguous(kq_view x)
{
    kq_view dense = kq_view_of_block(x.block, x.dtype, x.shape);
    for (int axis = 0; axis < x.shape.rank; axis++)
        if (x.shape.dims[axis] > 1 && x.strides[axis] != dense.strides[axis])
            return false;
    return x.block != KQ_NO_BLOCK;
}

kq_view kq_permute(kq_view x, const int *order)
{
    kq_view result = x;
    for (int axis = 0; axis < x.shape.rank; axis++) {
        result.shape.dims[axis] = x.shape.dims[order[axis]];
        result.strides[axis] = x.strides[order[axis]];
    }
    return result;
}

kq_view kq_move_axis(kq_view x, int from, int to)
{
    int order[KQ_MAX_RANK] = {0};
    for (int axis = 0; axis < x.shape.rank; axis++) {
        int other = axis - (axis > to);
        order[axis] = axis == to ? from : other + (other >= from);
    }
    return kq_permute(x, order);
}

kq_view kq_slice(kq_view x, int axis, int64_t start, int64_t count, int64_t step)
{
    x.first += count > 0 ? start * x.strides[axis] : 0;
    x.strides[axis] *= count > 1 ? step : 1;
    x.shape.dims[axis] = count;
    return x;
}

kq_view kq_flip(kq_view x, int axis)
{
    return kq_slice(x, axis, x.shape.dims[axis] - 1, x.shape.dims[axis], -1);
}

kq_view kq_drop_axes(kq_view x, unsigned axes)
{
    int kept = 0;
    for (int axis = 0; axis < x.shape.rank; axis++) {
        if (axes >> axis & 1)
            continue;
        x.shape.dims[kept] = x.shape.dims[axis];
        x.strides[kept++] = x.strides[axis];
    }
    x.shape.rank = kept;
    return x;
}

kq_view kq_insert_axis(kq_builder *build, kq_view x, int axis)
{
    int last = x.shape.rank;
    if (last == KQ_MAX_RANK) {
        kq_build_error(build, "it needs a tensor of more than %d axes", KQ_MAX_RANK);
        return x;
    }
    x.shape.rank++;
    x.shape.dims[last] = 1;
    x.strides[last] = 0;
    return kq_move_axis(x, last, MIN(axis, last));
}

kq_shape kq_broadcast(kq_builder *build, kq_shape a, kq_shape b)
{
    kq_shape result = a.rank > b.rank ? a : b;
    const kq_shape *shorter = a.rank > b.rank ? &b : &a;
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t *dim = &result.dims[axis + result.rank - shorter->rank];
        if (*dim == 1)
            *dim = shorter->dims[axis];
        else if (shorter->dims[axis] != 1 && shorter->dims[axis] != *dim)
            kq_build_error(build, "expected shapes that broadcast, got %s and %s",
                           kq_shape_text(&a).text, kq_shape_text(&b).text);
    }
    return result;
}

kq_view kq_expand(kq_builder *build, kq_view x, kq_shape shape)
{
    if (build->failed || !kq_shape_check(&shape, build->err)) {
        build->failed = true;
        return x;
    }
    kq_view result = x;
    int added = shape.rank - x.shape.rank;
    bool fits = added >= 0;
    result.shape = shape;
    for (int axis = 0; fits && axis < shape.rank; axis++) {
        int64_t dim = axis < added ? 1 : x.shape.dims[axis - added];
        fits = dim == 1 || dim == shape.dims[axis];
        result.strides[axis] = dim == 1 ? 0 : x.strides[axis - added];
    }
    if (!fits)
        kq_build_error(build, "expected a shape that broadcasts to %s, got %s",
                       kq_shape_text(&shape).text, kq_shape_text(&x.shape).text);
    return fits ? result : x;
}

kq_view kq_insert_axes(kq_builder *build, kq_view x, int axis, int count)
{
    for (int i = 0; i < count; i++)
        x = kq_insert_axis(build, x, axis);
    return x;
}

/* From the inside out, each new axis takes its part of a run of evenly spaced elements. */
bool kq_try_reshape(kq_view *x, kq_shape shape)
{
    kq_view result = kq_view_of_block(x->block, x->dtype, shape);
    result.first = x->first;
    result.number = x->number;
    int old = x->shape.rank;
    int64_t run = 1;
    int64_t stride = 1;
    for (int axis = shape.rank - 1; axis >= 0 && kq_shape_count(&shape) > 0; axis--) {
        while (run % shape.dims[axis] != 0) {
            if (--old < 0)
                return false;
            if (run == 1)
                stride = x->strides[old];
            else if (x->shape.dims[old] > 1 && x->strides[old] != stride * run)
                return false;
            run *= x->shape.dims[old];
        }
        result.strides[axis] = stride;
        stride *= shape.dims[axis];
        run /= shape.dims[axis];
    }
    *x = result;
    return true;
}

void kq_memory_order(kq_view x, int *order)
{
    for (int axis = 0; axis < x.shape.rank; axis++) {
        int at = axis;
        for (; at > 0 && llabs(x.strides[order[at - 1]]) < llabs(x.strides[axis]); at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
}
