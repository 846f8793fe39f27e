/* A bitonic network of maps: runs of at least k elements are sorted, and then merged in pairs of
 * which only the better half is kept. Equal values go by position, and NaN counts as the largest.
 */
#include <inttypes.h>
#include <math.h>

#include "kernels/ops/lowerings.h"

enum {
    VALUES,
    POSITIONS,
    PARTS,
};

typedef struct {
    kq_builder *build;
    bool wants_largest;
    kq_view parts[PARTS]; /* [rows, a power of 2] */
} ranking;

/* One half of each pair of runs. Two sorted runs are merged from opposite ends. */
static kq_view side(kq_builder *build, kq_view rows, int64_t run, int which, bool mirrors)
{
    kq_shape pairs = {4, {rows.shape.dims[0], rows.shape.dims[1] / (2 * run), 2, run}};
    kq_view half = kq_slice(kq_reshape(build, rows, pairs), 2, which, 1, 1);
    return mirrors && which ? kq_flip(half, 3) : half;
}

static kq_view is_out_of_order(const ranking *self, kq_view sides[PARTS][2])
{
    kq_builder *build = self->build;
    const kq_view *values = sides[VALUES];
    kq_view lower = values[!self->wants_largest];
    kq_view higher = values[self->wants_largest];
    kq_view order = kq_cast(build, kq_binary(build, KQ_Order, higher, lower), KQ_INT8);
    kq_view is_earlier = kq_binary(build, KQ_Less, sides[POSITIONS][1], sides[POSITIONS][0]);
    return kq_where(build, order,
                    kq_cast(build, kq_with_number(build, KQ_Greater, order, 0), KQ_INT32),
                    is_earlier);
}

static void exchange(ranking *self, int64_t run, bool mirrors, bool keeps_losers)
{
    kq_builder *build = self->build;
    kq_view sides[PARTS][2];
    for (int part = 0; part < PARTS; part++)
        for (int which = 0; which < 2; which++)
            sides[part][which] = side(build, self->parts[part], run, which, mirrors);
    kq_view swaps = is_out_of_order(self, sides);
    for (int part = 0; part < PARTS; part++) {
        kq_shape shape = self->parts[part].shape;
        kq_view winners = kq_where(build, swaps, sides[part][1], sides[part][0]);
        if (!keeps_losers) {
            shape.dims[1] /= 2;
            self->parts[part] = kq_reshape(build, winners, shape);
            continue;
        }
        kq_view losers = kq_where(build, swaps, sides[part][0], sides[part][1]);
        self->parts[part] = kq_new_tensor(build, winners.dtype, shape);
        kq_assign(build, side(build, self->parts[part], run, 0, mirrors), winners);
        kq_assign(build, side(build, self->parts[part], run, 1, mirrors), losers);
    }
}

static void merge(ranking *self, int64_t run, bool keeps_losers)
{
    exchange(self, run, true, keeps_losers);
    for (run /= 2; run > 0; run /= 2)
        exchange(self, run, false, true);
}

static int64_t power_of_two(int64_t least)
{
    return least > 1 ? (int64_t)1 << g_bit_storage(least - 1) : 1;
}

static ranking start(kq_op_call *call, kq_view rows)
{
    kq_builder *build = call->build;
    ranking self = {build, kq_attr_flag(call, "largest", true)};
    kq_number worst = kq_fold_identity(self.wants_largest ? KQ_Max : KQ_Min, rows.dtype);
    int64_t length = power_of_two(rows.shape.dims[1]);
    kq_shape rest = {2, {rows.shape.dims[0], length - rows.shape.dims[1]}};
    kq_view fill = kq_scalar(rows.dtype, worst == INFINITY ? NAN : worst);
    self.parts[VALUES] = kq_concat(build, (kq_view[]){rows, kq_expand(build, fill, rest)}, 2, 1);
    kq_view positions = kq_cast(build, kq_positions(build, length), KQ_INT32);
    self.parts[POSITIONS] = kq_expand(build, positions, self.parts[VALUES].shape);
    return self;
}

void kq_lower_topk(kq_op_call *call)
{
    kq_builder *build = call->build;
    kq_view x = kq_input_at(call, 0);
    int axis = kq_axis(call, kq_attr_integer(call, "axis", -1), x.shape.rank);
    int64_t count = kq_known_integer(call, 1, 0);
    int64_t length = x.shape.dims[axis];
    kq_attr_flag(call, "sorted", true); /* It is sorted either way. */
    if (count < 0 || count > length)
        kq_build_error(build, "expected k from 0 to %" PRId64 ", got %" PRId64, length, count);
    if (build->failed)
        return;
    int last = x.shape.rank - 1;
    x = kq_move_axis(x, axis, last);
    kq_shape others = kq_drop_axes(x, 1U << last).shape;
    ranking self =
        start(call, kq_reshape(build, x, (kq_shape){2, {kq_shape_count(&others), length}}));
    int64_t run = 1;
    for (; run < count && !build->failed; run *= 2)
        merge(&self, run, true);
    while (self.parts[VALUES].shape.dims[1] > run && !build->failed)
        merge(&self, run, false);
    x.shape.dims[last] = count;
    for (int part = 0; part < PARTS && !build->failed; part++) {
        kq_view best = kq_reshape(build, kq_slice(self.parts[part], 1, 0, count, 1), x.shape);
        best = kq_move_axis(best, last, axis);
        kq_set_output(call, part, part == VALUES ? best : kq_cast(build, best, KQ_INT64));
    }
}
