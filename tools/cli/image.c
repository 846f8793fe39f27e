#include "tools/cli/image.h"

#include <glib.h>
#include <png.h>
#include <turbojpeg.h>

#include "common/limits.h"

enum {
    CHANNELS = 3
};

static bool starts_with(kq_bytes file, const char *mark)
{
    return file.size >= strlen(mark) && memcmp(file.data, mark, strlen(mark)) == 0;
}

static bool is_png(kq_bytes file)
{
    return starts_with(file, "\x89PNG");
}

bool kq_is_image(kq_bytes file)
{
    return is_png(file) || starts_with(file, "\xFF\xD8\xFF");
}

/* The pixels start black, which is what shows through transparency. */
static void *allocate(kq_tensor *tensor, uint32_t height, uint32_t width, kq_error *err)
{
    if ((uint64_t)height * width > KQ_MAX_JOB_BYTES / CHANNELS) {
        kq_error_set(err, KQ_ERR_TOO_LARGE, "%u by %u pixels are more than a job may hold", width,
                     height);
        return NULL;
    }
    size_t size = (size_t)height * width * CHANNELS;
    void *pixels = g_malloc0(size + 1);
    *tensor = (kq_tensor){KQ_UINT8, {3, {height, width, CHANNELS}}, {pixels, size}};
    return pixels;
}

static bool decode_png(kq_bytes file, kq_tensor *tensor, kq_error *err)
{
    png_image image = {.version = PNG_IMAGE_VERSION};
    if (!png_image_begin_read_from_memory(&image, file.data, file.size))
        return kq_fail(err, KQ_ERR_INVALID, "cannot read this PNG file: %s", image.message);
    image.format = PNG_FORMAT_RGB;
    image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
    void *pixels = allocate(tensor, image.height, image.width, err);
    bool ok =
        pixels && (png_image_finish_read(&image, NULL, pixels, 0, NULL) ||
                   kq_fail(err, KQ_ERR_INVALID, "cannot read this PNG file: %s", image.message));
    png_image_free(&image);
    return ok;
}

static bool decode_jpeg(kq_bytes file, kq_tensor *tensor, kq_error *err)
{
    tjhandle decoder = tjInitDecompress();
    int width = 0;
    int height = 0;
    bool is_intact = tjDecompressHeader3(decoder, file.data, file.size, &width, &height, &(int){0},
                                         &(int){0}) == 0;
    void *pixels = is_intact ? allocate(tensor, height, width, err) : NULL;
    if (pixels)
        is_intact = tjDecompress2(decoder, file.data, file.size, pixels, width, 0, height, TJPF_RGB,
                                  TJFLAG_ACCURATEDCT) == 0;
    if (!is_intact)
        kq_error_set(err, KQ_ERR_INVALID, "cannot read this JPEG file: %s",
                     tjGetErrorStr2(decoder));
    tjDestroy(decoder);
    return is_intact && pixels;
}

bool kq_image_decode(kq_bytes file, kq_tensor *tensor, kq_error *err)
{
    *tensor = (kq_tensor){0};
    bool ok = is_png(file) ? decode_png(file, tensor, err) : decode_jpeg(file, tensor, err);
    if (!ok)
        g_free((void *)tensor->data.data);
    return ok;
}
