/* JSON Lines as a feed. A line is a map of inputs, or a job that has them under "inputs". */
#include "client/convert.h"
#include "tools/bulk/feed.h"
#include "tools/cli/print.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct {
    const char *text;
    size_t number;
} line;

typedef struct {
    kq_feed feed;
    const json_t *declared;
    char *folder; /* that paths are relative to */
    char *contents;
    GArray *lines; /* those that are not blank */
} line_feed;

/* ---- Inputs ---- */

static bool flatten(const json_t *value, const kq_tensor *tensor, int axis, GByteArray *elements,
                    kq_error *err)
{
    uint64_t element;
    if (axis < tensor->shape.rank) {
        if (!json_is_array(value) || (int64_t)json_array_size(value) != tensor->shape.dims[axis])
            return kq_fail(err, KQ_ERR_INVALID, "its lists differ in length or depth");
        for (size_t i = 0; i < json_array_size(value); i++)
            if (!flatten(json_array_get(value, i), tensor, axis + 1, elements, err))
                return false;
        return true;
    }
    if (!json_is_number(value) && !json_is_boolean(value))
        return kq_fail(err, KQ_ERR_INVALID, "expected only numbers, in lists of equal depth");
    kq_number number = json_is_real(value)
                           ? json_real_value(value)
                           : (kq_number)json_integer_value(value) + json_is_true(value);
    if (!kq_number_store(number, tensor->dtype, &element, err))
        return false;
    g_byte_array_append(elements, (const uint8_t *)&element, kq_dtype_size(tensor->dtype));
    return true;
}

/* A number, or lists of them nested as NumPy's tolist() makes them. */
static bool add_numbers(kq_cli_inputs *inputs, const char *name, const json_t *value,
                        const json_t *declared, kq_error *err)
{
    kq_tensor tensor = {0};
    g_autoptr(GByteArray) elements = g_byte_array_new();
    const json_t *inner = value;
    for (; json_is_array(inner) && tensor.shape.rank < KQ_MAX_RANK;
         inner = json_array_get(inner, 0))
        tensor.shape.dims[tensor.shape.rank++] = (int64_t)json_array_size(inner);
    if (!kq_dtype_parse(kq_text(kq_text_at(declared, "dtype")), &tensor.dtype, err) ||
        !flatten(value, &tensor, 0, elements, err))
        return false;
    tensor.data.data = kq_cli_own(inputs, g_byte_array_steal(elements, &tensor.data.size));
    kq_cli_add_input(inputs, (kernq_input){name, .tensor = kq_client_export_tensor(&tensor)});
    return true;
}

static bool add_value(const line_feed *self, const char *name, const json_t *value,
                      kq_cli_inputs *inputs, kq_error *err)
{
    const json_t *declared = kq_cli_declared_input(self->declared, name, err);
    const char *text = json_string_value(value);
    if (!declared)
        return false;
    name = kq_cli_own(inputs, g_strdup(name));
    if (text && *text == '@')
        return kq_cli_add_value(inputs, name, kq_cli_own(inputs, g_strdup(text)), err);
    g_autofree char *path = text ? g_canonicalize_filename(text, self->folder) : NULL;
    return (path ? kq_cli_add_file(inputs, name, path, err)
                 : add_numbers(inputs, name, value, declared, err)) ||
           kq_fail_in(err, "%s", name);
}

static bool add_values(const line_feed *self, json_t *values, kq_cli_inputs *inputs, kq_error *err)
{
    const char *name;
    json_t *value;
    if (!json_is_object(values))
        return kq_fail(err, KQ_ERR_INVALID, "expected an object, such as {\"x\": [1, 2]}");
    json_object_foreach (values, name, value)
        if (!json_is_null(value) && !add_value(self, name, value, inputs, err))
            return false;
    return true;
}

/* ---- The other fields ---- */

typedef struct {
    kq_bytes key;
    kq_bytes stream;
    kq_optional seed;
    kq_list after;
    kernq_job job;
} terms;

#define JOB_FIELD(member, type) KQ_NAMED_FIELD(#member, terms, job.member, type)

static const kq_field term_fields[] = {
    KQ_FIELD(terms, key, KQ_STRING),    KQ_FIELD(terms, stream, KQ_STRING),
    KQ_FIELD(terms, seed, KQ_OPTIONAL), KQ_FIELD(terms, after, KQ_LIST),
    JOB_FIELD(priority, KQ_INT),        JOB_FIELD(delay_ms, KQ_UINT),
    JOB_FIELD(deadline_ms, KQ_UINT),    JOB_FIELD(timeout_ms, KQ_UINT),
    JOB_FIELD(max_attempts, KQ_UINT),
};

/* A view of the JSON, so that the fields are checked by the same code as a request's. */
static kq_value view_of(json_t *json, kq_cli_inputs *owner)
{
    if (json_is_string(json))
        return (kq_value){MSGPACK_OBJECT_STR,
                          .via.str = {json_string_length(json), json_string_value(json)}};
    if (json_is_integer(json) && json_integer_value(json) >= 0)
        return (kq_value){MSGPACK_OBJECT_POSITIVE_INTEGER, .via.u64 = json_integer_value(json)};
    if (json_is_number(json))
        return (kq_value){MSGPACK_OBJECT_FLOAT64, .via.f64 = json_number_value(json)};
    if (json_is_boolean(json))
        return (kq_value){MSGPACK_OBJECT_BOOLEAN, .via.boolean = json_is_true(json)};
    if (!json_is_array(json))
        return (kq_value){json_is_null(json) ? MSGPACK_OBJECT_NIL : MSGPACK_OBJECT_MAP};
    kq_value *items = kq_cli_own(owner, g_new(kq_value, json_array_size(json)));
    for (size_t i = 0; i < json_array_size(json); i++)
        items[i] = view_of(json_array_get(json, i), owner);
    return (kq_value){MSGPACK_OBJECT_ARRAY, .via.array = {json_array_size(json), items}};
}

static kq_value view_of_fields(json_t *object, kq_cli_inputs *owner)
{
    msgpack_object_kv *pairs =
        kq_cli_own(owner, g_new(msgpack_object_kv, json_object_size(object)));
    kq_value map = {MSGPACK_OBJECT_MAP, .via.map.ptr = pairs};
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value)
        if (!g_str_equal(name, "inputs"))
            pairs[map.via.map.size++] = (msgpack_object_kv){
                {MSGPACK_OBJECT_STR, .via.str = {strlen(name), name}}, view_of(value, owner)};
    return map;
}

static bool read_parents(kq_list after, kq_bulk_job *draft, kq_error *err)
{
    uint64_t *ids = kq_cli_own(&draft->inputs, g_new(uint64_t, after.count));
    draft->job.after = ids;
    draft->job.after_count = after.count;
    for (size_t i = 0; i < after.count; i++)
        if (!kq_value_uint(&after.items[i], &ids[i], err))
            return kq_fail_in(err, "after");
    return true;
}

/* What the line leaves out stays as the command's options set it. */
static bool read_terms(json_t *object, kq_bulk_job *draft, kq_error *err)
{
    terms given = {.seed = {draft->job.seed, draft->job.has_seed}, .job = draft->job};
    kq_value map = view_of_fields(object, &draft->inputs);
    if (!kq_record_read_map(KQ_SCHEMA(term_fields), &map, &given, err))
        return false;
    draft->job = given.job;
    draft->job.seed = given.seed.value;
    draft->job.has_seed = given.seed.given;
    if (given.key.data)
        draft->job.key = kq_cli_own(&draft->inputs, kq_bytes_to_string(given.key));
    if (given.stream.data)
        draft->job.stream = kq_cli_own(&draft->inputs, kq_bytes_to_string(given.stream));
    return !given.after.items || read_parents(given.after, draft, err);
}

/* ---- The feed ---- */

static bool fill_from_line(const kq_feed *feed, size_t row, kq_bulk_job *draft, kq_error *err)
{
    const line_feed *self = (const line_feed *)feed;
    json_error_t problem;
    json_auto_t *object =
        json_loads(g_array_index(self->lines, line, row).text, JSON_REJECT_DUPLICATES, &problem);
    if (!object)
        return kq_fail(err, KQ_ERR_INVALID, "column %d: expected one JSON object on each line: %s",
                       problem.column, problem.text);
    json_t *values = json_object_get(object, "inputs");
    if (!json_is_object(values))
        return add_values(self, object, &draft->inputs, err);
    return add_values(self, values, &draft->inputs, err) && read_terms(object, draft, err);
}

static char *locate_line(const kq_feed *feed, size_t row)
{
    const GArray *lines = ((const line_feed *)feed)->lines;
    return g_strdup_printf("%s, line %zu", feed->path, g_array_index(lines, line, row).number);
}

static void clear_lines(kq_feed *feed)
{
    line_feed *self = (line_feed *)feed;
    g_array_unref(self->lines);
    g_free(self->contents);
    g_free(self->folder);
}

static GArray *split_lines(char *rest)
{
    GArray *lines = g_array_new(false, false, sizeof(line));
    if (g_str_has_prefix(rest, BYTE_ORDER_MARK))
        rest += strlen(BYTE_ORDER_MARK);
    for (size_t number = 1; rest; number++) {
        line next = {g_strchomp(strsep(&rest, "\n")), number};
        if (*next.text)
            g_array_append_val(lines, next);
    }
    return lines;
}

static char *read_text(const char *path, kq_error *err)
{
    g_autoptr(GError) problem = NULL;
    g_autofree char *contents = NULL;
    size_t size;
    if (!g_file_get_contents(path, &contents, &size, &problem))
        kq_error_set(err, KQ_ERR_INVALID, "%s", problem->message);
    else if (!g_utf8_validate_len(contents, size, NULL))
        kq_error_set(err, KQ_ERR_INVALID, "%s: expected UTF-8 text; save it as that", path);
    else
        return g_steal_pointer(&contents);
    return NULL;
}

kq_feed *kq_feed_of_lines(const char *path, const json_t *declared, kq_error *err)
{
    bool is_input = g_str_equal(path, "-");
    char *contents = read_text(is_input ? "/dev/stdin" : path, err);
    if (!contents)
        return NULL;
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    line_feed *self = g_new(line_feed, 1);
    *self = (line_feed){.declared = declared,
                        .folder = g_path_get_dirname(absolute),
                        .contents = contents,
                        .lines = split_lines(contents)};
    self->feed = (kq_feed){g_strdup(path), self->lines->len, .fill = fill_from_line,
                           .locate = locate_line, .clear = clear_lines};
    return &self->feed;
}
