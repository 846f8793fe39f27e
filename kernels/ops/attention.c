/* The Attention op, and the same thing spelled out in steps, as exporters write it. */
#include <math.h>

#include "kernels/ops/layers.h"
#include "kernels/ops/lowerings.h"

enum {
    WIDEST_HEAD = 128,
    PACK = 8, /* 16-bit floats in one load */
};

typedef struct {
    kq_view queries;
    kq_view keys;
    kq_view values;
    kq_view mask;
    bool has_mask;
    kq_attention settings;
} attention;

static kq_view in_aligned_rows(kq_builder *build, kq_view x)
{
    bool is_aligned = x.block != KQ_NO_BLOCK && x.strides[3] == 1 && x.first % PACK == 0 &&
                      kq_plan_block(build->plan, x.block)->size % (2 * PACK) == 0;
    for (int axis = 0; axis < 3; axis++)
        is_aligned &= x.shape.dims[axis] == 1 || x.strides[axis] % PACK == 0;
    return is_aligned ? x : kq_copy(build, x);
}

static bool can_fuse(kq_builder *build, const attention *self)
{
    kq_shape shape = self->queries.shape;
    kq_dtype dtype = self->queries.dtype;
    int64_t width = shape.dims[3];
    kq_shape keys = {4, {shape.dims[0], shape.dims[1], self->keys.shape.dims[2], width}};
    kq_shape scores = {4, {shape.dims[0], shape.dims[1], shape.dims[2], keys.dims[2]}};
    if (!kq_dtype_is_short_float(dtype) || self->keys.dtype != dtype ||
        self->values.dtype != dtype || shape.rank != 4 || width % 16 || width > WIDEST_HEAD ||
        !kq_shape_equal(&self->keys.shape, &keys) || !kq_shape_equal(&self->values.shape, &keys) ||
        kq_shape_count(&keys) == 0 || !(self->settings.scale > 0) || isinf(self->settings.scale))
        return false;
    kq_shape masked = self->has_mask ? kq_broadcast(build, scores, self->mask.shape) : scores;
    return kq_shape_equal(&masked, &scores) && (!self->has_mask || self->mask.dtype == dtype);
}

/* The result lies as [stacks, rows, heads, columns], so that joining its heads is free. */
static bool fuse(kq_builder *build, attention self, kq_view *result)
{
    if (self.queries.shape.rank == 3) {
        self.queries = kq_insert_axis(build, self.queries, 0);
        self.keys = kq_insert_axis(build, self.keys, 0);
        self.values = kq_insert_axis(build, self.values, 0);
    }
    if (!can_fuse(build, &self))
        return false;
    kq_shape shape = self.queries.shape;
    kq_shape scores = shape;
    scores.dims[3] = self.keys.shape.dims[2];
    kq_view operands[KQ_MASK + 1] = {in_aligned_rows(build, self.queries)};
    operands[KQ_KEYS] = in_aligned_rows(build, self.keys);
    operands[KQ_VALUES] = in_aligned_rows(build, self.values);
    *result = kq_new_tensor(build, self.queries.dtype, kq_move_axis(self.queries, 1, 2).shape);
    *result = operands[KQ_ATTENDED] = kq_move_axis(*result, 2, 1);
    if (self.has_mask) {
        kq_view mask = self.mask.block == KQ_NO_BLOCK ? kq_copy(build, self.mask) : self.mask;
        operands[KQ_MASK] = kq_expand(build, mask, scores);
    }
    kq_node *node = kq_new_node(build, KQ_NODE_ATTENTION, shape);
    node->attention = self.settings;
    for (int i = 0; i < KQ_MASK + self.has_mask; i++)
        kq_node_add_operand(node, operands[i], i == KQ_ATTENDED);
    return true;
}

/* Looks back from a value through steps that change at most its precision. */
static int before_copies(const kq_op_call *call, int value)
{
    for (;;) {
        const kq_step *step = kq_maker(call, value, "Cast", 1);
        step = step ? step : kq_maker(call, value, "Identity", 1);
        if (!step || kq_dtype_kind(call->values[value].dtype) != 'f')
            return value;
        value = step->inputs[0];
    }
}

/* Looks back through a Mul or Div by a known number, which goes into the scale. */
static int before_scaling(const kq_op_call *call, int value, float *scale)
{
    const kq_step *product = kq_maker(call, value, "Mul", 1);
    const kq_step *step = product ? product : kq_maker(call, value, "Div", 1);
    kq_number factor;
    if (!step || !kq_known_number(call->build, call->values[step->inputs[1]], &factor) ||
        call->values[step->inputs[0]].shape.rank != call->values[value].shape.rank)
        return value;
    *scale = (float)(product ? *scale * factor : *scale / factor);
    return step->inputs[0];
}

/* Finds a Softmax over the last axis, perhaps behind Where(IsNaN(p), 0, p). */
static const kq_step *find_softmax(const kq_op_call *call, int value, kq_attention *settings)
{
    const kq_step *where = kq_maker(call, value, "Where", 1);
    const kq_step *test = where ? kq_maker(call, where->inputs[0], "IsNaN", 1) : NULL;
    kq_number fill;
    if (test && test->inputs[0] == where->inputs[2] &&
        kq_known_number(call->build, call->values[where->inputs[1]], &fill) && fill == 0) {
        settings->absorbs_nan = settings->absorbs_empty = true;
        value = where->inputs[2];
    }
    const kq_step *softmax = kq_maker(call, value, "Softmax", 1 + settings->absorbs_nan);
    const json_t *axis = softmax ? json_object_get(softmax->attrs, "axis") : NULL;
    bool is_last = !axis || json_integer_value(axis) == -1 ||
                   json_integer_value(axis) == call->values[value].shape.rank - 1;
    return is_last ? softmax : NULL;
}

bool kq_lower_spelled_attention(kq_op_call *call)
{
    attention self = {.values = kq_input_at(call, 1), .settings.scale = 1};
    const kq_step *softmax =
        find_softmax(call, before_copies(call, call->step->inputs[0]), &self.settings);
    if (!softmax)
        return false;
    int scores = before_copies(call, softmax->inputs[0]);
    const kq_step *masking = kq_maker(call, scores, "Add", 1);
    if (masking) {
        scores = masking->inputs[0];
        self.mask = call->values[masking->inputs[1]];
        self.has_mask = true;
    }
    float *scale = &self.settings.scale;
    const kq_step *product = kq_maker(call, before_scaling(call, scores, scale), "MatMul", 1);
    int rank = kq_input_at(call, 0).shape.rank;
    if (!product || rank < 3)
        return false;
    self.queries = call->values[before_scaling(call, product->inputs[0], scale)];
    self.keys = call->values[before_scaling(call, product->inputs[1], scale)];
    if (self.queries.shape.rank != rank || self.keys.shape.rank != rank ||
        self.values.shape.rank != rank)
        return false;
    self.keys = kq_transposed(self.keys);
    kq_view result;
    if (!fuse(call->build, self, &result))
        return false;
    kq_set_output(call, 0, kq_drop_axes(result, rank == 3));
    return true;
}

/* The op. */

enum {
    IN_MASK = 3,
    IN_PAST,
    IN_LENGTHS = 6,
    OUT_SCORES = 3,
};

static kq_view split_heads(kq_op_call *call, size_t input, const char *attr)
{
    kq_view x = kq_input_at(call, input);
    const int64_t *dims = x.shape.dims;
    int rank = kq_input_at(call, 0).shape.rank == 3 ? 3 : 4;
    if (!kq_expect_rank(call, x, rank, rank) || rank == 4)
        return x;
    int64_t heads = kq_attr_integer(call, attr, 0);
    if (heads < 1 || dims[2] % heads) {
        kq_refuse_attr(call, attr, "a divisor of the last axis");
        return x;
    }
    kq_shape split = {4, {dims[0], dims[1], heads, dims[2] / heads}};
    return kq_move_axis(kq_reshape(call->build, x, split), 2, 1);
}

/* Keys (0) or values (1): after their past, and with a copy for each head that shares them. */
static kq_view recall(kq_op_call *call, int which, int64_t heads)
{
    kq_builder *build = call->build;
    kq_view x = split_heads(call, 1 + which, "kv_num_heads");
    if (kq_has_input(call, IN_PAST + which) && !build->failed) {
        kq_view past = kq_input_at(call, IN_PAST + which);
        kq_shape expected = x.shape;
        expected.dims[2] = past.shape.dims[2];
        if (kq_expect_shape(call, past, expected) && kq_expect_dtype(call, past, x.dtype))
            x = kq_concat(build, (kq_view[]){past, x}, 2, 2);
    }
    kq_set_output(call, 1 + which, x);
    const int64_t *dims = x.shape.dims;
    if (dims[1] < 1 || heads % dims[1])
        kq_build_error(build, "expected as many heads of queries for each head of keys");
    if (!kq_expect_dtype(call, x, kq_input_at(call, 0).dtype) || build->failed)
        return x;
    kq_shape copies = {5, {dims[0], dims[1], heads / dims[1], dims[2], dims[3]}};
    kq_view repeated = kq_expand(build, kq_insert_axis(build, x, 2), copies);
    return kq_reshape(build, repeated, (kq_shape){4, {dims[0], heads, dims[2], dims[3]}});
}

static void restrict_to(kq_builder *build, attention *self, kq_view allowed)
{
    kq_dtype dtype = self->queries.dtype;
    kq_view kept = self->has_mask ? self->mask : kq_scalar(dtype, 0);
    self->mask = kq_where(build, allowed, kept, kq_scalar(dtype, -INFINITY));
    self->has_mask = true;
}

static void apply_given_mask(kq_op_call *call, attention *self)
{
    kq_builder *build = call->build;
    kq_view given = kq_input_at(call, IN_MASK);
    int64_t length = self->keys.shape.dims[2];
    int last = given.shape.rank - 1;
    if (!kq_expect_rank(call, given, 1, 4))
        return;
    int64_t covered = given.shape.dims[last];
    given = kq_resize(build, given, last, MAX(length, covered));
    if (given.dtype == KQ_BOOL) {
        restrict_to(build, self, given);
        return;
    }
    self->mask = kq_cast(build, given, self->queries.dtype);
    self->has_mask = true;
    if (covered < length)
        restrict_to(build, self,
                    kq_with_number(build, KQ_Less, kq_positions(build, length), covered));
}

static void apply_positional_masks(kq_op_call *call, attention *self)
{
    kq_builder *build = call->build;
    int64_t height = self->queries.shape.dims[2];
    kq_view keys = kq_positions(build, self->keys.shape.dims[2]);
    bool has_past = kq_has_input(call, IN_PAST);
    kq_view first = kq_scalar(KQ_INT64, has_past ? kq_input_at(call, IN_PAST).shape.dims[2] : 0);
    if (kq_has_input(call, IN_LENGTHS)) {
        kq_view lengths = kq_input_at(call, IN_LENGTHS);
        kq_expect_shape(call, lengths, (kq_shape){1, {self->queries.shape.dims[0]}});
        lengths = kq_insert_axes(build, lengths, 1, 3);
        restrict_to(build, self, kq_binary(build, KQ_Less, keys, lengths));
        first = kq_with_number(build, KQ_Sub, lengths, height);
    }
    int64_t behind = kq_attr_integer(call, "left_window_size", -1);
    int64_t ahead = kq_attr_integer(call, "right_window_size", -1);
    ahead = kq_attr_flag(call, "is_causal", false) ? 0 : ahead;
    if (behind < 0 && ahead < 0)
        return;
    kq_view rows =
        kq_binary(build, KQ_Add, kq_insert_axis(build, kq_positions(build, height), 1), first);
    kq_view lead = kq_binary(build, KQ_Sub, keys, rows);
    if (ahead >= 0)
        restrict_to(build, self, kq_with_number(build, KQ_LessOrEqual, lead, ahead));
    if (behind >= 0)
        restrict_to(build, self, kq_with_number(build, KQ_GreaterOrEqual, lead, -behind));
}

static kq_view attend_in_stages(kq_op_call *call, const attention *self)
{
    kq_builder *build = call->build;
    double cap = kq_attr_number(call, "softcap", 0);
    kq_view stages[4];
    kq_view x = kq_multiply(build, kq_widen(build, self->queries),
                            kq_transposed(kq_widen(build, self->keys)));
    stages[0] = x = kq_with_number(build, KQ_Mul, x, self->settings.scale);
    if (cap > 0)
        x = kq_with_number(build, KQ_Mul,
                           kq_unary(build, KQ_Tanh, kq_with_number(build, KQ_Div, x, cap)), cap);
    stages[1] = x;
    if (self->has_mask)
        x = kq_binary(build, KQ_Add, x, kq_expand(build, kq_widen(build, self->mask), x.shape));
    stages[2] = x;
    if (build->failed)
        return x;
    kq_view is_empty =
        kq_with_number(build, KQ_Equal, kq_reduce(build, KQ_Max, x, 1U << 3), -INFINITY);
    stages[3] = x =
        kq_where(build, is_empty, kq_scalar(x.dtype, 0), kq_softmax(build, x, 1U << 3, false));
    int64_t shown = kq_attr_integer(call, "qk_matmul_output_mode", 0);
    if (shown < 0 || shown > 3)
        kq_refuse_attr(call, "qk_matmul_output_mode", "0 to 3");
    kq_set_output(call, OUT_SCORES, kq_cast(build, stages[shown & 3], self->queries.dtype));
    return kq_cast(build, kq_multiply(build, x, kq_widen(build, self->values)),
                   self->queries.dtype);
}

void kq_lower_attention(kq_op_call *call)
{
    kq_builder *build = call->build;
    attention self = {.queries = split_heads(call, 0, "q_num_heads")};
    const int64_t *dims = self.queries.shape.dims;
    self.keys = recall(call, 0, dims[1]);
    self.values = recall(call, 1, dims[1]);
    if (build->failed)
        return;
    double scale = kq_attr_number(call, "scale", 1 / sqrt((double)dims[3]));
    self.settings = (kq_attention){.scale = (float)scale, .absorbs_empty = true};
    if (kq_has_input(call, IN_MASK))
        apply_given_mask(call, &self);
    apply_positional_masks(call, &self);
    kq_view y;
    if (kq_has_output(call, OUT_SCORES) || kq_attr_number(call, "softcap", 0) > 0 ||
        !fuse(build, self, &y))
        y = attend_in_stages(call, &self);
    if (kq_input_at(call, 0).shape.rank == 3 && !build->failed) {
        kq_shape joined = {3, {y.shape.dims[0], dims[2], dims[1] * y.shape.dims[3]}};
        y = kq_reshape(build, kq_move_axis(y, 1, 2), joined);
    }
    kq_set_output(call, 0, y);
}
