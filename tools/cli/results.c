#include "tools/cli/results.h"

#include <inttypes.h>

#include "client/convert.h"
#include "common/limits.h"
#include "common/status.h"
#include "tools/cli/print.h"
#include "tools/cli/save.h"

#define PREVIEW_VALUES 6
#define SILENT_WAIT_MS 2000 /* before it says what the job waits for */

static const char *out_dir;

const kq_option kq_out_options[] = {
    {"out", KQ_OPTION_TEXT, &out_dir, "OUT", "Save each tensor as OUT/NAME.npy"},
    {0},
};

static const kq_column tensor_columns[] = {
    {"name", "name"},     {"dtype", "dtype"}, {"shape", "shape"},
    {"values", "values"}, {"file", "file"},   {0},
};

static kq_number element_at(const kq_tensor *tensor, size_t index)
{
    const char *elements = tensor->data.data;
    return kq_number_load(tensor->dtype, elements + index * kq_dtype_size(tensor->dtype));
}

/* Nested lists from `axis` inwards, starting at the element `*next`. */
static json_t *list_values(const kq_tensor *tensor, int axis, size_t *next)
{
    if (axis == tensor->shape.rank) {
        kq_number number = element_at(tensor, (*next)++);
        char kind = kq_dtype_kind(tensor->dtype);
        return kind == 'b' ? json_boolean(number != 0) : kq_json_of_number(number, kind != 'f');
    }
    json_t *list = json_array();
    for (int64_t i = 0; i < tensor->shape.dims[axis]; i++)
        json_array_append_new(list, list_values(tensor, axis + 1, next));
    return list;
}

static json_t *preview_values(const kq_tensor *tensor)
{
    g_autoptr(GString) text = g_string_new(NULL);
    size_t count = kq_shape_count(&tensor->shape);
    int digits = kq_dtype_kind(tensor->dtype) != 'f' ? 20 : tensor->dtype == KQ_FLOAT64 ? 15 : 7;
    for (size_t i = 0; i < MIN(count, PREVIEW_VALUES); i++)
        g_string_append_printf(text, "%s%.*Lg", i ? " " : "", digits, element_at(tensor, i));
    if (count > PREVIEW_VALUES)
        g_string_append(text, " ...");
    return json_string(text->str);
}

const char *kq_cli_out_dir(void)
{
    return out_dir;
}

static json_t *describe_tensor(const kernq_output *named, bool in_full, kq_error *err)
{
    kq_tensor tensor = kq_client_import_tensor(&named->tensor);
    g_autofree char *path = out_dir ? kq_save_tensor(out_dir, named->name, &tensor, err) : NULL;
    json_t *content = out_dir   ? kq_json_of_text(path)
                      : in_full ? list_values(&tensor, 0, &(size_t){0})
                                : preview_values(&tensor);
    if (!content)
        return NULL;
    return json_pack("{s:s, s:o, s:o}", "dtype", kq_dtype_name(tensor.dtype), "shape",
                     json_loads(kq_shape_text(&tensor.shape).text, 0, NULL),
                     out_dir ? "file" : "values", content);
}

static bool show_tensors(kq_cli *cli, const kernq_output *tensors, size_t count, json_t *report,
                         const char *key, kq_error *err)
{
    json_auto_t *by_name = json_object();
    for (size_t i = 0; i < count; i++) {
        json_t *described = describe_tensor(&tensors[i], cli->json, err);
        if (!described)
            return false;
        json_object_set_new(by_name, tensors[i].name, described);
    }
    json_object_set(report, key, by_name);
    if (cli->json)
        kq_print_json(report);
    else
        kq_print_named_rows(tensor_columns, by_name);
    return true;
}

bool kq_cli_show_tensors_in(kq_cli *cli, const kq_value *reply, json_t *report, const char *key,
                            kq_error *err)
{
    const kq_value *map = kq_value_find(reply, key);
    if (!map)
        return kq_fail(err, KQ_ERR_IO, "the broker's reply holds no %s", key);
    kernq_result tensors = {0};
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    bool ok = kq_client_read_outputs(map, zone, &tensors, err) &&
              show_tensors(cli, tensors.outputs, tensors.output_count, report, key, err);
    msgpack_zone_free(zone);
    return ok;
}

/* All of it but its outputs. */
static json_t *json_of_result(const kernq_result *result)
{
    json_t *json = json_pack("{s:o, s:s}", "id", kq_json_of_number(result->id, true), "status",
                             kernq_status_name(result->status));
    if (!kq_status_is_present((kq_status)result->status))
        return json;
    json_t *digest =
        result->status == KERNQ_DONE ? json_sprintf("%016" PRIx64, result->digest) : NULL;
    json_object_update_new(
        json, json_pack("{s:I, s:o*, s:o, s:o*, s:o*, s:o*}", "attempts",
                        (json_int_t)result->attempts, "version", kq_json_of_text(result->version),
                        "seed", kq_json_of_number(result->seed, true), "digest", digest, "error",
                        kq_json_of_text(result->error), "reason", kq_json_of_text(result->reason)));
    return json;
}

char *kq_result_in_words(const kernq_result *result)
{
    const char *detail = result->error ? result->error : result->reason;
    return g_strdup_printf("job %" PRIu64 " is %s%s%s", result->id,
                           kernq_status_name(result->status), detail ? ": " : "",
                           detail ? detail : "");
}

bool kq_cli_print_result(kq_cli *cli, const kernq_result *result, kq_error *err)
{
    json_auto_t *report = json_of_result(result);
    g_autofree char *words = kq_result_in_words(result);
    if (!cli->json)
        kq_print_line("%s", words);
    if (result->status == KERNQ_DONE)
        return show_tensors(cli, result->outputs, result->output_count, report, "outputs", err);
    if (cli->json)
        kq_print_json(report);
    return true;
}

static bool show(kq_cli *cli, const kernq_result *result, bool has_waited, kq_error *err)
{
    g_autofree char *words = kq_result_in_words(result);
    bool is_fine = kq_status_is_pending((kq_status)result->status) && !has_waited && !out_dir;
    if (is_fine || result->status == KERNQ_DONE)
        return kq_cli_print_result(cli, result, err);
    if (cli->json)
        kq_cli_print_result(cli, result, err);
    cli->exit_code =
        kq_status_is_present((kq_status)result->status) ? KQ_EXIT_FAILED : KQ_EXIT_USAGE;
    return kq_fail(err, KQ_ERR_INVALID, "%s", words);
}

void kq_cli_clear_results(kq_cli_results *results)
{
    g_clear_pointer(&results->items, g_free);
    g_clear_pointer(&results->zone, msgpack_zone_free);
}

bool kq_cli_fetch_results(kq_cli *cli, const uint64_t *ids, size_t count, uint64_t wait_ms,
                          kq_cli_results *results, kq_error *err)
{
    kq_collection *request = kq_cli_begin(cli, "results");
    kq_pack_ids(kq_key(request, "ids"), ids, count);
    kq_pack_uint(kq_key(request, "wait_ms"), MIN(wait_ms, KQ_MAX_MS));
    kq_pack_bool(kq_key(request, "terse"), true);
    const kq_value *reply = kq_cli_ask(cli, err);
    if (!reply)
        return false;
    kq_list list = kq_cli_list_in(reply, "results");
    kq_cli_clear_results(results);
    *results = (kq_cli_results){g_new(kernq_result, list.count), list.count,
                                msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE)};
    const kernq_result *model = NULL;
    for (size_t i = 0; i < list.count; i++) {
        if (!kq_client_read_result(&list.items[i], model, (kq_bytes){0}, results->zone,
                                   &results->items[i], err))
            return false;
        if (results->items[i].status == KERNQ_DONE)
            model = &results->items[i];
    }
    return list.count > 0 || kq_fail(err, KQ_ERR_IO, "the broker's reply holds no results");
}

static bool await_result(kq_cli *cli, uint64_t id, uint64_t wait_ms, kq_cli_results *found,
                         kq_error *err)
{
    if (!kq_cli_fetch_results(cli, &id, 1, MIN(wait_ms, SILENT_WAIT_MS), found, err))
        return false;
    if (!kq_status_is_pending((kq_status)found->items->status) || wait_ms <= SILENT_WAIT_MS)
        return true;
    g_autofree char *words = kq_result_in_words(found->items);
    kq_print_note("%s", words);
    return kq_cli_fetch_results(cli, &id, 1, wait_ms - SILENT_WAIT_MS, found, err);
}

bool kq_cli_show_result(kq_cli *cli, uint64_t id, uint64_t wait_ms, kq_error *err)
{
    g_auto(kq_cli_results) found = {0};
    if (!await_result(cli, id, wait_ms, &found, err))
        return kq_fail_in(err, "job %" PRIu64, id);
    return show(cli, found.items, wait_ms > 0, err);
}
