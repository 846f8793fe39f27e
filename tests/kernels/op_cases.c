#include "tests/kernels/op_cases.h"

#include <math.h>

#define F "float32 "
#define I "int32 "
#define B "bool "
#define K "=int64 "
#define GRID F "[2,3] 1,2,3,4,5,6"
#define HEAD "float16 [1,1,1,16] 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16"
#define LEAST "-9223372036854775808"
#define MOST "9223372036854775807"

// clang-format off
static const op_case op_cases[] = {
    {"Add", "", {F "[2,1] 10,20", F "[3] 1,2,3"}, {F "[2,3] 11,12,13,21,22,23"}},
    {"Add", "", {"int8 [2] 127,1", "int8 [] 1"}, {"int8 [2] -128,2"}},
    {"Add", "", {"float16 [3] 2048,65504,6e-8", "float16 [3] 1,16,6e-8"},
     {"float16 [3] 2048,'inf',1.2e-7"}},
    {"Add", "", {F "[0,3] ", F "[3] 1,2,3"}, {F "[0,3] "}},
    {"Sub", "", {"uint8 [2] 1,9", "uint8 [2] 2,4"}, {"uint8 [2] 255,5"}},
    {"Mul", "", {"bfloat16 [2] 3,129", "bfloat16 [] 3"}, {"bfloat16 [2] 9,388"}},
    {"Div", "", {F "[3] 1,-1,0", F "[3] 4,0,0"}, {F "[3] 0.25,'-inf','nan'"}},
    {"Div", "", {"int64 [3] -7,5," LEAST, "int64 [3] 2,0,-1"}, {"int64 [3] -3,0," LEAST}},
    {"Pow", "", {F "[3] 2,-3,4", I "[3] 10,2,-1"}, {F "[3] 1024,9,0.25"}},
    {"Pow", "", {I "[4] 3,-1,2,-2", I "[4] 4,-3,-1,3"}, {I "[4] 81,-1,0,-8"}},
    {"Mod", "", {I "[5] -4,7,4,5,3", I "[5] 3,-3,-2,8,0"}, {I "[5] 2,-2,0,5,0"}},
    {"Mod", "'fmod':1", {F "[2] -4.5,7", F "[2] 2,-3"}, {F "[2] -0.5,1"}},
    {"Max", "", {F "[3] 1,'nan',5", F "[] 2", F "[3] 0,9,'nan'"}, {F "[3] 2,'nan','nan'"}},
    {"Min", "", {"uint64 [2] 1," MOST, "uint64 [] 7"}, {"uint64 [2] 1,7"}},
    {"Sum", "", {F "[2] 1,2", F "[2] 3,4", F "[] 5"}, {F "[2] 9,11"}},
    {"Mean", "", {F "[2] 1,2", F "[2] 3,6"}, {F "[2] 2,4"}},
    {"Abs", "", {I "[2] -3,4"}, {I "[2] 3,4"}},
    {"Sign", "", {I "[3] -3,0,4"}, {I "[3] -1,0,1"}},
    {"Round", "", {F "[4] 0.5,1.5,2.5,-2.5"}, {F "[4] 0,2,2,-2"}},
    {"Clip", "", {F "[3] -5,0,5", F "[] -1", F "[] 2"}, {F "[3] -1,0,2"}},
    {"Clip", "", {I "[2] -5,5", "", I "[] 2"}, {I "[2] -5,2"}},
    {"Where", "", {B "[2,1] 1,0", F "[2] 1,2", F "[] 'nan'"}, {F "[2,2] 1,2,'nan','nan'"}},
    {"Cast", "'to':'int32'", {F "[3] -1.9,2.9,'nan'"}, {I "[3] -1,2,0"}},
    {"Cast", "'to':'bool'", {F "[3] 0.25,0,'nan'"}, {B "[3] 1,0,1"}},
    {"Cast", "'to':'uint8'", {I "[2] 257,-1"}, {"uint8 [2] 1,255"}},
    {"Cast", "'to':'float16'", {F "[4] 0.1,65519,-1e-6,'nan'"},
     {"float16 [4] 0.1,65504,-1e-6,'nan'"}},
    {"CastLike", "", {"int64 [1] 16777217", "float64 [] 0"}, {"float64 [1] 16777217"}},
    {"Equal", "", {F "[3] 1,2,'nan'", F "[3] 1,3,'nan'"}, {B "[3] 1,0,0"}},
    {"Less", "", {I "[3] 1,2,3", I "[] 2"}, {B "[3] 1,0,0"}},
    {"LessOrEqual", "", {I "[3] 1,2,3", I "[] 2"}, {B "[3] 1,1,0"}},
    {"Greater", "", {F "[3] 1,2,3", F "[] 2"}, {B "[3] 0,0,1"}},
    {"GreaterOrEqual", "", {F "[3] 1,2,3", F "[] 2"}, {B "[3] 0,1,1"}},
    {"IsNaN", "", {F "[2] 'nan','inf'"}, {B "[2] 1,0"}},
    {"IsInf", "'detect_negative':0", {F "[3] '-inf','inf',1"}, {B "[3] 0,1,0"}},
    {"Not", "", {B "[2] 0,1"}, {B "[2] 1,0"}},
    {"And", "", {B "[2,1] 0,1", B "[2] 0,1"}, {B "[2,2] 0,0,0,1"}},
    {"Or", "", {B "[2,1] 0,1", B "[2] 0,1"}, {B "[2,2] 0,1,1,1"}},
    {"Xor", "", {B "[2,1] 0,1", B "[2] 0,1"}, {B "[2,2] 0,1,1,0"}},
    {"BitwiseNot", "", {"uint16 [1] 1"}, {"uint16 [1] 65534"}},
    {"BitwiseAnd", "", {I "[1] 12", I "[1] 10"}, {I "[1] 8"}},
    {"BitwiseOr", "", {I "[1] 12", I "[1] 10"}, {I "[1] 14"}},
    {"BitwiseXor", "", {"int16 [1] 12", "int16 [1] -1"}, {"int16 [1] -13"}},
    {"BitShift", "'direction':'LEFT'", {"uint8 [2] 3,129", "uint8 [] 1"}, {"uint8 [2] 6,2"}},
    {"BitShift", "'direction':'RIGHT'", {"uint32 [2] 16,16", "uint32 [2] 2,99"}, {"uint32 [2] 4,0"}},
    {"PRelu", "", {F "[2,2] -1,-2,3,-4", F "[2] 0.5,2"}, {F "[2,2] -0.5,-4,3,-8"}},

    {"MatMul", "", {GRID, F "[3,2] 1,0,0,1,1,1"}, {F "[2,2] 4,5,10,11"}},
    {"MatMul", "", {F "[3] 1,2,3", F "[3] 4,5,6"}, {F "[] 32"}},
    {"MatMul", "", {"=" GRID, F "[3] 1,0,-1"}, {F "[2] -2,-2"}},
    {"MatMul", "", {F "[2] 1,10", "=" F "[2,2,1] 1,2,3,4"}, {F "[2,1] 21,43"}},
    {"MatMul", "", {F "[2,1,1,2] 1,2,3,4", F "[2,2,1] 1,0,1,1"}, {F "[2,2,1,1] 1,3,3,7"}},
    {"MatMul", "", {I "[2,2] 1,2,3,4", I "[2,2] 0,1,1,1"}, {I "[2,2] 2,3,4,7"}},
    {"MatMul", "", {F "[2,0] ", F "[0,1] "}, {F "[2,1] 0,0"}},
    {"MatMul", "", {"float16 [2] 1,2", "=float16 [2,1] 3,4"}, {"float16 [1] 11"}},
    {"Gemm", "'transB':1,'alpha':2,'beta':0.5", {F "[1,3] 1,0,1", "=" GRID, F "[2] 2,4"},
     {F "[1,2] 9,22"}},
    {"Gemm", "'transA':1", {GRID, F "[2,1] 1,1"}, {F "[3,1] 5,7,9"}},

    {"ReduceSum", "", {GRID, K "[1] -2"}, {F "[1,3] 5,7,9"}},
    {"ReduceSum", "'keepdims':0", {I "[2,2,2] 1,2,3,4,5,6,7,8", K "[2] 2,0"}, {I "[2] 14,22"}},
    {"ReduceSum", "'noop_with_empty_axes':1", {GRID}, {GRID}},
    {"ReduceProd", "'keepdims':0", {GRID}, {F "[] 720"}},
    {"ReduceMax", "", {F "[2,2] 1,'nan',3,2", K "[1] 1"}, {F "[2,1] 'nan',3"}},
    {"ReduceMax", "", {F "[2,0] ", K "[1] 1"}, {F "[2,1] '-inf','-inf'"}},
    {"ReduceMin", "", {B "[2,2] 1,1,0,1", K "[1] 1"}, {B "[2,1] 1,0"}},
    {"ReduceMean", "'keepdims':0", {GRID, K "[1] 1"}, {F "[2] 2,5"}},
    {"ReduceMean", "", {"uint8 [2] 200,250"}, {"uint8 [1] 225"}},
    {"ReduceL1", "", {F "[2] -3,4"}, {F "[1] 7"}},
    {"ReduceL2", "", {F "[2] -3,4"}, {F "[1] 5"}},
    {"ReduceSumSquare", "", {F "[2] -3,4"}, {F "[1] 25"}},
    {"ReduceLogSum", "", {F "[2] 3,7"}, {F "[1] 2.302585093"}},
    {"ReduceLogSumExp", "", {F "[2,2] 1000,1000,'-inf','-inf'", K "[1] 1"},
     {F "[2,1] 1000.693147,'-inf'"}},
    {"ArgMax", "'axis':1", {F "[2,3] 1,5,5,2,'nan',9"}, {"int64 [2,1] 1,1"}},
    {"ArgMin", "'keepdims':0,'select_last_index':1", {I "[3,2] 1,4,1,2,7,3"}, {"int64 [2] 1,1"}},
    {"CumSum", "", {GRID, K "[] 0"}, {F "[2,3] 1,2,3,5,7,9"}},
    {"CumSum", "'exclusive':1,'reverse':1", {I "[4] 1,2,3,4", K "[] -1"}, {I "[4] 9,7,4,0"}},
    {"Softmax", "'axis':0", {F "[2,2] 1000,0,1000,1.098612289"}, {F "[2,2] 0.5,0.25,0.5,0.75"}},
    {"LogSoftmax", "", {F "[2] 0,1.098612289"}, {F "[2] -1.386294361,-0.287682072"}},
    {"LayerNormalization", "'epsilon':0", {F "[2,2] 1,3,0,8", F "[2] 2,3", F "[2] 1,0"},
     {F "[2,2] -1,3,-1,3", F "[2,1] 2,4", F "[2,1] 1,0.25"}},

    {"Identity", "", {"=" GRID}, {GRID}},
    {"Reshape", "", {GRID, K "[3] 0,-1,1"}, {F "[2,3,1] 1,2,3,4,5,6"}},
    {"Reshape", "'allowzero':1", {F "[0,3] ", K "[2] 5,0"}, {F "[5,0] "}},
    {"Flatten", "'axis':2", {GRID}, {F "[6,1] 1,2,3,4,5,6"}},
    {"Squeeze", "", {F "[1,2,1] 1,2"}, {F "[2] 1,2"}},
    {"Unsqueeze", "", {F "[2] 1,2", K "[2] -1,0"}, {F "[1,2,1] 1,2"}},
    {"Transpose", "", {GRID}, {F "[3,2] 1,4,2,5,3,6"}},
    {"Transpose", "'perm':[1,2,0]", {I "[2,2,2] 0,1,2,3,4,5,6,7"}, {I "[2,2,2] 0,4,1,5,2,6,3,7"}},
    {"Expand", "", {F "[2,1] 1,2", K "[2] 1,2"}, {F "[2,2] 1,1,2,2"}},
    {"Slice", "", {GRID, K "[2] 1,-2", K "[2] 2," MOST}, {F "[1,2] 5,6"}},
    {"Slice", "", {GRID, K "[1] -1", K "[1] " LEAST, K "[1] 1", K "[1] -2"}, {F "[2,2] 3,1,6,4"}},
    {"Slice", "", {GRID, K "[1] 2", K "[1] 1", K "[1] 1"}, {F "[2,0] "}},
    {"Split", "'axis':1", {GRID, K "[2] 1,2"}, {F "[2,1] 1,4", F "[2,2] 2,3,5,6"}},
    {"Split", "'num_outputs':2", {I "[3] 1,2,3"}, {I "[2] 1,2", I "[1] 3"}},
    {"Concat", "'axis':-1", {F "[2,1] 8,9", F "[2,0] ", GRID}, {F "[2,4] 8,1,2,3,9,4,5,6"}},
    {"Pad", "", {GRID, K "[4] 1,-1,0,1", F "[] 9"}, {F "[3,3] 9,9,9,2,3,9,5,6,9"}},
    {"Pad", "", {I "[3] 1,2,3", K "[2] -4,2", I "[] 9"}, {I "[1] 9"}},
    {"Pad", "'mode':'edge'", {GRID, K "[2] 2,1", "", K "[1] 1"},
     {F "[2,6] 1,1,1,2,3,3,4,4,4,5,6,6"}},
    {"Pad", "'mode':'reflect'", {I "[3] 1,2,3", K "[2] 7,3"}, {I "[13] 2,3,2,1,2,3,2,1,2,3,2,1,2"}},
    {"Pad", "'mode':'wrap'", {I "[3] 1,2,3", K "[2] 1,5"}, {I "[9] 3,1,2,3,1,2,3,1,2"}},

    {"DFT", "", {F "[4,1] 1,2,3,4"}, {F "[4,2] 10,0,-2,2,-2,0,-2,-2"}},
    {"DFT", "'inverse':1", {F "[4,2] 10,0,-2,2,-2,0,-2,-2"}, {F "[4,2] 1,0,2,0,3,0,4,0"}},
    {"DFT", "'inverse':1,'onesided':1", {F "[3,2] 10,0,-2,2,-2,0"}, {F "[4,1] 1,2,3,4"}},
    {"DFT", "'onesided':1", {F "[2,2,1] 1,2,3,4", K "[] 4", K "[] 0"},
     {F "[3,2,2] 4,0,6,0,1,-3,2,-4,-2,0,-2,0"}},
    {"STFT", "", {F "[1,5,1] 1,2,3,4,5", K "[] 2", F "[2] 1,2"}, {F "[1,2,2,2] 5,0,-3,0,11,0,-5,0"}},
    {"STFT", "'onesided':0", {F "[1,2,2] 1,2,3,4", K "[] 1", "", K "[] 2"},
     {F "[1,1,2,2] 4,6,-2,-2"}},

    /* Seed, stream and index 0 are Philox's published vector: 6627e8d5 e169c58d bc57ac4c ... */
    {"RandomUniform", "'shape':[1],'low':1,'high':3", {0}, {F "[1] 1.7980928"}},
    {"RandomUniformLike", "", {"float64 [] 0"}, {"float64 [] 0.399046470848964"}},
    {"RandomNormal", "'shape':[],'mean':1,'scale':2", {0}, {F "[] 2.4758518"}},
    {"RandomNormalLike", "'dtype':'float32'", {I "[1] 0"}, {F "[1] 0.7379259"}},
    {"BitShift", "'direction':'RIGHT'", {"int8 [3] -8,-8,8", "int8 [3] 1,-1,9"}, {"int8 [3] -4,-1,0"}},
    {"Mod", "", {F "[2] -4.5,7", F "[2] 2,-3"}, {F "[2] 1.5,-2"}},
    {"Shape", "'start':-1", {GRID}, {"int64 [1] 3"}},
    {"Size", "", {GRID}, {"int64 [] 6"}},
    {"ConstantOfShape", "'value':{'dtype':'int32','values':7}", {K "[1] 2"}, {I "[2] 7,7"}},
    {"Range", "", {K "[] 5", K "[] 0", K "[] -2"}, {"int64 [3] 5,3,1"}},
    {"Trilu", "'upper':0", {GRID}, {F "[2,3] 1,0,0,4,5,0"}},
    {"OneHot", "", {I "[3] 0,-1,5", K "[] 2", F "[2] 3,4"}, {F "[3,2] 4,3,3,4,3,3"}},
    {"Dropout", "", {F "[2] 1,2"}, {F "[2] 1,2", B "[2] 1,1"}},
    {"Tile", "", {F "[1,2] 1,2", K "[2] 2,2"}, {F "[2,4] 1,2,1,2,1,2,1,2"}},
    {"DepthToSpace", "'blocksize':2", {F "[1,4,1,2] 1,2,3,4,5,6,7,8"},
     {F "[1,1,2,4] 1,3,2,4,5,7,6,8"}},
    {"SpaceToDepth", "'blocksize':2", {F "[1,1,2,4] 1,3,2,4,5,7,6,8"},
     {F "[1,4,1,2] 1,2,3,4,5,6,7,8"}},
    {"Gather", "'axis':1", {GRID, I "[2] -1,0"}, {F "[2,2] 3,1,6,4"}},
    {"GatherElements", "'axis':1", {GRID, I "[2,1] 2,0"}, {F "[2,1] 3,4"}},
    {"GatherND", "", {GRID, I "[2,2] 1,0,0,-1"}, {F "[2] 4,3"}},
    {"ScatterElements", "'reduction':'add'", {F "[3] 1,2,3", I "[2] 1,1", F "[2] 10,20"},
     {F "[3] 1,32,3"}},
    {"ScatterND", "", {GRID, I "[2,1] 1,1", F "[2,3] 0,0,0,7,8,9"}, {F "[2,3] 1,2,3,7,8,9"}},
    {"TopK", "", {F "[5] 1,7,'nan',7,9", K "[1] 3"}, {F "[3] 'nan',9,7", "int64 [3] 2,4,1"}},
    {"Conv", "'pads':[1,0]", {F "[1,1,3] 1,2,3", "=" F "[1,1,2] 10,1", "=" F "[1] 100"},
     {F "[1,1,3] 101,112,123"}},
    {"ConvTranspose", "'strides':[2]", {F "[1,1,2] 1,2", F "[1,1,3] 1,10,100"},
     {F "[1,1,5] 1,10,102,20,200"}},
    {"MaxPool", "'kernel_shape':[2],'pads':[0,1]", {F "[1,1,3] -1,-3,-2"},
     {F "[1,1,3] -1,-2,-2", "int64 [1,1,3] 0,2,2"}},
    {"AveragePool", "'kernel_shape':[2],'pads':[0,1]", {F "[1,1,3] 1,3,7"}, {F "[1,1,3] 2,5,7"}},
    {"GlobalMaxPool", "", {F "[1,2,2] 1,2,4,3"}, {F "[1,2,1] 2,4"}},
    {"GlobalAveragePool", "", {F "[1,2,2] 1,2,4,3"}, {F "[1,2,1] 1.5,3.5"}},
    {"Resize", "'mode':'linear'", {F "[2] 0,4", "", "", K "[1] 4"}, {F "[4] 0,1,3,4"}},
    {"RMSNormalization", "'epsilon':0", {F "[2] 1,7", F "[2] 5,10"}, {F "[2] 1,14"}},
    {"LayerNormalization", "'epsilon':0",
     {"float16 [8] 1,3,1,3,1,3,1,3", "=float16 [8] 1,2,3,4,5,6,7,8"},
     {"float16 [8] -1,2,-3,4,-5,6,-7,8"}},
    {"BatchNormalization", "'epsilon':0", {F "[2,1] 1,5", F "[1] 3", F "[1] 10", F "[1] 1", F "[1] 4"},
     {F "[2,1] 10,16"}},
    {"InstanceNormalization", "'epsilon':0", {F "[1,1,2] 1,5", F "[1] 3", F "[1] 10"},
     {F "[1,1,2] 7,13"}},
    {"GroupNormalization", "'epsilon':0,'num_groups':1", {F "[1,2] 1,5", F "[2] 3,4", F "[2] 0,1"},
     {F "[1,2] -3,5"}},
    {"LpNormalization", "", {F "[2,2] 3,4,0,0"}, {F "[2,2] 0.6,0.8,0,0"}},
    {"Attention", "", {F "[1,1,1,1] 1", F "[1,1,3,1] 2,2,9", F "[1,1,3,1] 1,3,7", B "[1,3] 1,1,0"},
     {F "[1,1,1,1] 2"}},
    {"Attention", "'is_causal':1", {HEAD, HEAD, HEAD}, {HEAD}},
    {"RNN", "'activations':['Relu']", {F "[2,1,1] 1,2", F "[1,1,1] 3", F "[1,1,1] 10"},
     {F "[2,1,1,1] 3,36"}},
    {"GRU", "'activations':['Relu','Relu']", {F "[2,1,1] 1,1", F "[1,3,1] 0.5,1,4", F "[1,3,1] 0,0,1"},
     {F "[2,1,1,1] 2,4"}},
    {"LSTM", "'activations':['Relu','Relu','Relu']",
     {F "[2,1,1] 1,1", F "[1,4,1] 1,2,3,4", F "[1,4,1] 0,0,0,1"}, {F "[2,1,1,1] 8,48"}},
    {"Repeat", "'times':3,'carry':['a'],'next':['b'],'steps':[{'op':'Mul','in':['a','x0'],'out':['b']}]",
     {I "[2] 2,3"}, {I "[2] 16,81"}},
};
// clang-format on

const op_case *op_case_at(size_t index)
{
    return index < G_N_ELEMENTS(op_cases) ? &op_cases[index] : NULL;
}

static void append_item(GString *list, const char *format, ...) KQ_PRINTF(2);

static void append_item(GString *list, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_string_append(list, list->len ? ", " : "");
    g_string_append_vprintf(list, format, args);
    va_end(args);
}

char *op_case_json(const op_case *self)
{
    g_autoptr(GString) inputs = g_string_new(NULL);
    g_autoptr(GString) constants = g_string_new(NULL);
    g_autoptr(GString) in = g_string_new(NULL);
    g_autoptr(GString) out = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(self->inputs) && self->inputs[i]; i++) {
        bool is_constant = self->inputs[i][0] == '=';
        g_auto(GStrv) parts = g_strsplit(self->inputs[i] + is_constant, " ", 3);
        if (!parts[0]) {
            append_item(in, "''");
            continue;
        }
        append_item(in, "'x%zu'", i);
        append_item(is_constant ? constants : inputs,
                    "'x%zu': {'dtype': '%s', 'shape': %s, '%s': [%s]}", i, parts[0], parts[1],
                    is_constant ? "values" : "default", parts[2]);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(self->outputs) && self->outputs[i]; i++)
        append_item(out, "'y%zu'", i);
    return g_strdup_printf("{'name': '%s', 'inputs': {%s}, 'constants': {%s}, 'outputs': [%s],"
                           " 'steps': [{'op': '%s', 'in': [%s], 'out': [%s], 'attrs': {%s}}]}",
                           self->op, inputs->str, constants->str, out->str, self->op, in->str,
                           out->str, self->attrs);
}

#define REFERENCE(name, formula)                                                                   \
    static double name(double x)                                                                   \
    {                                                                                              \
        return formula;                                                                            \
    }
REFERENCE(negated, 0 - x)
REFERENCE(sign, copysign(1, x))
REFERENCE(reciprocal, pow(x, -1))
REFERENCE(relu, fmax(x, 0))
REFERENCE(leaky_relu, fmax(x, x / 4))
REFERENCE(thresholded_relu, (x > 1) * x)
REFERENCE(elu, x > 0 ? x : 2 * (exp(x) - 1))
REFERENCE(celu, fmax(0, x) + fmin(0, 2 * (exp(x / 2) - 1)))
REFERENCE(selu, 1.05070102214813232 * (x > 0 ? x : 1.67326319217681885 * (exp(x) - 1)))
REFERENCE(sigmoid, (1 + tanh(x / 2)) / 2)
REFERENCE(swish, sigmoid(x) * x)
REFERENCE(hard_sigmoid, fmax(0, fmin(1, x / 4 + 0.5)))
REFERENCE(hard_swish, fmax(0, fmin(6, x + 3)) * x / 6)
REFERENCE(softplus, log(exp(x) + 1))
REFERENCE(softsign, x / (fabs(x) + 1))
REFERENCE(mish, tanh(softplus(x)) * x)
REFERENCE(gelu, erfc(-x / sqrt(2)) * x / 2)
REFERENCE(gelu_tanh, sigmoid(2 * sqrt(2 / G_PI) * (x + 0.044715 * pow(x, 3))) * x)

static const function_case function_cases[] = {
    {"Neg", "", negated, -9, 9},
    {"Abs", "", fabs, -9, 9},
    {"Sign", "", sign, -9, 9},
    {"Reciprocal", "", reciprocal, 0.1, 9},
    {"Floor", "", floor, -9, 9},
    {"Ceil", "", ceil, -9, 9},
    {"Sqrt", "", sqrt, -1, 9},
    {"Exp", "", exp, -9, 9},
    {"Log", "", log, -1, 9},
    {"Log1p", "", log1p, -0.5, 9},
    {"Expm1", "", expm1, -9, 9},
    {"Swish", "", swish, -9, 9},
    {"Erf", "", erf, -4, 4},
    {"Sin", "", sin, -99, 99},
    {"Cos", "", cos, -99, 99},
    {"Tan", "", tan, -1.5, 1.5},
    {"Asin", "", asin, -1, 1},
    {"Acos", "", acos, -1, 1},
    {"Atan", "", atan, -9, 9},
    {"Sinh", "", sinh, -9, 9},
    {"Cosh", "", cosh, -9, 9},
    {"Tanh", "", tanh, -9, 9},
    {"Asinh", "", asinh, -9, 9},
    {"Acosh", "", acosh, 1, 9},
    {"Atanh", "", atanh, -1, 1},
    {"Relu", "", relu, -9, 9},
    {"LeakyRelu", "'alpha':0.25", leaky_relu, -9, 9},
    {"ThresholdedRelu", "", thresholded_relu, -3, 3},
    {"Elu", "'alpha':2", elu, -9, 9},
    {"Celu", "'alpha':2", celu, -9, 9},
    {"Selu", "", selu, -9, 9},
    {"Sigmoid", "", sigmoid, -200, 200},
    {"HardSigmoid", "'alpha':0.25", hard_sigmoid, -4, 4},
    {"HardSwish", "", hard_swish, -4, 4},
    {"Softplus", "", softplus, -200, 200},
    {"Softsign", "", softsign, -9, 9},
    {"Mish", "", mish, -9, 9},
    {"Gelu", "", gelu, -6, 6},
    {"Gelu", "'approximate':'tanh'", gelu_tanh, -6, 6},
};

const function_case *function_case_at(size_t index)
{
    return index < G_N_ELEMENTS(function_cases) ? &function_cases[index] : NULL;
}

char *function_cases_json(const char *dtype, int length)
{
    g_autoptr(GString) inputs = g_string_new(NULL);
    g_autoptr(GString) steps = g_string_new(NULL);
    g_autoptr(GString) outputs = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(function_cases); i++) {
        append_item(inputs, "'x%zu': {'dtype': '%s', 'shape': [%d]}", i, dtype, length);
        append_item(steps, "{'op': '%s', 'in': ['x%zu'], 'out': ['y%zu'], 'attrs': {%s}}",
                    function_cases[i].op, i, i, function_cases[i].attrs);
        append_item(outputs, "'y%zu'", i);
    }
    return g_strdup_printf("{'name': 'functions', 'inputs': {%s}, 'steps': [%s], 'outputs': [%s]}",
                           inputs->str, steps->str, outputs->str);
}
