#include "tools/cli/inputs.h"

#include <errno.h>
#include <math.h>

#include "client/convert.h"
#include "common/spelling.h"
#include "tools/cli/image.h"
#include "tools/cli/npy.h"
#include "tools/cli/sound.h"

typedef struct {
    size_t item;
    const char *path;
} sound;

kq_cli_inputs kq_cli_new_inputs(void)
{
    return (kq_cli_inputs){g_array_new(false, false, sizeof(kernq_input)),
                           g_ptr_array_new_with_free_func(g_free),
                           g_array_new(false, false, sizeof(sound))};
}

void kq_cli_clear_inputs(kq_cli_inputs *inputs)
{
    g_clear_pointer(&inputs->items, g_array_unref);
    g_clear_pointer(&inputs->owned, g_ptr_array_unref);
    g_clear_pointer(&inputs->sounds, g_array_unref);
}

void *kq_cli_own(kq_cli_inputs *inputs, void *memory)
{
    g_ptr_array_add(inputs->owned, memory);
    return memory;
}

void kq_cli_add_input(kq_cli_inputs *inputs, kernq_input input)
{
    g_array_append_val(inputs->items, input);
}

static kernq_input *item_at(const kq_cli_inputs *inputs, size_t index)
{
    return &g_array_index(inputs->items, kernq_input, index);
}

void kq_cli_add_missing(kq_cli_inputs *inputs, const kq_cli_inputs *others)
{
    size_t own_count = inputs->items->len;
    for (size_t other = 0; other < others->items->len; other++) {
        bool is_missing = true;
        for (size_t i = 0; i < own_count; i++)
            is_missing &= !g_str_equal(item_at(inputs, i)->name, item_at(others, other)->name);
        if (is_missing)
            kq_cli_add_input(inputs, *item_at(others, other));
    }
}

void kq_cli_attach_inputs(kernq_job *job, const kq_cli_inputs *inputs)
{
    job->inputs = (const kernq_input *)inputs->items->data;
    job->input_count = inputs->items->len;
}

static bool read_integer(kq_cli_inputs *inputs, const char *text, kernq_input *input)
{
    uint64_t large;
    input->kind = KERNQ_INTEGER;
    if (g_ascii_strcasecmp(text, "true") == 0 || g_ascii_strcasecmp(text, "false") == 0) {
        input->integer = g_ascii_tolower(*text) == 't';
        return true;
    }
    if (g_ascii_string_to_signed(text, 10, INT64_MIN, INT64_MAX, &input->integer, NULL))
        return true;
    if (!g_ascii_string_to_unsigned(text, 10, 0, UINT64_MAX, &large, NULL))
        return false;
    input->kind = KERNQ_TENSOR;
    input->tensor = (kernq_tensor){.dtype = KERNQ_UINT64,
                                   .data = kq_cli_own(inputs, g_memdup2(&large, sizeof large)),
                                   .size_bytes = sizeof large};
    return true;
}

static bool read_real(const char *text, kernq_input *input)
{
    char *end;
    input->kind = KERNQ_REAL;
    input->real = g_ascii_strtod(text, &end);
    return end != text && *end == '\0' && !(errno == ERANGE && isinf(input->real));
}

static bool read_link(kq_cli_inputs *inputs, const char *text, kernq_input *input, kq_error *err)
{
    const char *colon = strchr(text, ':');
    if (!colon)
        return kq_fail(err, KQ_ERR_INVALID, "expected @JOB:OUTPUT, got \"%s\"", text);
    input->kind = KERNQ_OUTPUT;
    input->output = colon + 1;
    return kq_options_parse_count(kq_cli_own(inputs, g_strndup(text + 1, colon - text - 1)), 1, 0,
                                  &input->job, err);
}

bool kq_cli_is_number(const char *value)
{
    return read_real(value, &(kernq_input){0});
}

bool kq_cli_add_file(kq_cli_inputs *inputs, const char *name, const char *path, kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    g_autofree char *contents = NULL;
    size_t size;
    kq_tensor tensor = {0};
    if (!g_file_get_contents(path, &contents, &size, &problem))
        return kq_fail(err, KQ_ERR_INVALID, "%s", problem->message);
    if (kq_is_sound((kq_bytes){contents, size})) {
        sound pending = {inputs->items->len, kq_cli_own(inputs, g_strdup(path))};
        g_array_append_val(inputs->sounds, pending);
    } else if (kq_is_image((kq_bytes){contents, size})) {
        if (!kq_image_decode((kq_bytes){contents, size}, &tensor, err))
            return kq_fail_in(err, "%s", path);
        kq_cli_own(inputs, (void *)tensor.data.data);
    } else if (!kq_npy_decode(kq_cli_own(inputs, g_steal_pointer(&contents)), size, &tensor, err)) {
        return kq_fail_in(err, "%s", path);
    }
    kq_cli_add_input(inputs, (kernq_input){name, .tensor = kq_client_export_tensor(&tensor)});
    return true;
}

static bool add_value(kq_cli_inputs *inputs, const char *name, const char *value, kq_error *err)
{
    kernq_input input = {name};
    if (*value == '@') {
        if (!read_link(inputs, value, &input, err))
            return false;
    } else if (!read_integer(inputs, value, &input) && !read_real(value, &input)) {
        if (g_file_test(value, G_FILE_TEST_EXISTS))
            return kq_cli_add_file(inputs, name, value, err);
        return kq_fail(err, KQ_ERR_NOT_FOUND,
                       "\"%s\" is neither a number, such as 1234.5, nor a file that exists", value);
    }
    kq_cli_add_input(inputs, input);
    return true;
}

bool kq_cli_add_value(kq_cli_inputs *inputs, const char *name, const char *value, kq_error *err)
{
    return add_value(inputs, name, value, err) || kq_fail_in(err, "%s", name);
}

const char *kq_cli_split_input(kq_cli_inputs *inputs, const char *argument, const char **value,
                               kq_error *err)
{
    const char *equals = strchr(argument, '=');
    if (!equals || equals == argument) {
        kq_error_set(err, KQ_ERR_INVALID, "expected NAME=FILE.npy or NAME=NUMBER, got \"%s\"",
                     argument);
        return NULL;
    }
    *value = equals + 1;
    return kq_cli_own(inputs, g_strndup(argument, equals - argument));
}

bool kq_cli_read_inputs(kq_cli_inputs *inputs, char *const *arguments, kq_error *err)
{
    *inputs = kq_cli_new_inputs();
    for (; *arguments; arguments++) {
        const char *value;
        const char *name = kq_cli_split_input(inputs, *arguments, &value, err);
        if (!name || !kq_cli_add_value(inputs, name, value, err))
            return false;
    }
    return true;
}

const json_t *kq_cli_declared_input(const json_t *declared, const char *name, kq_error *err)
{
    const json_t *found = json_object_get(declared, name);
    if (found)
        return found;
    g_autofree const char **names = g_new0(const char *, json_object_size(declared) + 1);
    size_t count = 0;
    const char *key;
    json_t *input;
    json_object_foreach ((json_t *)declared, key, input)
        names[count++] = key;
    kq_refuse_name(name, names, KQ_ERR_INVALID, err);
    kq_error_prefix(err, "input");
    return NULL;
}

bool kq_cli_decode_sounds(kq_cli_inputs *inputs, const json_t *declared, kq_error *err)
{
    for (guint i = 0; i < inputs->sounds->len; i++) {
        const sound *pending = &g_array_index(inputs->sounds, sound, i);
        kernq_input *input = item_at(inputs, pending->item);
        const json_t *form = kq_cli_declared_input(declared, input->name, err);
        kq_tensor tensor;
        if (!form || !kq_sound_read(pending->path, form, &tensor, err))
            return kq_fail_in(err, "%s: %s", input->name, pending->path);
        kq_cli_own(inputs, (void *)tensor.data.data);
        input->tensor = kq_client_export_tensor(&tensor);
    }
    g_array_set_size(inputs->sounds, 0);
    return true;
}
