#include "tools/cli/npy.h"

#include <glib.h>
#include <inttypes.h>

#define MAGIC "\x93NUMPY"
#define ZIP_MAGIC "PK\x03\x04"

enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    LENGTH_OFFSET = MAGIC_BYTES + 2, /* after the major and minor version */
    DATA_ALIGNMENT = 64,
};

static bool starts_with(kq_bytes file, const char *magic)
{
    return file.size >= strlen(magic) && memcmp(file.data, magic, strlen(magic)) == 0;
}

static bool find_header(kq_bytes file, kq_bytes *header, kq_error *err)
{
    const uint8_t *bytes = file.data;
    if (starts_with(file, ZIP_MAGIC))
        return kq_fail(err, KQ_ERR_INVALID,
                       "expected a .npy file, got an archive such as .npz; write one array with "
                       "numpy.save");
    if (!starts_with(file, MAGIC) || file.size < LENGTH_OFFSET)
        return kq_fail(err, KQ_ERR_INVALID, "expected a .npy file, as numpy.save writes");
    unsigned version = bytes[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return kq_fail(err, KQ_ERR_INVALID, "expected .npy version 1, 2 or 3, got %u", version);
    uint32_t length = 0;
    size_t start = LENGTH_OFFSET + (version == 1 ? 2 : 4);
    if (file.size >= start)
        memcpy(&length, bytes + LENGTH_OFFSET, start - LENGTH_OFFSET);
    if (file.size < start + length)
        return kq_fail(err, KQ_ERR_INVALID, "the file ends inside its header");
    *header = kq_bytes_slice(file, start, length);
    return true;
}

/* The header is a Python dict. Gives the group in `value_pattern` for that key, or NULL. */
static char *find_entry(kq_bytes header, const char *key, const char *value_pattern)
{
    g_autofree char *pattern = g_strdup_printf("['\"]%s['\"]\\s*:\\s*%s", key, value_pattern);
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match_full(regex, header.data, (gssize)header.size, 0, 0, &match, NULL))
        return NULL;
    return g_match_info_fetch(match, 1);
}

/* Such as "f4". */
static char *type_code(kq_dtype dtype)
{
    return g_strdup_printf("%c%zu", kq_dtype_kind(dtype), kq_dtype_size(dtype));
}

static bool parse_dtype(const char *descr, kq_dtype *dtype, kq_error *err)
{
    for (*dtype = 0; descr && *dtype < KQ_DTYPE_COUNT; ++*dtype) {
        g_autofree char *code = type_code(*dtype);
        if (*dtype != KQ_BFLOAT16 && g_str_equal(descr + strspn(descr, "<>|="), code))
            return true;
    }
    return kq_fail(err, KQ_ERR_INVALID,
                   "expected an array of bools, integers or floats of up to 64 bits, got the dtype "
                   "%.40s; convert it with astype",
                   descr ? descr : "of a record");
}

static bool parse_shape(const char *tuple, kq_shape *shape, kq_error *err)
{
    g_auto(GStrv) words = g_strsplit_set(tuple, ", L", -1); /* Python 2 wrote 3L */
    *shape = (kq_shape){0};
    for (char **word = words; *word; word++) {
        if (**word == '\0')
            continue;
        if (shape->rank == KQ_MAX_RANK)
            return kq_fail(err, KQ_ERR_INVALID, "expected at most %d axes, got the shape (%.200s)",
                           KQ_MAX_RANK, tuple);
        if (!g_ascii_string_to_signed(*word, 10, 0, INT64_MAX, &shape->dims[shape->rank++], NULL))
            return kq_fail(err, KQ_ERR_INVALID, "expected a shape, got (%.200s)", tuple);
    }
    return kq_shape_count(shape) >= 0 ||
           kq_fail(err, KQ_ERR_INVALID, "no array can have the shape (%.200s)", tuple);
}

static void swap_byte_order(uint8_t *data, size_t size, size_t element_bytes)
{
    for (uint8_t *element = data; element < data + size; element += element_bytes) {
        for (size_t low = 0, high = element_bytes - 1; low < high; low++, high--) {
            uint8_t byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}

static void make_row_major(uint8_t *data, size_t size, const kq_shape *shape, size_t element_bytes)
{
    g_autofree uint8_t *columns = g_memdup2(data, size);
    for (size_t target = 0; target < size / element_bytes; target++) {
        size_t source = 0;
        size_t rest = target;
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            source = source * shape->dims[axis] + rest % shape->dims[axis];
            rest /= shape->dims[axis];
        }
        memcpy(data + target * element_bytes, columns + source * element_bytes, element_bytes);
    }
}

bool kq_npy_decode(void *file, size_t size, kq_tensor *tensor, kq_error *err)
{
    kq_bytes header;
    if (!find_header((kq_bytes){file, size}, &header, err))
        return false;
    g_autofree char *descr = find_entry(header, "descr", "['\"]([^'\"]*)['\"]");
    g_autofree char *is_fortran = find_entry(header, "fortran_order", "(True|False)");
    g_autofree char *tuple = find_entry(header, "shape", "\\(([^)]*)\\)");
    if (!is_fortran || !tuple)
        return kq_fail(err, KQ_ERR_INVALID, "the header lacks its fortran_order or its shape");
    if (!parse_dtype(descr, &tensor->dtype, err) || !parse_shape(tuple, &tensor->shape, err))
        return false;

    size_t offset = (const uint8_t *)header.data + header.size - (const uint8_t *)file;
    size_t element_bytes = kq_dtype_size(tensor->dtype);
    uint8_t *data = (uint8_t *)file + offset;
    tensor->data = (kq_bytes){data, kq_shape_count(&tensor->shape) * element_bytes};
    if (size - offset != tensor->data.size)
        return kq_fail(err, KQ_ERR_INVALID, "expected %zu bytes of data for %s %s, got %zu",
                       tensor->data.size, kq_dtype_name(tensor->dtype),
                       kq_shape_text(&tensor->shape).text, size - offset);
    if (descr[0] == '>')
        swap_byte_order(data, tensor->data.size, element_bytes);
    if (g_str_equal(is_fortran, "True"))
        make_row_major(data, tensor->data.size, &tensor->shape, element_bytes);
    return true;
}

void kq_npy_encode_header(kq_dtype dtype, const kq_shape *shape, kq_buffer *file)
{
    g_autofree char *code = type_code(dtype == KQ_BFLOAT16 ? KQ_FLOAT32 : dtype);
    g_autoptr(GString) header = g_string_new(NULL);
    g_string_printf(header, "{'descr': '<%s', 'fortran_order': False, 'shape': (", code);
    for (int axis = 0; axis < shape->rank; axis++)
        g_string_append_printf(header, "%" PRId64 ",", shape->dims[axis]);
    g_string_append(header, ")}");
    while ((LENGTH_OFFSET + sizeof(uint16_t) + header->len + 1) % DATA_ALIGNMENT != 0)
        g_string_append_c(header, ' ');
    g_string_append_c(header, '\n');

    kq_buffer_append(file, MAGIC "\x01\x00", LENGTH_OFFSET);
    kq_buffer_append(file, &(uint16_t){header->len}, sizeof(uint16_t));
    kq_buffer_append(file, header->str, header->len);
}

void kq_npy_encode_data(const kq_tensor *tensor, kq_buffer *file)
{
    if (tensor->dtype != KQ_BFLOAT16) {
        kq_buffer_append(file, tensor->data.data, tensor->data.size);
        return;
    }
    for (size_t offset = 0; offset < tensor->data.size; offset += kq_dtype_size(KQ_BFLOAT16)) {
        float wide = (float)kq_number_load(KQ_BFLOAT16, (const char *)tensor->data.data + offset);
        kq_buffer_append(file, &wide, sizeof wide);
    }
}

void kq_npy_encode(const kq_tensor *tensor, kq_buffer *file)
{
    kq_npy_encode_header(tensor->dtype, &tensor->shape, file);
    kq_npy_encode_data(tensor, file);
}
