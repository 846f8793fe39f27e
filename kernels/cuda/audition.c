#include "kernels/cuda/audition.h"

enum {
    REFERENCE_JOBS = 32,          /* The reference is a favourite of the library's for this many, */
    REFERENCE_ELEMENTS = 1 << 25, /* or as many as have this many in one operand. */
    MOST_CANDIDATES = 16,
};

typedef struct {
    const kq_troupe *troupe;
    GBytes *key;
    size_t users;
    GPtrArray *algorithms;
    const void *reference; /* one of them */
    void *alone;           /* its method for one job */
    GHashTable *methods;   /* by the number of jobs; NULL where none passed */
    CUfunction fill;
    CUfunction compare;
} cast;

/* Operands for some copies of one job. */
typedef struct {
    const kq_gpu_batch *batch;
    const cast *cast;
    kq_role role;
    size_t jobs;
    kq_addresses at;
    uintptr_t expected;
    uintptr_t differs;
} stage;

static size_t elements_of(const kq_node *node, int operand)
{
    return kq_shape_count(&node->operands[operand].view.shape);
}

static size_t bytes_of(const kq_node *node, int operand)
{
    return elements_of(node, operand) * kq_dtype_size(node->operands[operand].view.dtype);
}

static size_t jobs_within(const kq_node *node, size_t elements)
{
    return MAX(elements / MAX(elements_of(node, KQ_DATA), elements_of(node, KQ_RESULT)), 1);
}

static GBytes *key_of(const kq_role *role)
{
    const kq_node *node = role->node;
    const kq_product *product = &node->product;
    int64_t common[] = {
        node->kind,          node->operands[0].view.dtype, role->allows_tf32,
        node->epilogue.bias, node->epilogue.residual,      node->epilogue.rectifies};
    GByteArray *key = g_byte_array_append(g_byte_array_new(), (void *)common, sizeof common);
    if (node->kind == KQ_NODE_CONVOLUTION) {
        g_byte_array_append(key, (const void *)&node->convolution, sizeof node->convolution);
    } else {
        int64_t sizes[] = {product->count,   product->rows,       product->depth,
                           product->columns, product->transposed, product->shared};
        g_byte_array_append(key, (void *)sizes, sizeof sizes);
    }
    return g_byte_array_free_to_bytes(key);
}

static kq_role role_of(kq_gpu *gpu, const kq_program *program, const kq_node *node)
{
    return (kq_role){gpu, node, program->plan->pipeline->allows_tf32};
}

static kq_gpu_pattern pattern_of(const kq_node *node, int operand)
{
    bool is_product = node->kind != KQ_NODE_CONVOLUTION;
    unsigned features = (unsigned)node->shape.dims[node->shape.rank - 1];
    unsigned channels =
        (unsigned)(is_product ? node->product.depth
                              : node->convolution.channels / node->convolution.groups);
    kq_gpu_pattern pattern = {(unsigned)elements_of(node, operand), 1, 1, 1, features, operand};
    if (operand == KQ_DATA)
        pattern.features = 1;
    if (operand == KQ_DATA || operand == KQ_WEIGHTS)
        pattern.channels = channels;
    if (operand == KQ_WEIGHTS && !is_product)
        pattern.feature_stride = pattern.period / features;
    else if (operand == KQ_WEIGHTS && node->product.transposed)
        pattern.feature_stride = channels;
    else if (operand == KQ_WEIGHTS)
        pattern.channel_stride = features;
    return pattern;
}

static size_t copies_of(const stage *self, int operand)
{
    int block = self->role.node->operands[operand].view.block;
    return kq_block_is_shared(kq_plan_block(self->batch->program->plan, block)) ? 1 : self->jobs;
}

static bool clear(const stage *self, uintptr_t address, size_t size, unsigned word, kq_error *err)
{
    size_t words = kq_round_up(size, sizeof word) / sizeof word;
    return kq_cuda_ok(nv.cuMemsetD32Async(address, word, words, self->batch->stream), "clear", err);
}

static bool set_stage(stage *self, kq_area *area, kq_error *err)
{
    const kq_node *node = self->role.node;
    size_t starts[KQ_MAX_OPERANDS] = {0};
    size_t size = KQ_WEIGHT_ALIGNMENT + bytes_of(node, KQ_RESULT);
    for (int i = 0; i < node->operand_count; i++) {
        starts[i] = kq_round_up(size, KQ_WEIGHT_ALIGNMENT);
        size = starts[i] + copies_of(self, i) * bytes_of(node, i);
    }
    if (!kq_gpu_allocate(self->role.gpu, area, size + KQ_WEIGHT_ALIGNMENT, err))
        return false;
    uintptr_t base = area->address;
    const kq_epilogue *epilogue = &node->epilogue;
    self->differs = base;
    self->expected = base + KQ_WEIGHT_ALIGNMENT;
    self->at =
        (kq_addresses){base + starts[KQ_DATA], base + starts[KQ_WEIGHTS], base + starts[KQ_RESULT],
                       epilogue->bias ? base + starts[epilogue->bias] : 0,
                       epilogue->residual ? base + starts[epilogue->residual] : 0};
    for (int i = 0; i < node->operand_count; i++) {
        uintptr_t address = base + starts[i];
        uint64_t count = copies_of(self, i) * elements_of(node, i);
        kq_gpu_pattern pattern = pattern_of(node, i);
        if (!kq_gpu_sweep(self->batch, self->cast->fill, count,
                          (void *[]){&address, &count, &pattern}, err))
            return false;
    }
    return true;
}

static bool run_reference(const stage *self, kq_error *err)
{
    kq_addresses alone = self->at;
    alone.result = self->expected;
    return clear(self, self->expected, bytes_of(self->role.node, KQ_RESULT), 0, err) &&
           self->cast->troupe->call(self->batch, self->cast->alone, alone, err);
}

/* A method that the library refuses to call has failed, and that is no error. */
static bool try_method(const stage *self, void *method, bool *passes, kq_error *err)
{
    const kq_node *node = self->role.node;
    CUstream stream = self->batch->stream;
    uint64_t period = elements_of(node, KQ_RESULT);
    uint64_t count = self->jobs * period;
    unsigned differs = 1;
    kq_error refusal;
    void *parameters[] = {(void *)&self->at.result, (void *)&self->expected, &count, &period,
                          (void *)&self->differs};
    if (!clear(self, self->differs, sizeof differs, 0, err) ||
        !clear(self, self->at.result, self->jobs * bytes_of(node, KQ_RESULT), UINT32_MAX, err))
        return false;
    bool ok =
        !self->cast->troupe->call(self->batch, method, self->at, &refusal) ||
        (kq_gpu_sweep(self->batch, self->cast->compare, count, parameters, err) &&
         kq_cuda_ok(nv.cuMemcpyAsync((uintptr_t)&differs, self->differs, sizeof differs, stream),
                    "copy", err));
    ok = ok && kq_cuda_ok(nv.cuStreamSynchronize(stream), "try an algorithm", err);
    *passes = ok && !differs;
    return ok;
}

static bool hear_candidates(const stage *self, void **winner, kq_error *err)
{
    const kq_troupe *troupe = self->cast->troupe;
    g_autoptr(GPtrArray) algorithms = g_ptr_array_new_with_free_func(g_free);
    troupe->rank(&self->role, self->jobs, self->cast->reference, algorithms);
    size_t count = MIN(algorithms->len, MOST_CANDIDATES);
    bool ok = true;
    for (size_t i = 0; ok && i <= count; i++) {
        const void *algorithm = i < count ? algorithms->pdata[i] : self->cast->reference;
        void *method = troupe->make(&self->role, self->jobs, algorithm);
        bool passes = false;
        ok = !method || try_method(self, method, &passes, err);
        if (passes) {
            *winner = method;
            break;
        }
        troupe->release(method);
    }
    return ok;
}

static bool adopt(cast *self, const kq_role *role, void *algorithm)
{
    self->troupe->release(self->alone);
    self->alone = self->troupe->make(role, 1, algorithm);
    self->reference = algorithm;
    return self->alone != NULL;
}

/* Takes the first that gives a batch the bits of one job. Others split their sums by the size of
 * the call, and no algorithm would match them in a large one. */
static bool find_steady(cast *self, const stage *trial, bool *is_steady, kq_error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && !*is_steady && i < MIN(self->algorithms->len, MOST_CANDIDATES); i++) {
        kq_error refusal;
        if (!adopt(self, &trial->role, self->algorithms->pdata[i]) ||
            !run_reference(trial, &refusal))
            continue;
        void *method = self->troupe->make(&trial->role, trial->jobs, self->reference);
        ok = !method || try_method(trial, method, is_steady, err);
        self->troupe->release(method);
    }
    return ok;
}

static bool choose_reference(cast *self, kq_program *program, kq_role role, kq_error *err)
{
    size_t jobs = MIN(REFERENCE_JOBS, jobs_within(role.node, REFERENCE_ELEMENTS));
    self->troupe->rank(&role, jobs, NULL, self->algorithms);
    self->troupe->rank(&role, 1, NULL, self->algorithms);
    kq_area workspace = {0};
    kq_area operands = {0};
    bool ok = kq_gpu_allocate(role.gpu, &workspace, self->troupe->workspace_bytes, err);
    kq_gpu_batch batch = {.gpu = role.gpu,
                          .program = program,
                          .stream = role.gpu->spare_stream,
                          .workspace = workspace.address};
    stage trial = {&batch, self, role, jobs};
    bool is_found = false;
    ok = ok && set_stage(&trial, &operands, err) && find_steady(self, &trial, &is_found, err);
    kq_gpu_release(role.gpu, &operands);
    kq_gpu_release(role.gpu, &workspace);
    for (size_t i = 0; ok && !is_found && i < self->algorithms->len; i++)
        is_found = adopt(self, &role, self->algorithms->pdata[i]);
    return ok && (is_found || kq_fail(err, KQ_ERR_INVALID,
                                      "NVIDIA's library has no deterministic algorithm for it"));
}

void kq_audition_release(kq_gpu *gpu, void *prepared)
{
    cast *self = prepared;
    if (--self->users > 0)
        return;
    g_hash_table_remove(gpu->casts, self->key);
    g_hash_table_unref(self->methods);
    self->troupe->release(self->alone);
    g_bytes_unref(self->key);
    g_ptr_array_unref(self->algorithms);
    g_free(self);
}

void *kq_audition_prepare(const kq_troupe *troupe, kq_gpu *gpu, kq_program *program,
                          const kq_node *node, size_t *workspace_bytes, kq_error *err)
{
    kq_role role = role_of(gpu, program, node);
    g_autoptr(GBytes) key = key_of(&role);
    cast *self = g_hash_table_lookup(gpu->casts, key);
    *workspace_bytes = MAX(*workspace_bytes, troupe->workspace_bytes);
    if (self) {
        self->users++;
        return self;
    }
    self = g_new(cast, 1);
    *self = (cast){.troupe = troupe,
                   .key = g_bytes_ref(key),
                   .users = 1,
                   .algorithms = g_ptr_array_new_with_free_func(g_free),
                   .methods = g_hash_table_new_full(NULL, NULL, NULL, troupe->release)};
    g_hash_table_insert(gpu->casts, self->key, self);
    g_auto(kq_source) source = kq_source_of_node(program->plan, node);
    if (kq_gpu_function(gpu, &source, "kq_fill", &self->fill, err) &&
        kq_gpu_function(gpu, &source, "kq_compare", &self->compare, err) &&
        choose_reference(self, program, role, err))
        return self;
    kq_audition_release(gpu, self);
    return NULL;
}

/* Sets NULL if no method keeps the bits for that many jobs. */
static bool find_method(const kq_gpu_batch *batch, const kq_node *node, cast *self, size_t jobs,
                        void **method, kq_error *err)
{
    *method = NULL;
    if (jobs > jobs_within(node, KQ_MAX_ELEMENTS) ||
        g_hash_table_lookup_extended(self->methods, GSIZE_TO_POINTER(jobs), NULL, method))
        return true;
    stage trial = {batch, self, role_of(batch->gpu, batch->program, node), jobs};
    kq_area area = {0};
    bool ok = set_stage(&trial, &area, err) && run_reference(&trial, err) &&
              hear_candidates(&trial, method, err);
    kq_gpu_release(batch->gpu, &area);
    if (ok)
        g_hash_table_insert(self->methods, GSIZE_TO_POINTER(jobs), *method);
    return ok;
}

bool kq_audition_enqueue(const kq_gpu_batch *batch, const kq_node *node, void *prepared,
                         kq_error *err)
{
    cast *self = prepared;
    size_t jobs = batch->frame.capacity;
    void *method;
    bool ok = find_method(batch, node, self, jobs, &method, err);
    while (ok && !method && jobs > 1) {
        jobs /= jobs % 2 ? jobs : 2;
        ok = find_method(batch, node, self, jobs, &method, err);
    }
    for (size_t job = 0; ok && job < batch->frame.capacity; job += jobs)
        ok = self->troupe->call(batch, method ? method : self->alone,
                                kq_addresses_of(batch, node, job), err);
    return ok;
}
