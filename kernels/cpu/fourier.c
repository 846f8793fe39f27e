/* Fourier transforms through KISS FFT, a row at a time. */
#include <kiss_fftr.h>

#include "kernels/cpu/cpu.h"

static void *prepare(kq_cpu *cpu G_GNUC_UNUSED, kq_program *program, const kq_node *node,
                     kq_error *err)
{
    int length = (int)node->fourier.length;
    size_t size = 2 * sizeof(kiss_fft_cpx) * length; /* at most */
    void *twiddles = node->fourier.real ? (void *)kiss_fftr_alloc(length, 0, NULL, NULL)
                                        : (void *)kiss_fft_alloc(length, 0, NULL, NULL);
    if (!twiddles)
        kq_report_out_of_memory(size, 0, err);
    program->bytes += size;
    return twiddles;
}

static void run(const kq_cpu_group *group, const kq_node *node, void *twiddles)
{
    const kq_fourier *fourier = &node->fourier;
    const void *signals = kq_place_of_job(kq_frame_operand(&group->frame, node, 0), 0);
    kiss_fft_cpx *spectra = kq_place_of_job(kq_frame_operand(&group->frame, node, 1), 0);
    for (int64_t row = 0; row < (int64_t)group->count * fourier->rows; row++) {
        int64_t start = row * fourier->length;
        if (fourier->real)
            kiss_fftr(twiddles, (const float *)signals + start, spectra + start / 2 + row);
        else
            kiss_fft(twiddles, (const kiss_fft_cpx *)signals + start, spectra + start);
    }
}

const kq_cpu_kind kq_cpu_fourier = {.prepare = prepare, .run = run, .release = free};
