/* The layers of neural networks. They compute in float32, one job at a time, so that the calls to
 * BLAS do not depend on the batch. */
#include <cblas.h>
#include <math.h>

#include "kernels/cpu/cpu.h"

enum {
    BAND = 256 /* windows or queries in one call */
};

typedef struct {
    const kq_cpu_group *group;
    const kq_node *node;
    size_t job;
    GPtrArray *memory; /* freed after each job */
} layer;

static float *new_floats(const layer *self, int64_t count)
{
    float *floats = g_new(float, count + 1);
    g_ptr_array_add(self->memory, floats);
    return floats;
}

static void *address_of(const layer *self, int operand)
{
    return kq_place_of_job(kq_frame_operand(&self->group->frame, self->node, operand), self->job);
}

/* An operand's elements in row-major order. Only an attention's may have gaps. */
static const float *widened(const layer *self, int operand)
{
    const kq_view *view = &self->node->operands[operand].view;
    if (view->dtype == KQ_FLOAT32)
        return address_of(self, operand);
    int count = (int)kq_shape_count(&view->shape);
    float *floats = new_floats(self, count);
    kq_tile_load(floats, view, address_of(self, operand), 0, count);
    return floats;
}

static void store(const layer *self, int operand, const float *floats)
{
    const kq_view *view = &self->node->operands[operand].view;
    kq_tile_store(floats, view, address_of(self, operand), 0, (int)kq_shape_count(&view->shape));
}

static void finish(const layer *self, float *sums, int64_t columns)
{
    const kq_epilogue *epilogue = &self->node->epilogue;
    const float *bias = epilogue->bias ? widened(self, epilogue->bias) : NULL;
    const float *residual = epilogue->residual ? widened(self, epilogue->residual) : NULL;
    int64_t count = kq_shape_count(&self->node->shape);
    for (int64_t row = 0; row < count; row += columns) {
        for (int64_t i = row; i < row + columns; i++) {
            float sum = residual ? sums[i] + residual[i] : sums[i];
            sum = bias ? sum + bias[i - row] : sum;
            sums[i] = epilogue->rectifies && sum < 0 ? 0 : sum;
        }
    }
    store(self, KQ_RESULT, sums);
}

static void multiply(const layer *self)
{
    const kq_product *product = &self->node->product;
    const float *left = widened(self, KQ_DATA);
    const float *right = widened(self, KQ_WEIGHTS);
    float *sums = new_floats(self, kq_shape_count(&self->node->shape));
    int rows = (int)product->rows;
    int depth = (int)product->depth;
    int columns = (int)product->columns;
    for (int64_t i = 0; i < product->count; i++)
        cblas_sgemm(CblasRowMajor, CblasNoTrans, product->transposed ? CblasTrans : CblasNoTrans,
                    rows, columns, depth, 1, left + i * rows * depth, depth,
                    right + i * depth * columns, product->transposed ? depth : columns, 0,
                    sums + i * rows * columns, columns);
    finish(self, sums, columns);
}

/* Copies one group's channels under one window, and zeros for the padding. */
static void unfold(const kq_convolution *conv, const float *images, int64_t window, float *target)
{
    int64_t channels = conv->channels / conv->groups;
    int64_t image = window / conv->count[1] / conv->count[0];
    int64_t top = window / conv->count[1] % conv->count[0] * conv->stride[0] - conv->padding[0];
    int64_t left = window % conv->count[1] * conv->stride[1] - conv->padding[1];
    for (int64_t i = 0; i < conv->kernel[0]; i++) {
        for (int64_t j = 0; j < conv->kernel[1]; j++, target += channels) {
            int64_t y = top + i * conv->dilation[0];
            int64_t x = left + j * conv->dilation[1];
            if (y < 0 || y >= conv->size[0] || x < 0 || x >= conv->size[1]) {
                memset(target, 0, channels * sizeof(float));
                continue;
            }
            int64_t pixel = (image * conv->size[0] + y) * conv->size[1] + x;
            memcpy(target, images + pixel * conv->channels, channels * sizeof(float));
        }
    }
}

static void convolve(const layer *self)
{
    const kq_convolution *conv = &self->node->convolution;
    const float *images = widened(self, KQ_DATA);
    const float *weights = widened(self, KQ_WEIGHTS);
    int64_t windows = conv->images * conv->count[0] * conv->count[1];
    int64_t channels = conv->channels / conv->groups;
    int features = (int)(conv->features / conv->groups);
    int depth = (int)(conv->kernel[0] * conv->kernel[1] * channels);
    float *sums = new_floats(self, windows * conv->features);
    float *band = new_floats(self, MIN(windows, BAND) * depth);
    for (int64_t first = 0; first < windows; first += BAND) {
        int rows = (int)MIN(windows - first, BAND);
        for (int64_t group = 0; group < conv->groups; group++) {
            for (int64_t row = 0; row < rows; row++)
                unfold(conv, images + group * channels, first + row, band + row * depth);
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, features, depth, 1, band,
                        depth, weights + group * features * depth, depth, 0,
                        sums + first * conv->features + group * features, (int)conv->features);
        }
    }
    finish(self, sums, conv->features);
}

static void normalize(const layer *self)
{
    const kq_normalization *norm = &self->node->normalization;
    int64_t rows = self->node->shape.dims[0];
    int64_t length = self->node->shape.dims[1];
    const float *x = widened(self, KQ_DATA);
    const float *weights = widened(self, KQ_WEIGHTS);
    float *result = new_floats(self, rows * length);
    for (int64_t row = 0; row < rows; row++, x += length) {
        double sum = 0;
        double squares = 0;
        for (int64_t i = 0; norm->centres && i < length; i++)
            sum += x[i];
        double mean = sum / (double)length;
        for (int64_t i = 0; i < length; i++)
            squares += (x[i] - mean) * (x[i] - mean);
        double inverse = 1 / sqrt(squares / (double)length + norm->epsilon);
        for (int64_t i = 0; i < length; i++)
            result[row * length + i] = (float)((x[i] - mean) * inverse) * weights[i];
    }
    finish(self, result, length);
}

static void soften(float *scores, int64_t count, const kq_attention *settings)
{
    float most = -INFINITY;
    float sum = 0;
    for (int64_t i = 0; i < count; i++)
        most = fmaxf(most, scores[i]);
    for (int64_t i = 0; i < count; i++) {
        scores[i] = expf(most == -INFINITY ? scores[i] : scores[i] - most);
        sum += scores[i];
    }
    bool is_void = (settings->absorbs_empty && sum == 0) || (settings->absorbs_nan && isnan(sum));
    for (int64_t i = 0; i < count; i++)
        scores[i] = is_void ? 0 : scores[i] / sum;
}

static void attend(const layer *self)
{
    const kq_node *node = self->node;
    bool has_mask = node->operand_count > KQ_MASK;
    int64_t heads = node->shape.dims[0] * node->shape.dims[1];
    int64_t height = node->shape.dims[2];
    int width = (int)node->shape.dims[3];
    int length = (int)node->operands[KQ_KEYS].view.shape.dims[2];
    const float *queries = widened(self, KQ_QUERIES);
    const float *keys = widened(self, KQ_KEYS);
    const float *values = widened(self, KQ_VALUES);
    float *result = new_floats(self, heads * height * width);
    float *scores = new_floats(self, MIN(height, BAND) * length);
    for (int64_t first = 0, rows; first < heads * height; first += rows) {
        int64_t head = first / height;
        rows = MIN((head + 1) * height - first, BAND);
        if (has_mask)
            kq_tile_load(scores, &node->operands[KQ_MASK].view, address_of(self, KQ_MASK),
                         first * length, (int)(rows * length));
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)rows, length, width,
                    node->attention.scale, queries + first * width, width,
                    keys + head * length * width, width, has_mask, scores, length);
        for (int64_t row = 0; row < rows; row++)
            soften(scores + row * length, length, &node->attention);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)rows, width, length, 1, scores,
                    length, values + head * length * width, width, 0, result + first * width,
                    width);
    }
    store(self, KQ_ATTENDED, result);
}

static void run(const kq_cpu_group *group, const kq_node *node, void *prepared G_GNUC_UNUSED)
{
    static void (*const compute[])(const layer *) = {[KQ_NODE_TENSOR_PRODUCT] = multiply,
                                                     [KQ_NODE_CONVOLUTION] = convolve,
                                                     [KQ_NODE_NORMALIZATION] = normalize,
                                                     [KQ_NODE_ATTENTION] = attend};
    for (size_t job = 0; job < group->count; job++) {
        g_autoptr(GPtrArray) memory = g_ptr_array_new_with_free_func(g_free);
        compute[node->kind](&(layer){group, node, job, memory});
    }
}

const kq_cpu_kind kq_cpu_layer = {.run = run};
