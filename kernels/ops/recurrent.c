/* RNN, GRU and LSTM, unrolled over time. The inputs' share of all gates is one product. */
#include "kernels/ops/layers.h"
#include "kernels/ops/lowerings.h"

enum {
    IN_X,
    IN_W,
    IN_R,
    IN_BIAS,
    IN_LENGTHS,
    IN_STATES,
    IN_PEEPHOLES = 7,
};

enum {
    MOST_STATES = 2,
    MOST_ACTIVATIONS = 3,
};

/* One direction of a step. */
typedef struct {
    kq_op_call *call;
    kq_builder *build;
    int64_t size; /* of the hidden state */
    kq_formula activations[MOST_ACTIVATIONS];
    kq_view recurrence; /* [gates * size, size] */
    kq_view recurrent_bias;
    kq_view peepholes;
    kq_view states[MOST_STATES]; /* [sequences, size] */
} cell;

typedef struct {
    int gate_count;
    int state_count;
    int activation_count;
    kq_formula activations[MOST_ACTIVATIONS];
    void (*advance)(cell *self, kq_view driven); /* given the input's share of the gates */
} cell_kind;

static kq_view gate(const cell *self, kq_view all, int index)
{
    return kq_slice(all, all.shape.rank - 1, index * self->size, self->size, 1);
}

static kq_view plus(const cell *self, kq_view a, kq_view b)
{
    return kq_binary(self->build, KQ_Add, a, b);
}

static kq_view times(const cell *self, kq_view a, kq_view b)
{
    return kq_binary(self->build, KQ_Mul, a, b);
}

static kq_view affine(kq_builder *build, kq_view x, kq_view weights, kq_view bias)
{
    kq_view product = kq_cast(build, kq_multiply(build, x, kq_transposed(weights)), x.dtype);
    return kq_add(build, product, bias);
}

/* The share that `hidden` has in `count` gates. */
static kq_view recur(const cell *self, kq_view hidden, int first, int count)
{
    int64_t start = first * self->size;
    return affine(self->build, hidden, kq_slice(self->recurrence, 0, start, count * self->size, 1),
                  kq_slice(self->recurrent_bias, 0, start, count * self->size, 1));
}

static kq_view activate(const cell *self, int activation, kq_view x)
{
    if (kq_attr(self->call, "clip")) {
        double limit = kq_attr_number(self->call, "clip", 0);
        x = kq_with_number(self->build, KQ_Min, kq_with_number(self->build, KQ_Max, x, -limit),
                           limit);
    }
    return kq_unary(self->build, self->activations[activation], x);
}

static kq_view complement(const cell *self, kq_view x)
{
    return kq_binary(self->build, KQ_Sub, kq_scalar(x.dtype, 1), x);
}

static void advance_rnn(cell *self, kq_view driven)
{
    self->states[0] = activate(self, 0, plus(self, driven, recur(self, self->states[0], 0, 1)));
}

static void advance_gru(cell *self, kq_view driven)
{
    kq_view hidden = self->states[0];
    bool resets_late = kq_attr_flag(self->call, "linear_before_reset", false);
    kq_view fed = recur(self, hidden, 0, resets_late ? 3 : 2);
    kq_view update = activate(self, 0, plus(self, gate(self, driven, 0), gate(self, fed, 0)));
    kq_view reset = activate(self, 0, plus(self, gate(self, driven, 1), gate(self, fed, 1)));
    kq_view recalled = resets_late ? times(self, reset, gate(self, fed, 2))
                                   : recur(self, times(self, reset, hidden), 2, 1);
    kq_view candidate = activate(self, 1, plus(self, gate(self, driven, 2), recalled));
    kq_view added = times(self, complement(self, update), candidate);
    self->states[0] = plus(self, added, times(self, update, hidden));
}

static kq_view lstm_gate(const cell *self, kq_view sums, int index)
{
    kq_view sum = gate(self, sums, index);
    if (kq_has_input(self->call, IN_PEEPHOLES))
        sum = plus(self, sum, times(self, gate(self, self->peepholes, index), self->states[1]));
    return activate(self, 0, sum);
}

static void advance_lstm(cell *self, kq_view driven)
{
    kq_view sums = plus(self, driven, recur(self, self->states[0], 0, 4));
    kq_view input = lstm_gate(self, sums, 0);
    kq_view forget = kq_attr_flag(self->call, "input_forget", false) ? complement(self, input)
                                                                     : lstm_gate(self, sums, 2);
    kq_view added = times(self, input, activate(self, 1, gate(self, sums, 3)));
    self->states[1] = plus(self, times(self, forget, self->states[1]), added);
    kq_view output = lstm_gate(self, sums, 1);
    self->states[0] =
        times(self, output, kq_unary(self->build, self->activations[2], self->states[1]));
}

static kq_view at(kq_view x, int axis, int64_t position)
{
    return kq_drop_axes(kq_slice(x, axis, position, 1, 1), 1U << axis);
}

/* An input of that shape, or zeros if it is omitted. */
static kq_view input_or_zeros(kq_op_call *call, size_t index, kq_shape shape)
{
    kq_dtype dtype = kq_input_at(call, IN_X).dtype;
    if (kq_has_input(call, index) && kq_expect_dtype(call, kq_input_at(call, index), dtype) &&
        kq_expect_shape(call, kq_input_at(call, index), shape))
        return kq_input_at(call, index);
    return kq_expand(call->build, kq_scalar(dtype, 0), shape);
}

static kq_formula read_activation(kq_op_call *call, int index, kq_formula usual)
{
    const json_t *list = kq_attr(call, "activations");
    const char *name = json_string_value(json_array_get(list, index));
    if (name && g_strv_contains(KQ_FIELDS("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), name))
        return kq_op_find(name)->formula;
    if (list)
        kq_refuse_attr(call, "activations", "Relu, Tanh, Sigmoid, Softsign or Softplus for each");
    return usual;
}

/* A step's tensors, in the layout with time first. */
typedef struct {
    const cell_kind *kind;
    kq_view x;
    kq_view weights;
    kq_view recurrence;
    kq_view bias;
    kq_view peepholes;
    kq_view initial[MOST_STATES];
    kq_view final[MOST_STATES];
    kq_view history; /* [time, directions, sequences, size] */
} network;

/* A sequence that has ended keeps its states, and gives zeros. */
static void step_once(cell *self, const cell_kind *kind, kq_view driven, int64_t time,
                      kq_view target)
{
    kq_builder *build = self->build;
    cell before = *self;
    kind->advance(self, driven);
    kq_view output = self->states[0];
    if (kq_has_input(self->call, IN_LENGTHS)) {
        kq_view lengths = kq_insert_axis(build, kq_input_at(self->call, IN_LENGTHS), 1);
        kq_view goes_on = kq_with_number(build, KQ_Greater, lengths, time);
        output = kq_where(build, goes_on, output, kq_scalar(output.dtype, 0));
        for (int i = 0; i < kind->state_count; i++)
            self->states[i] = kq_where(build, goes_on, self->states[i], before.states[i]);
    }
    kq_assign(build, target, output);
}

static void run_direction(kq_op_call *call, const network *net, int direction, bool goes_back)
{
    kq_builder *build = call->build;
    const cell_kind *kind = net->kind;
    int64_t width = net->weights.shape.dims[1];
    int64_t length = net->x.shape.dims[0];
    kq_view bias = at(net->bias, 0, direction);
    cell self = {.call = call,
                 .build = build,
                 .size = width / kind->gate_count,
                 .recurrence = at(net->recurrence, 0, direction),
                 .recurrent_bias = kq_slice(bias, 0, width, width, 1),
                 .peepholes = at(net->peepholes, 0, direction)};
    for (int i = 0; i < kind->activation_count; i++)
        self.activations[i] =
            read_activation(call, direction * kind->activation_count + i, kind->activations[i]);
    for (int i = 0; i < kind->state_count; i++)
        self.states[i] = at(net->initial[i], 0, direction);
    kq_view driven =
        affine(build, net->x, at(net->weights, 0, direction), kq_slice(bias, 0, 0, width, 1));
    for (int64_t i = 0; i < length && !build->failed; i++) {
        int64_t time = goes_back ? length - 1 - i : i;
        step_once(&self, kind, at(driven, 0, time), time,
                  at(at(net->history, 0, time), 0, direction));
    }
    for (int i = 0; i < kind->state_count; i++)
        kq_assign(build, at(net->final[i], 0, direction), self.states[i]);
}

static void lower(kq_op_call *call, const cell_kind *kind)
{
    enum {
        FORWARD,
        REVERSE,
        BOTH
    };
    kq_builder *build = call->build;
    int way = kq_attr_choice(call, "direction", KQ_FIELDS("forward", "reverse", "bidirectional"));
    int time_axis = kq_attr_flag(call, "layout", false);
    if (!kq_expect_rank(call, kq_input_at(call, IN_X), 3, 3) ||
        !kq_expect_rank(call, kq_input_at(call, IN_R), 3, 3))
        return;
    network net = {kind, kq_move_axis(kq_input_at(call, IN_X), time_axis, 0)};
    int64_t ways = way == BOTH ? 2 : 1;
    int64_t sequences = net.x.shape.dims[1];
    int64_t size = kq_input_at(call, IN_R).shape.dims[2];
    int64_t width = kind->gate_count * size;
    if (kq_attr_integer(call, "hidden_size", size) != size)
        kq_refuse_attr(call, "hidden_size", "that of the weights");
    if (kq_has_input(call, IN_LENGTHS))
        kq_expect_shape(call, kq_input_at(call, IN_LENGTHS), (kq_shape){1, {sequences}});
    net.weights = input_or_zeros(call, IN_W, (kq_shape){3, {ways, width, net.x.shape.dims[2]}});
    net.recurrence = input_or_zeros(call, IN_R, (kq_shape){3, {ways, width, size}});
    net.bias = input_or_zeros(call, IN_BIAS, (kq_shape){2, {ways, 2 * width}});
    net.peepholes = input_or_zeros(call, IN_PEEPHOLES, (kq_shape){2, {ways, 3 * size}});
    net.history = kq_new_tensor(build, net.x.dtype,
                                (kq_shape){4, {net.x.shape.dims[0], ways, sequences, size}});
    for (int i = 0; i < kind->state_count; i++) {
        net.final[i] = kq_new_tensor(build, net.x.dtype, (kq_shape){3, {ways, sequences, size}});
        kq_shape given = kq_move_axis(net.final[i], 0, time_axis).shape;
        net.initial[i] = kq_move_axis(input_or_zeros(call, IN_STATES + i, given), time_axis, 0);
    }
    for (int direction = 0; direction < ways && !build->failed; direction++)
        run_direction(call, &net, direction, way == REVERSE || direction == 1);
    kq_set_output(call, 0, time_axis ? kq_move_axis(net.history, 2, 0) : net.history);
    for (int i = 0; i < kind->state_count; i++)
        kq_set_output(call, i + 1, kq_move_axis(net.final[i], 0, time_axis));
}

void kq_lower_rnn(kq_op_call *call)
{
    lower(call, &(cell_kind){1, 1, 1, {KQ_Tanh}, advance_rnn});
}

void kq_lower_gru(kq_op_call *call)
{
    lower(call, &(cell_kind){3, 1, 2, {KQ_Sigmoid, KQ_Tanh}, advance_gru});
}

void kq_lower_lstm(kq_op_call *call)
{
    lower(call, &(cell_kind){4, 2, 3, {KQ_Sigmoid, KQ_Tanh, KQ_Tanh}, advance_lstm});
}
