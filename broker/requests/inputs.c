#include "broker/requests/inputs.h"

#include "broker/core/catalog.h"
#include "broker/core/jobs.h"
#include "broker/requests/scope.h"

/* One value of the map: a tensor, a plain number, or another job's output. */
typedef struct {
    kq_tensor tensor;
    uint64_t element; /* holds a plain number's data */
    kq_link link;     /* if link.job is set */
    bool is_default;
} given;

static const kq_port *find_port(const kq_ports *ports, kq_bytes name)
{
    for (size_t i = 0; i < ports->count; i++)
        if (kq_bytes_is(name, ports->ports[i].name))
            return &ports->ports[i];
    return NULL;
}

static bool read_reference(const kq_call *call, const kq_value *value, given *got, kq_error *err)
{
    kq_core *core = call->core;
    kq_reference source;
    kq_event event;
    if (!kq_value_reference(value, &source, err))
        return false;
    if (!kq_scope_check_job(call, source.job, err) ||
        !kq_job_read_acceptance(core, source.job, &event, err))
        return false;
    const kq_form *form = kq_form_of_event(core, &event.accepted, err);
    if (!form)
        return false;
    const kq_port *port = find_port(&form->layout->outputs, source.output);
    if (!port)
        return kq_fail(err, KQ_ERR_INVALID, "job %" PRIu64 " has no output \"%.*s\"", source.job,
                       KQ_TEXT(source.output));
    got->tensor = (kq_tensor){port->dtype, port->shape, {0}};
    got->link = (kq_link){.job = source.job, .from = port->offset, .size = port->size};
    return true;
}

static bool check_dtype(const kq_tensor *tensor, kq_dtype dtype, kq_error *err)
{
    return tensor->dtype == dtype || kq_fail(err, KQ_ERR_INVALID, "dtype: expected %s, got %s",
                                             kq_dtype_name(dtype), kq_dtype_name(tensor->dtype));
}

static bool read_given(const kq_call *call, const kq_value *value, kq_dtype dtype, given *got,
                       kq_error *err)
{
    kq_number number;
    got->link.job = 0;
    got->is_default = false;
    if (value->type != MSGPACK_OBJECT_MAP) {
        got->tensor = (kq_tensor){dtype, {0}, {&got->element, kq_dtype_size(dtype)}};
        return kq_value_number(value, &number)
                   ? kq_number_store(number, dtype, &got->element, err)
                   : kq_value_refuse(value, "a tensor or a number", err);
    }
    if (!(kq_value_is_reference(value) ? read_reference(call, value, got, err)
                                       : kq_value_tensor(value, &got->tensor, err)))
        return false;
    return check_dtype(&got->tensor, dtype, err);
}

/* The names that a pipeline declares, and which of them a job has given. */
typedef struct {
    const char *names[KQ_MAX_PORTS + 1];
    bool is_given[KQ_MAX_PORTS];
    size_t count;
} roster;

static void enrol(roster *list, const char *name)
{
    list->is_given[list->count] = false;
    list->names[list->count++] = name;
}

static void enrol_inputs(roster *list, const kq_signature *signature)
{
    list->count = 0;
    for (size_t i = 0; i < signature->input_count; i++)
        enrol(list, signature->inputs[i].name);
}

static bool tick_off(roster *list, kq_bytes name, size_t *index, kq_error *err)
{
    size_t i = 0;
    while (i < list->count && !kq_bytes_is(name, list->names[i]))
        i++;
    *index = i;
    if (i < list->count && !list->is_given[i]) {
        list->is_given[i] = true;
        return true;
    }
    list->names[list->count] = NULL;
    g_autofree char *known = g_strjoinv(", ", (char **)list->names);
    name.size = MIN(name.size, KQ_MAX_LABEL_BYTES);
    return kq_fail(err, KQ_ERR_INVALID, "\"%.*s\" %s; expected: %s", KQ_TEXT(name),
                   i < list->count ? "comes twice" : "is unknown", known);
}

/* Sets values[i] to the map's value for the roster's name i, or to NULL. */
static bool match_names(const kq_value *map, roster *list, const kq_value **values, kq_error *err)
{
    memset(values, 0, list->count * sizeof *values);
    if (map && map->type != MSGPACK_OBJECT_MAP)
        return kq_value_refuse(map, "a map of name to tensor", err);
    for (size_t entry = 0; map && entry < map->via.map.size; entry++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[entry];
        size_t index;
        if (pair->key.type != MSGPACK_OBJECT_STR)
            return kq_value_refuse(&pair->key, "a string as a name", err);
        if (!tick_off(list, kq_value_bytes(&pair->key), &index, err))
            return false;
        values[index] = &pair->val;
    }
    return true;
}

static bool fall_back(const kq_input *input, given *got, kq_error *err)
{
    *got = (given){.tensor.data = input->fallback, .is_default = true};
    return input->fallback.data ||
           kq_fail(err, KQ_ERR_INVALID, "input \"%s\" is missing", input->name);
}

static bool read_all(const kq_call *call, const kq_signature *signature, const kq_value *map,
                     given *all, size_t count, kq_error *err)
{
    roster list;
    const kq_value *values[KQ_MAX_PORTS];
    enrol_inputs(&list, signature);
    if (!match_names(map, &list, values, err))
        return kq_fail_in(err, "inputs");
    for (size_t i = 0; i < count; i++) {
        const kq_input *input = &signature->inputs[i];
        if (!values[i] || values[i]->type == MSGPACK_OBJECT_NIL) {
            if (!fall_back(input, &all[i], err))
                return false;
        } else if (!read_given(call, values[i], input->dtype, &all[i], err)) {
            return kq_fail_in(err, "input \"%s\"", input->name);
        }
    }
    return true;
}

static bool check_size(const char *what, size_t size, kq_error *err)
{
    return size <= KQ_MAX_JOB_BYTES ||
           kq_fail(err, KQ_ERR_TOO_LARGE, "the job's %s would have %zu bytes; the limit is %zu",
                   what, size, KQ_MAX_JOB_BYTES);
}

static void pack_inputs(kq_call *call, const given *all, size_t count, kq_inputs *inputs)
{
    const kq_ports *ports = &inputs->form->layout->inputs;
    inputs->links = (kq_bytes){0};
    if (count == 1 && !all[0].link.job && all[0].tensor.data.data != &all[0].element) {
        inputs->packed = all[0].tensor.data;
        return;
    }
    size_t link_count = 0;
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        link_count += all[i].link.job != 0;
        size += all[i].tensor.data.size;
    }
    uint8_t *packed = kq_call_allocate(call, size);
    kq_link *link = kq_call_allocate(call, link_count * sizeof *link);
    inputs->packed = (kq_bytes){packed, size};
    if (link_count)
        inputs->links = (kq_bytes){link, link_count * sizeof *link};
    for (size_t i = 0; i < count; i++) {
        if (all[i].link.job) {
            *link = all[i].link;
            link++->to = ports->ports[i].offset;
        } else if (all[i].tensor.data.size) {
            packed = mempcpy(packed, all[i].tensor.data.data, all[i].tensor.data.size);
        }
    }
}

static bool has_link(const given *all, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (all[i].link.job)
            return true;
    return false;
}

/* Jobs that are padded here share a form, and so a batch. The others are padded as they run. */
static void pad_inputs(kq_call *call, const kq_ports *ports, given *all, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const kq_port *port = &ports->ports[i];
        kq_tensor *tensor = &all[i].tensor;
        if (tensor->shape.rank == 0 || kq_shape_equal(&tensor->shape, &port->shape))
            continue;
        void *padded = kq_call_allocate(call, port->size);
        kq_port_pad(port, tensor, padded);
        tensor->data = (kq_bytes){padded, port->size};
    }
}

static kq_form *choose_form(kq_core *core, kq_version *version, const given *all, size_t count,
                            kq_error *err)
{
    const kq_shape *shapes[KQ_MAX_PORTS];
    kq_dims dims;
    for (size_t i = 0; i < count; i++)
        shapes[i] = all[i].is_default ? NULL : &all[i].tensor.shape;
    if (!kq_pipeline_bind(version->pipeline, shapes, &dims, err))
        return NULL;
    if (version->signature->dim_count && !has_link(all, count))
        dims = kq_pipeline_padded(version->pipeline, &dims);
    kq_form *form = kq_form_get(core, version, &dims, err);
    bool fits = form && check_size("inputs", form->layout->inputs.size, err) &&
                check_size("outputs", form->layout->outputs.size, err) &&
                check_size("state", form->layout->state.size, err);
    return fits ? form : NULL;
}

static void pad_and_pack(kq_call *call, kq_form *form, given *all, size_t count, kq_inputs *inputs)
{
    inputs->form = form;
    if (form->version->signature->dim_count)
        pad_inputs(call, &form->layout->inputs, all, count);
    pack_inputs(call, all, count, inputs);
}

/* ---- Inputs given as bare bytes ---- */

struct kq_mould {
    kq_form *form;
    const kq_pattern_entry *entries[KQ_MAX_PORTS]; /* for each input; NULL for a default */
    bool is_packed; /* the bytes already are as the journal has them */
    given all[];
};

static bool fill_mould(struct kq_mould *mould, const kq_signature *signature,
                       const kq_pattern *pattern, kq_error *err)
{
    roster list;
    enrol_inputs(&list, signature);
    for (const kq_pattern_entry *entry = pattern->entries;
         entry < pattern->entries + pattern->count; entry++) {
        size_t i;
        if (!tick_off(&list, entry->name, &i, err))
            return kq_fail_in(err, "inputs");
        if (!check_dtype(&entry->tensor, signature->inputs[i].dtype, err))
            return kq_fail_in(err, "input \"%s\"", list.names[i]);
        mould->entries[i] = entry;
        mould->all[i] = (given){entry->tensor};
    }
    for (size_t i = 0; i < list.count; i++)
        if (!list.is_given[i] && !fall_back(&signature->inputs[i], &mould->all[i], err))
            return false;
    return true;
}

static struct kq_mould *make_mould(kq_call *call, kq_version *version, const kq_pattern *pattern,
                                   kq_error *err)
{
    struct kq_mould *mould =
        kq_call_allocate(call, sizeof *mould + version->signature->input_count * sizeof(given));
    memset(mould, 0, sizeof *mould);
    if (fill_mould(mould, version->signature, pattern, err))
        mould->form =
            choose_form(call->core, version, mould->all, version->signature->input_count, err);
    if (!mould->form)
        return NULL;
    const kq_ports *ports = &mould->form->layout->inputs;
    mould->is_packed = pattern->count == ports->count && pattern->size == ports->size;
    for (size_t i = 0; mould->is_packed && i < ports->count; i++)
        mould->is_packed = mould->entries[i]->offset == ports->ports[i].offset;
    return mould;
}

static bool read_bare(kq_call *call, kq_version *version, kq_pattern *pattern, kq_bytes data,
                      kq_inputs *inputs, kq_error *err)
{
    if (!pattern->mould)
        pattern->mould = make_mould(call, version, pattern, err);
    struct kq_mould *mould = pattern->mould;
    if (!mould)
        return false;
    *inputs = (kq_inputs){mould->form, data};
    if (mould->is_packed)
        return true;
    for (size_t i = 0; i < version->signature->input_count; i++)
        if (mould->entries[i])
            mould->all[i].tensor.data = kq_pattern_slice(mould->entries[i], data);
    pad_and_pack(call, mould->form, mould->all, version->signature->input_count, inputs);
    return true;
}

bool kq_inputs_read(kq_call *call, kq_version *version, const kq_job_source *source,
                    kq_inputs *inputs, kq_error *err)
{
    given all[KQ_MAX_PORTS];
    size_t count = version->signature->input_count;
    if (source->pattern)
        return read_bare(call, version, source->pattern, source->data, inputs, err);
    if (!read_all(call, version->signature, source->map, all, count, err))
        return false;
    kq_form *form = choose_form(call->core, version, all, count, err);
    if (form)
        pad_and_pack(call, form, all, count, inputs);
    return form != NULL;
}

/* ---- State ---- */

static bool read_state_port(const kq_call *call, const kq_port *port, const kq_value *value,
                            uint8_t *packed, kq_error *err)
{
    given got;
    if (!value || kq_value_is_reference(value))
        return kq_fail(err, KQ_ERR_INVALID, "expected a tensor");
    if (!read_given(call, value, port->dtype, &got, err))
        return false;
    if (!kq_shape_equal(&got.tensor.shape, &port->shape))
        return kq_fail(err, KQ_ERR_INVALID, "shape: expected %s, got %s",
                       kq_shape_text(&port->shape).text, kq_shape_text(&got.tensor.shape).text);
    if (got.tensor.data.data)
        memcpy(packed + port->offset, got.tensor.data.data, port->size);
    return true;
}

bool kq_state_read(kq_call *call, const kq_ports *state, const kq_value *map, kq_bytes *packed,
                   kq_error *err)
{
    roster list = {0};
    const kq_value *values[KQ_MAX_PORTS];
    for (size_t i = 0; i < state->count; i++)
        enrol(&list, state->ports[i].name);
    if (!check_size("state", state->size, err) || !match_names(map, &list, values, err))
        return kq_fail_in(err, "state");
    uint8_t *bytes = kq_call_allocate(call, state->size);
    for (size_t i = 0; i < state->count; i++)
        if (!read_state_port(call, &state->ports[i], values[i], bytes, err))
            return kq_fail_in(err, "state \"%s\"", state->ports[i].name);
    *packed = (kq_bytes){bytes, state->size};
    return true;
}
