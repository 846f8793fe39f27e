#include "kernels/format/json.h"

#include <glib.h>
#include <inttypes.h>
#include <math.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

json_t *kq_json_parse(kq_bytes text, kq_error *err)
{
    size_t mark = strlen(BYTE_ORDER_MARK);
    if (text.size >= mark && memcmp(text.data, BYTE_ORDER_MARK, mark) == 0)
        text = kq_bytes_slice(text, mark, text.size - mark);
    json_error_t problem;
    json_t *root =
        json_loadb(text.size ? text.data : "", text.size, JSON_REJECT_DUPLICATES, &problem);
    if (json_is_object(root))
        return root;
    if (root)
        kq_json_mismatch(root, "a JSON object", err);
    else
        kq_error_set(err, KQ_ERR_INVALID, "line %d, column %d: %s", problem.line, problem.column,
                     problem.text);
    json_decref(root);
    return NULL;
}

void kq_json_mismatch(const json_t *value, const char *what, kq_error *err)
{
    enum {
        SHOWN_BYTES = 80
    };
    g_autofree char *text = value ? json_dumps(value, JSON_ENCODE_ANY) : NULL;
    kq_error_set(err, KQ_ERR_INVALID, "expected %s, got %.*s%s", what, SHOWN_BYTES,
                 text ? text : "nothing", text && strlen(text) > SHOWN_BYTES ? "..." : "");
}

bool kq_json_fields(const json_t *object, const char *const *known, kq_error *err)
{
    if (!json_is_object(object))
        return kq_json_expected(object, "an object", err);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        if (g_strv_contains(known, key))
            continue;
        g_autofree char *choices = g_strjoinv(", ", (char **)known);
        return kq_fail(err, KQ_ERR_INVALID, "unknown field \"%.80s\"; expected %s%s", key,
                       *known ? "one of " : "none", choices);
    }
    return true;
}

bool kq_json_integer(const json_t *value, int64_t least, int64_t most, int64_t *integer,
                     kq_error *err)
{
    *integer = json_integer_value(value);
    if (json_is_integer(value) && *integer >= least && *integer <= most)
        return true;
    g_autofree char *what = g_strdup_printf("an integer from %" PRId64 " to %" PRId64, least, most);
    return kq_json_expected(value, what, err);
}

bool kq_json_dtype(const json_t *object, kq_dtype *dtype, kq_error *err)
{
    const json_t *name = json_object_get(object, "dtype");
    bool ok = json_is_string(name) ? kq_dtype_parse(kq_text(json_string_value(name)), dtype, err)
                                   : kq_json_expected(name, "a name such as \"float32\"", err);
    return ok || kq_fail_in(err, "dtype");
}

static bool store_element(const json_t *value, kq_dtype dtype, void *element, kq_error *err)
{
    static const struct {
        const char *name;
        double number;
    } specials[] = {{"inf", INFINITY}, {"-inf", -INFINITY}, {"nan", NAN}};
    if (json_is_integer(value))
        return kq_number_store(json_integer_value(value), dtype, element, err);
    if (json_is_real(value))
        return kq_number_store(json_real_value(value), dtype, element, err);
    if (json_is_boolean(value))
        return kq_number_store(json_is_true(value), dtype, element, err);
    for (size_t i = 0; i < G_N_ELEMENTS(specials); i++)
        if (g_strcmp0(json_string_value(value), specials[i].name) == 0)
            return kq_number_store(specials[i].number, dtype, element, err);
    return kq_json_expected(value, "a number", err);
}

bool kq_json_elements(const json_t *values, kq_dtype dtype, int64_t count, void *elements,
                      kq_error *err)
{
    bool listed = json_is_array(values);
    if (listed && json_array_size(values) != (size_t)count)
        return kq_fail(err, KQ_ERR_INVALID, "expected a flat list of %" PRId64 " numbers, got %zu",
                       count, json_array_size(values));
    for (int64_t i = 0; i < count; i++) {
        void *element = (char *)elements + i * kq_dtype_size(dtype);
        if (!store_element(listed ? json_array_get(values, i) : values, dtype, element, err))
            return false;
    }
    return true;
}

bool kq_json_list(const json_t *list, size_t least, size_t most, kq_error *err)
{
    if (json_is_array(list) && json_array_size(list) >= least && json_array_size(list) <= most)
        return true;
    g_autofree char *what = least == most ? g_strdup_printf("a list of %zu", least)
                                          : g_strdup_printf("a list of %zu to %zu", least, most);
    if (json_is_array(list))
        return kq_fail(err, KQ_ERR_INVALID, "expected %s, got %zu", what, json_array_size(list));
    return kq_json_expected(list, what, err);
}
