/* Convolutions through cuDNN's graph API, on precompiled engines that are deterministic and round
 * no more than the dtype asks. The epilogue is part of the call where such an engine has one. */
#include "common/limits.h"
#include "kernels/cuda/audition.h"

#define WORKSPACE_BYTES (128 * KQ_MIB)

enum {
    MOST_ENGINES = 64, /* to ask a heuristic for */
    MOST_KNOBS = 32,
};

/* The ids of tensors. Those from the sums on are never stored. */
enum {
    ID_DATA = 1,
    ID_WEIGHTS,
    ID_RESULT,
    ID_RESIDUAL,
    ID_BIAS,
    ID_SUMS,
};

typedef cudnnBackendDescriptor_t descriptor;

typedef struct {
    bool is_fused;
    int64_t engine;
    int64_t knob_count;
    cudnnBackendKnobType_t knobs[MOST_KNOBS];
    int64_t values[MOST_KNOBS];
} algorithm;

typedef struct {
    GPtrArray *descriptors; /* all that the plan was made of */
    descriptor plan;
    bool is_fused;
    CUfunction finish; /* does the epilogue, if there is one and the plan lacks it */
    uint64_t count;    /* of results */
    unsigned features;
    bool rectifies;
} method;

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *values;
} setting;

#define SETTINGS(...) ((const setting[]){__VA_ARGS__, {0}})
#define LIST(name, type, count, values)                                                            \
    {                                                                                              \
        CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values                                        \
    }
#define ONE(name, type, variable) LIST(name, type, 1, &(variable))
#define PART(name, variable) ONE(name, BACKEND_DESCRIPTOR, variable)

static void destroy(void *made)
{
    nv.cudnnBackendDestroyDescriptor(made);
}

static descriptor blank(GPtrArray *owner, cudnnBackendDescriptorType_t type)
{
    descriptor made = NULL;
    if (nv.cudnnBackendCreateDescriptor(type, &made) == CUDNN_STATUS_SUCCESS)
        g_ptr_array_add(owner, made);
    return made;
}

/* NULL if cuDNN refuses it, which it also does if one of its parts is NULL. */
static descriptor build(GPtrArray *owner, cudnnBackendDescriptorType_t type,
                        const setting *settings)
{
    descriptor made = blank(owner, type);
    for (const setting *next = settings; made && next->values; next++) {
        for (int64_t i = 0; next->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < next->count; i++)
            if (!((const descriptor *)next->values)[i])
                return NULL;
        if (next->count &&
            nv.cudnnBackendSetAttribute(made, next->name, next->type, next->count, next->values))
            return NULL;
    }
    return made && nv.cudnnBackendFinalize(made) == CUDNN_STATUS_SUCCESS ? made : NULL;
}

/* Returns how many values came. */
static int64_t get(descriptor from, setting wanted)
{
    int64_t count = 0;
    if (!from || nv.cudnnBackendGetAttribute(from, wanted.name, wanted.type, wanted.count, &count,
                                             (void *)wanted.values))
        return 0;
    return MIN(count, wanted.count);
}

typedef struct {
    GPtrArray *owner;
    const kq_role *role;
    int64_t images;
} graph;

static descriptor new_tensor(const graph *self, int64_t id, int64_t outer, int64_t channels,
                             const int64_t size[2])
{
    static const cudnnDataType_t types[] = {[KQ_FLOAT16] = CUDNN_DATA_HALF,
                                            [KQ_BFLOAT16] = CUDNN_DATA_BFLOAT16,
                                            [KQ_FLOAT32] = CUDNN_DATA_FLOAT};
    kq_dtype dtype = self->role->node->operands[KQ_DATA].view.dtype;
    bool is_virtual = id >= ID_SUMS;
    cudnnDataType_t type = types[is_virtual ? KQ_FLOAT32 : dtype];
    int64_t dims[] = {outer, channels, size[0], size[1]};
    int64_t strides[] = {size[0] * size[1] * channels, 1, size[1] * channels, channels};
    int64_t element_bytes = (int64_t)kq_dtype_size(dtype);
    bool is_aligned = id == ID_WEIGHTS || id >= ID_BIAS || strides[0] * element_bytes % 16 == 0;
    int64_t alignment = is_aligned ? 16 : element_bytes;
    return build(self->owner, CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                 SETTINGS(ONE(TENSOR_DATA_TYPE, DATA_TYPE, type),
                          LIST(TENSOR_DIMENSIONS, INT64, 4, dims),
                          LIST(TENSOR_STRIDES, INT64, 4, strides), ONE(TENSOR_UNIQUE_ID, INT64, id),
                          ONE(TENSOR_BYTE_ALIGNMENT, INT64, alignment),
                          ONE(TENSOR_IS_VIRTUAL, BOOLEAN, is_virtual)));
}

static descriptor like_result(const graph *self, int64_t id)
{
    const kq_convolution *conv = &self->role->node->convolution;
    return new_tensor(self, id, self->images, conv->features, conv->count);
}

static const cudnnDataType_t precision = CUDNN_DATA_FLOAT;
static const float one = 1;
static const float zero = 0;

static descriptor convolve(const graph *self, descriptor sums)
{
    static const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    static const int64_t axes = 2;
    const kq_convolution *conv = &self->role->node->convolution;
    descriptor data = new_tensor(self, ID_DATA, self->images, conv->channels, conv->size);
    descriptor weights =
        new_tensor(self, ID_WEIGHTS, conv->features, conv->channels / conv->groups, conv->kernel);
    descriptor window = build(self->owner, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                              SETTINGS(ONE(CONVOLUTION_COMP_TYPE, DATA_TYPE, precision),
                                       ONE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, mode),
                                       ONE(CONVOLUTION_SPATIAL_DIMS, INT64, axes),
                                       LIST(CONVOLUTION_PRE_PADDINGS, INT64, 2, conv->padding),
                                       LIST(CONVOLUTION_POST_PADDINGS, INT64, 2, conv->padding),
                                       LIST(CONVOLUTION_DILATIONS, INT64, 2, conv->dilation),
                                       LIST(CONVOLUTION_FILTER_STRIDES, INT64, 2, conv->stride)));
    return build(self->owner, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                 SETTINGS(PART(OPERATION_CONVOLUTION_FORWARD_X, data),
                          PART(OPERATION_CONVOLUTION_FORWARD_W, weights),
                          PART(OPERATION_CONVOLUTION_FORWARD_Y, sums),
                          PART(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window),
                          ONE(OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, one),
                          ONE(OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, zero)));
}

/* y = mode(x, share * other), where `other` may be NULL. */
static descriptor pointwise(const graph *self, cudnnPointwiseMode_t mode, descriptor x,
                            descriptor other, float share, descriptor y)
{
    descriptor function = build(self->owner, CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
                                SETTINGS(ONE(POINTWISE_MODE, POINTWISE_MODE, mode),
                                         ONE(POINTWISE_MATH_PREC, DATA_TYPE, precision)));
    return build(
        self->owner, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
        SETTINGS(PART(OPERATION_POINTWISE_PW_DESCRIPTOR, function),
                 PART(OPERATION_POINTWISE_XDESC, x), PART(OPERATION_POINTWISE_YDESC, y),
                 LIST(OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR, other != NULL, &other),
                 ONE(OPERATION_POINTWISE_ALPHA1, FLOAT, one),
                 ONE(OPERATION_POINTWISE_ALPHA2, FLOAT, share)));
}

/* Precompiled engines know just one form of epilogue, so a residual that is absent has share 0. */
static descriptor new_graph(GPtrArray *owner, const kq_role *role, size_t jobs, bool is_fused)
{
    const kq_convolution *conv = &role->node->convolution;
    const kq_epilogue *epilogue = &role->node->epilogue;
    graph self = {owner, role, (int64_t)jobs * conv->images};
    descriptor result = like_result(&self, ID_RESULT);
    descriptor sums = is_fused ? like_result(&self, ID_SUMS) : result;
    descriptor operations[4] = {convolve(&self, sums)};
    if (is_fused) {
        descriptor joined = like_result(&self, ID_SUMS + 1);
        descriptor shifted = like_result(&self, ID_SUMS + 2);
        descriptor bias = new_tensor(&self, ID_BIAS, 1, conv->features, (int64_t[]){1, 1});
        operations[1] = pointwise(&self, CUDNN_POINTWISE_ADD, sums, like_result(&self, ID_RESIDUAL),
                                  epilogue->residual ? 1 : 0, joined);
        operations[2] = pointwise(&self, CUDNN_POINTWISE_ADD, joined, bias, 1, shifted);
        operations[3] = pointwise(
            &self, epilogue->rectifies ? CUDNN_POINTWISE_RELU_FWD : CUDNN_POINTWISE_IDENTITY,
            shifted, NULL, 1, result);
    }
    return build(
        owner, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
        SETTINGS(LIST(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, is_fused ? 4 : 1, operations),
                 ONE(OPERATIONGRAPH_HANDLE, HANDLE, role->gpu->dnn)));
}

static bool is_acceptable(const kq_role *role, descriptor engine)
{
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    cudnnBackendBehaviorNote_t habits[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    bool may_round = role->allows_tf32 || role->node->operands[KQ_DATA].view.dtype != KQ_FLOAT32;
    int64_t count = get(
        engine, (setting)LIST(ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, G_N_ELEMENTS(notes), notes));
    for (int64_t i = 0; i < count; i++)
        if (notes[i] != CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP &&
            !(notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && may_round))
            return false;
    count = get(engine,
                (setting)LIST(ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE, G_N_ELEMENTS(habits), habits));
    for (int64_t i = 0; i < count; i++)
        if (habits[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION)
            return false;
    return true;
}

/* Reads a configuration into a form that serves any number of jobs. */
static bool read_algorithm(const kq_role *role, descriptor configuration, algorithm *found)
{
    g_autoptr(GPtrArray) owner = g_ptr_array_new_with_free_func(destroy);
    descriptor engine = blank(owner, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    if (!get(configuration, (setting)PART(ENGINECFG_ENGINE, engine)) ||
        !is_acceptable(role, engine) ||
        !get(engine, (setting)ONE(ENGINE_GLOBAL_INDEX, INT64, found->engine)))
        return false;
    descriptor knobs[MOST_KNOBS];
    for (int i = 0; i < MOST_KNOBS; i++)
        knobs[i] = blank(owner, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
    found->knob_count = get(configuration, (setting)LIST(ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR,
                                                         MOST_KNOBS, knobs));
    for (int64_t i = 0; i < found->knob_count; i++) {
        get(knobs[i], (setting)ONE(KNOB_CHOICE_KNOB_TYPE, KNOB_TYPE, found->knobs[i]));
        get(knobs[i], (setting)ONE(KNOB_CHOICE_KNOB_VALUE, INT64, found->values[i]));
    }
    return true;
}

static void consult(const kq_role *role, size_t jobs, bool is_fused, cudnnBackendHeurMode_t mode,
                    GPtrArray *algorithms)
{
    g_autoptr(GPtrArray) owner = g_ptr_array_new_with_free_func(destroy);
    descriptor operations = new_graph(owner, role, jobs, is_fused);
    descriptor heuristic = build(owner, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                                 SETTINGS(PART(ENGINEHEUR_OPERATION_GRAPH, operations),
                                          ONE(ENGINEHEUR_MODE, HEUR_MODE, mode)));
    descriptor configurations[MOST_ENGINES];
    for (int i = 0; i < MOST_ENGINES; i++)
        configurations[i] = blank(owner, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = get(heuristic, (setting)LIST(ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR,
                                                 MOST_ENGINES, configurations));
    for (int64_t i = 0; i < count; i++) {
        algorithm found = {.is_fused = is_fused};
        if (read_algorithm(role, configurations[i], &found))
            g_ptr_array_add(algorithms, g_memdup2(&found, sizeof found));
    }
}

static void rank(const kq_role *role, size_t jobs, const void *reference, GPtrArray *algorithms)
{
    const algorithm *model = reference;
    bool may_fuse = role->node->epilogue.bias && role->node->convolution.groups == 1;
    if (model ? model->is_fused : may_fuse)
        consult(role, jobs, true, CUDNN_HEUR_MODE_A, algorithms);
    if (model && model->is_fused)
        return;
    consult(role, jobs, false, CUDNN_HEUR_MODE_A, algorithms);
    consult(role, jobs, false, CUDNN_HEUR_MODE_FALLBACK, algorithms);
}

static descriptor new_plan(GPtrArray *owner, const kq_role *role, size_t jobs,
                           const algorithm *chosen)
{
    descriptor operations = new_graph(owner, role, jobs, chosen->is_fused);
    descriptor engine = build(owner, CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                              SETTINGS(PART(ENGINE_OPERATION_GRAPH, operations),
                                       ONE(ENGINE_GLOBAL_INDEX, INT64, chosen->engine)));
    descriptor knobs[MOST_KNOBS];
    for (int64_t i = 0; i < chosen->knob_count; i++)
        knobs[i] = build(owner, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                         SETTINGS(ONE(KNOB_CHOICE_KNOB_TYPE, KNOB_TYPE, chosen->knobs[i]),
                                  ONE(KNOB_CHOICE_KNOB_VALUE, INT64, chosen->values[i])));
    descriptor configuration = build(
        owner, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
        SETTINGS(PART(ENGINECFG_ENGINE, engine),
                 LIST(ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR, chosen->knob_count, knobs)));
    return build(owner, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                 SETTINGS(ONE(EXECUTION_PLAN_HANDLE, HANDLE, role->gpu->dnn),
                          PART(EXECUTION_PLAN_ENGINE_CONFIG, configuration)));
}

static void release(void *prepared)
{
    method *self = prepared;
    if (self)
        g_ptr_array_unref(self->descriptors);
    g_free(self);
}

static bool load_finish(const kq_role *role, method *self)
{
    const kq_epilogue *epilogue = &role->node->epilogue;
    if (self->is_fused || !(epilogue->bias || epilogue->residual || epilogue->rectifies))
        return true;
    kq_error ignored; /* The audition has loaded this source already. */
    g_auto(kq_source) source = kq_source_of_node(NULL, role->node);
    return kq_gpu_function(role->gpu, &source, "kq_finish", &self->finish, &ignored);
}

static void *make(const kq_role *role, size_t jobs, const void *chosen)
{
    method *self = g_new(method, 1);
    *self = (method){.descriptors = g_ptr_array_new_with_free_func(destroy),
                     .is_fused = ((const algorithm *)chosen)->is_fused,
                     .count = jobs * kq_shape_count(&role->node->shape),
                     .features = (unsigned)role->node->convolution.features,
                     .rectifies = role->node->epilogue.rectifies};
    self->plan = new_plan(self->descriptors, role, jobs, chosen);
    int64_t workspace_bytes = 0;
    if (get(self->plan, (setting)ONE(EXECUTION_PLAN_WORKSPACE_SIZE, INT64, workspace_bytes)) &&
        (size_t)workspace_bytes <= WORKSPACE_BYTES && load_finish(role, self))
        return self;
    release(self);
    return NULL;
}

static bool dnn_ok(cudnnStatus_t status, const char *what, kq_error *err)
{
    bool lacks_memory = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return status == CUDNN_STATUS_SUCCESS ||
           kq_fail(err, lacks_memory ? KQ_ERR_MEMORY : KQ_ERR_INVALID, "%s: %s", what,
                   nv.cudnnGetErrorString(status));
}

static bool call(const kq_gpu_batch *batch, void *prepared, kq_addresses at, kq_error *err)
{
    static const int64_t ids[] = {ID_DATA, ID_WEIGHTS, ID_RESULT, ID_RESIDUAL, ID_BIAS};
    method *self = prepared;
    uintptr_t addresses[] = {at.data, at.weights, at.result, at.residual ? at.residual : at.result,
                             at.bias};
    int64_t count = self->is_fused ? ID_BIAS : ID_RESULT;
    g_autoptr(GPtrArray) owner = g_ptr_array_new_with_free_func(destroy);
    descriptor operands =
        build(owner, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
              SETTINGS(LIST(VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, addresses),
                       LIST(VARIANT_PACK_UNIQUE_IDS, INT64, count, ids),
                       ONE(VARIANT_PACK_WORKSPACE, VOID_PTR, batch->workspace)));
    if (!dnn_ok(nv.cudnnSetStream(batch->gpu->dnn, batch->stream), "convolve", err) ||
        !dnn_ok(nv.cudnnBackendExecute(batch->gpu->dnn, self->plan, operands), "convolve", err))
        return false;
    return !self->finish ||
           kq_gpu_sweep(batch, self->finish, self->count,
                        (void *[]){&at.result, &at.residual, &at.bias, &self->count,
                                   &self->features, &self->rectifies},
                        err);
}

static void *prepare(kq_gpu *gpu, kq_program *program, const kq_node *node, size_t *workspace_bytes,
                     kq_error *err)
{
    static const kq_troupe troupe = {rank, make, call, release, WORKSPACE_BYTES};
    if (!gpu->dnn && !dnn_ok(nv.cudnnCreate(&gpu->dnn), "start cuDNN", err))
        return NULL;
    return kq_audition_prepare(&troupe, gpu, program, node, workspace_bytes, err);
}

const kq_gpu_kind kq_gpu_convolution = {prepare, kq_audition_enqueue, kq_audition_release};
