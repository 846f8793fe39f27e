#include "tools/cli/sound.h"

#include <math.h>
#include <sndfile.h>

#include "common/limits.h"
#include "tools/cli/print.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SNDFILE, sf_close)

bool kq_is_sound(kq_bytes file)
{
    return file.size >= 12 && kq_bytes_is(kq_bytes_slice(file, 8, 4), "WAVE");
}

static bool check_format(const SF_INFO *format, const json_t *declared, kq_error *err)
{
    int rate = (int)kq_number_at(declared, "sample_rate");
    if (rate && rate != format->samplerate)
        return kq_fail(err, KQ_ERR_INVALID,
                       "expected a sample rate of %d Hz, got %d Hz; resample it first", rate,
                       format->samplerate);
    if (format->frames > (sf_count_t)KQ_MAX_JOB_BYTES / format->channels)
        return kq_fail(err, KQ_ERR_TOO_LARGE, "it is too long for one job");
    return format->frames > 0 || kq_fail(err, KQ_ERR_INVALID, "it holds no samples");
}

/* The channels run along the last axis, unless the first of two is declared to be their number. */
static bool choose_shape(const SF_INFO *format, const json_t *axes, kq_shape *shape, kq_error *err)
{
    bool channels_first = json_integer_value(json_array_get(axes, 0)) == format->channels;
    if (json_array_size(axes) == 2 && channels_first)
        *shape = (kq_shape){2, {format->channels, format->frames}};
    else if (json_array_size(axes) == 2)
        *shape = (kq_shape){2, {format->frames, format->channels}};
    else if (format->channels == 1)
        *shape = (kq_shape){1, {format->frames}};
    else
        return kq_fail(err, KQ_ERR_INVALID, "expected one channel, got %d; mix it down first",
                       format->channels);
    return true;
}

/* Floats run from -1 to 1, and integers over their whole range. */
static kq_number scale(double sample, kq_dtype dtype)
{
    double full = ldexp(1, 8 * (int)kq_dtype_size(dtype) - 1);
    if (kq_dtype_kind(dtype) == 'f')
        return sample;
    kq_number level = CLAMP((kq_number)nearbyint(sample * full), -full, (kq_number)full - 1);
    return kq_dtype_kind(dtype) == 'u' ? level + full : level;
}

static bool convert(const double *samples, const SF_INFO *format, kq_tensor *tensor, kq_error *err)
{
    size_t count = format->frames * format->channels;
    size_t element_bytes = kq_dtype_size(tensor->dtype);
    bool is_planar = tensor->shape.dims[0] != format->frames;
    g_autofree uint8_t *elements = g_malloc(count * element_bytes);
    for (size_t i = 0; i < count; i++) {
        size_t place = is_planar ? i % format->channels * format->frames + i / format->channels : i;
        if (!kq_number_store(scale(samples[i], tensor->dtype), tensor->dtype,
                             elements + place * element_bytes, err))
            return false;
    }
    tensor->data = (kq_bytes){g_steal_pointer(&elements), count * element_bytes};
    return true;
}

bool kq_sound_read(const char *path, const json_t *declared, kq_tensor *tensor, kq_error *err)
{
    SF_INFO format = {0};
    g_autoptr(SNDFILE) file = sf_open(path, SFM_READ, &format);
    if (!file)
        return kq_fail(err, KQ_ERR_INVALID, "%s", sf_strerror(NULL));
    if (!check_format(&format, declared, err) ||
        !choose_shape(&format, json_object_get(declared, "shape"), &tensor->shape, err) ||
        !kq_dtype_parse(kq_text(kq_text_at(declared, "dtype")), &tensor->dtype, err))
        return false;
    g_autofree double *samples = g_new(double, format.frames *format.channels);
    if (sf_readf_double(file, samples, format.frames) != format.frames)
        return kq_fail(err, KQ_ERR_INVALID, "it ends before its last sample");
    return convert(samples, &format, tensor, err);
}
