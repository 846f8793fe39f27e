/* Matrix products through OpenBLAS.
 *
 * Rows of different jobs that meet the same weights go in one call, but BLAS may sum a row in an
 * order that depends on its place and on the height of the call. So calls have one of a few fixed
 * heights, and a height is used only if a fixed experiment shows that it gives every row the same
 * bits as the reference does: the tallest height, from the second on, whose own rows agree. */
#include <cblas.h>

#include "kernels/cpu/cpu.h"

enum {
    DEPTH_BLOCK = 256, /* below OpenBLAS's own, whose use depends on the height */
    SAMPLES = 256,     /* sums that the experiment compares, at least */
};

static const int64_t heights[] = {128, 16, 8, 4, 1};

typedef struct {
    bool usable[G_N_ELEMENTS(heights)];
} chunking;

void kq_cpu_describe_blas(GString *description)
{
    openblas_set_num_threads(1);
    g_string_append_printf(description, KQ_PART_SEPARATOR "blas=%s", openblas_get_config());
}

static void multiply(const kq_product *product, int64_t rows, const float *left, const float *right,
                     float *result)
{
    int depth = (int)product->depth;
    int columns = (int)product->columns;
    for (int64_t done = 0; done < depth; done += DEPTH_BLOCK)
        cblas_sgemm(CblasRowMajor, CblasNoTrans, product->transposed ? CblasTrans : CblasNoTrans,
                    (int)rows, columns, (int)MIN(depth - done, DEPTH_BLOCK), 1, left + done, depth,
                    right + (product->transposed ? done : done * columns),
                    product->transposed ? depth : columns, done ? 1 : 0, result, columns);
}

static float *random_matrix(int64_t count, uint64_t stream)
{
    float *matrix = g_new(float, count);
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)stream);
    for (int64_t i = 0; i < count; i++)
        matrix[i] = (float)(int32_t)g_rand_int(random) / (float)INT32_MAX;
    return matrix;
}

/* Fills calls of each height with copies of one row. Rules out the heights at which some copy's
 * result differs from the first copy's at the reference height. */
static void try_row(const kq_product *product, const float *row, const float *right,
                    int64_t reference, chunking *found)
{
    size_t row_bytes = product->columns * sizeof(float);
    g_autofree float *left = g_new(float, heights[0] * product->depth);
    g_autofree float *result = g_new(float, heights[0] * product->columns);
    for (int64_t i = 0; i < heights[0]; i++)
        memcpy(left + i * product->depth, row, product->depth * sizeof(float));
    multiply(product, reference, left, right, result);
    g_autofree void *expected = g_memdup2(result, row_bytes);
    for (size_t h = 0; h < G_N_ELEMENTS(heights); h++) {
        multiply(product, heights[h], left, right, result);
        for (int64_t i = 0; i < heights[h]; i++)
            found->usable[h] &= memcmp(expected, (char *)result + i * row_bytes, row_bytes) == 0;
    }
}

static chunking experiment(kq_product product, int64_t reference)
{
    /* Further whole blocks would repeat the same calls. */
    product.depth = MIN(product.depth, 2 * DEPTH_BLOCK + product.depth % DEPTH_BLOCK);
    g_autofree float *right = random_matrix(product.depth * product.columns, 0);
    chunking found;
    memset(found.usable, true, sizeof found.usable);
    for (int64_t trial = 0; trial * product.columns < SAMPLES; trial++) {
        g_autofree float *row = random_matrix(product.depth, trial + 1);
        try_row(&product, row, right, reference, &found);
    }
    return found;
}

static void *prepare(kq_cpu *cpu, kq_program *program G_GNUC_UNUSED, const kq_node *node,
                     kq_error *err G_GNUC_UNUSED)
{
    const kq_product *product = &node->product;
    if (!product->shared)
        return cpu; /* anything but NULL */
    char *key = g_strdup_printf("%" G_GINT64_FORMAT " %" G_GINT64_FORMAT " %d", product->depth,
                                product->columns, product->transposed);
    chunking *known = g_hash_table_lookup(cpu->chunkings, key);
    if (known) {
        g_free(key);
        return known;
    }
    chunking found = {0};
    for (size_t h = 1; h < G_N_ELEMENTS(heights); h++) {
        found = experiment(*product, heights[h]);
        if (found.usable[h])
            break;
    }
    known = g_memdup2(&found, sizeof found);
    g_hash_table_insert(cpu->chunkings, key, known);
    return known;
}

/* The tallest usable height that `rows` fill at least half of, or else the lowest. */
static int64_t pick_height(const chunking *allowed, int64_t rows)
{
    int64_t height = 1;
    for (size_t h = 0; h < G_N_ELEMENTS(heights); h++) {
        height = allowed->usable[h] ? heights[h] : height;
        if (allowed->usable[h] && 2 * rows >= height)
            break;
    }
    return height;
}

static void multiply_padded(const kq_product *product, int64_t rows, int64_t height,
                            const float *left, const float *right, float *result)
{
    g_autofree float *padded = g_new0(float, height * product->depth);
    g_autofree float *sums = g_new(float, height * product->columns);
    memcpy(padded, left, rows * product->depth * sizeof(float));
    multiply(product, height, padded, right, sums);
    memcpy(result, sums, rows * product->columns * sizeof(float));
}

static void run(const kq_cpu_group *group, const kq_node *node, void *prepared)
{
    const kq_product *product = &node->product;
    const float *left = kq_place_of_job(kq_frame_operand(&group->frame, node, 0), 0);
    const float *right = kq_place_of_job(kq_frame_operand(&group->frame, node, 1), 0);
    float *result = kq_place_of_job(kq_frame_operand(&group->frame, node, 2), 0);
    for (int64_t rows = (int64_t)group->count * product->count * product->rows; rows > 0;) {
        int64_t height = product->shared ? pick_height(prepared, rows) : product->rows;
        int64_t taken = MIN(height, rows);
        if (taken < height)
            multiply_padded(product, taken, height, left, right, result);
        else
            multiply(product, height, left, right, result);
        left += taken * product->depth;
        right += product->shared ? 0 : product->depth * product->columns;
        result += taken * product->columns;
        rows -= taken;
    }
}

const kq_cpu_kind kq_cpu_product = {.prepare = prepare, .run = run};
