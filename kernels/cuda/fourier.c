/* Fourier transforms through cuFFT.
 *
 * Its bits can depend on the number of rows in a plan. So each length has one plan, for a fixed
 * number of rows, and a last partial chunk is transformed in the workspace. */
#include "common/limits.h"
#include "kernels/cuda/gpu.h"

enum {
    CHUNK_ELEMENTS = 1 << 20,
    MOST_ROWS = 1 << 14,
};

#define PLAN_BYTES (64 * 1024) /* a guess at what cuFFT keeps, besides its tables */

typedef struct {
    int64_t key;
    size_t users;
    cufftHandle handle;
    int64_t rows;
    size_t signal_bytes; /* of a row */
    size_t spectrum_bytes;
    size_t work_bytes;
} transform;

static bool fft_ok(cufftResult result, const char *what, kq_error *err)
{
    return result == CUFFT_SUCCESS ||
           kq_fail(err, result == CUFFT_ALLOC_FAILED ? KQ_ERR_MEMORY : KQ_ERR_INVALID,
                   "%s: cuFFT error %d", what, result);
}

static transform *new_transform(const kq_fourier *fourier, int64_t key, kq_error *err)
{
    size_t length = fourier->length;
    transform self = {
        .key = key,
        .rows = MOST_ROWS,
        .signal_bytes = length * (fourier->real ? sizeof(cufftReal) : sizeof(cufftComplex)),
        .spectrum_bytes = (fourier->real ? length / 2 + 1 : length) * sizeof(cufftComplex),
    };
    while (self.rows > 1 && self.rows * length > CHUNK_ELEMENTS)
        self.rows /= 2;
    if (!fft_ok(nv.cufftCreate(&self.handle), "plan", err))
        return NULL;
    if (fft_ok(nv.cufftSetAutoAllocation(self.handle, false), "plan", err) &&
        fft_ok(nv.cufftMakePlan1d(self.handle, (int)length, fourier->real ? CUFFT_R2C : CUFFT_C2C,
                                  (int)self.rows, &self.work_bytes),
               "plan", err))
        return g_memdup2(&self, sizeof self);
    nv.cufftDestroy(self.handle);
    return NULL;
}

static size_t aligned(size_t size)
{
    return kq_round_up(size, KQ_WEIGHT_ALIGNMENT);
}

static void *prepare(kq_gpu *gpu, kq_program *program, const kq_node *node, size_t *workspace_bytes,
                     kq_error *err)
{
    int64_t key = 2 * node->fourier.length + node->fourier.real;
    transform *self = g_hash_table_lookup(gpu->transforms, &key);
    if (!self) {
        self = new_transform(&node->fourier, key, err);
        if (!self)
            return NULL;
        g_hash_table_insert(gpu->transforms, &self->key, self);
        program->bytes += PLAN_BYTES + 4 * self->spectrum_bytes;
    }
    self->users++;
    size_t needed = aligned(self->work_bytes) + aligned(self->rows * self->signal_bytes) +
                    aligned(self->rows * self->spectrum_bytes);
    *workspace_bytes = MAX(*workspace_bytes, needed);
    return self;
}

static void release(kq_gpu *gpu, void *prepared)
{
    transform *self = prepared;
    if (--self->users > 0)
        return;
    g_hash_table_remove(gpu->transforms, &self->key);
    nv.cufftDestroy(self->handle);
    g_free(self);
}

static bool execute(const transform *self, bool real, uintptr_t signals, uintptr_t spectra,
                    kq_error *err)
{
    cufftComplex *target = (cufftComplex *)spectra;
    return fft_ok(
        real ? nv.cufftExecR2C(self->handle, (cufftReal *)signals, target)
             : nv.cufftExecC2C(self->handle, (cufftComplex *)signals, target, CUFFT_FORWARD),
        "transform", err);
}

static bool enqueue(const kq_gpu_batch *batch, const kq_node *node, void *prepared, kq_error *err)
{
    const transform *self = prepared;
    bool real = node->fourier.real;
    uintptr_t signals = kq_frame_operand(&batch->frame, node, 0).address;
    uintptr_t spectra = kq_frame_operand(&batch->frame, node, 1).address;
    int64_t rows = (int64_t)batch->frame.capacity * node->fourier.rows;
    if (!fft_ok(nv.cufftSetStream(self->handle, batch->stream), "set the stream", err) ||
        !fft_ok(nv.cufftSetWorkArea(self->handle, (void *)batch->workspace), "set memory", err))
        return false;
    for (; rows >= self->rows; rows -= self->rows) {
        if (!execute(self, real, signals, spectra, err))
            return false;
        signals += self->rows * self->signal_bytes;
        spectra += self->rows * self->spectrum_bytes;
    }
    uintptr_t spare_signals = batch->workspace + aligned(self->work_bytes);
    uintptr_t spare_spectra = spare_signals + aligned(self->rows * self->signal_bytes);
    return rows == 0 ||
           (kq_gpu_copy(batch, spare_signals, signals, rows * self->signal_bytes, err) &&
            execute(self, real, spare_signals, spare_spectra, err) &&
            kq_gpu_copy(batch, spectra, spare_spectra, rows * self->spectrum_bytes, err));
}

const kq_gpu_kind kq_gpu_fourier = {prepare, enqueue, release};
