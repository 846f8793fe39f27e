#include "tests/broker/stage.h"

#include <jansson.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/pack.h"

#define CLIENT 0 /* as an address; a worker's is its id */
#define FIRST_WALL_US (1800000000 * KQ_SECOND)

static const char *const definitions[] = {
    "{'name': 'plain', 'inputs': {'x': {'dtype': 'float32', 'shape': [], 'default': 1}}, "
    "'steps': [{'op': 'Neg', 'in': ['x'], 'out': ['y']}], 'outputs': ['y']}",

    "{'name': 'fft', 'inputs': {'x': {'dtype': 'float32', 'shape': [1, 8, 1], 'default': 1}}, "
    "'steps': [{'op': 'DFT', 'in': ['x'], 'out': ['y']}], 'outputs': ['y']}",

    "{'name': 'large', 'inputs': {'x': {'dtype': 'float32', 'shape': [], 'default': 1}}, "
    "'constants': {'size': {'dtype': 'int64', 'shape': [1], 'values': [2097152]}}, "
    "'steps': [{'op': 'Expand', 'in': ['x', 'size'], 'out': ['y']}], 'outputs': ['y']}",
};

/* ---- Messages ---- */

static void hear_work(stage_worker *worker, kq_bytes head)
{
    kq_unpacker unpacker = {0};
    kq_work message;
    kq_error err;
    assert_ok(kq_work_decode(&message, kq_unpack(&unpacker, head, &err), &err), err);
    worker->grant = message.grant;
    if (message.type == KQ_WORK_BATCH && message.batch.lease) {
        stage_batch batch = {message.batch.lease, kq_id_at(message.batch.orders, 0),
                             message.batch.orders.size / sizeof(kq_order),
                             message.batch.output_bytes};
        g_queue_push_tail(&worker->batches, g_memdup2(&batch, sizeof batch));
    }
    kq_unpacker_free(&unpacker);
}

static void settle(stage *self)
{
    kq_error err;
    kq_letter *letter;
    kq_core_set_time(self->core, self->clock_us, self->wall_us);
    kq_core_step(self->core);
    assert_ok(kq_journal_sync(self->journal, &err), err);
    while ((letter = kq_core_pop(self->core))) {
        uint64_t address = kq_id_at(letter->address, 0);
        if (address == CLIENT)
            kq_buffer_append(&self->reply, letter->head.data, letter->head.size);
        else
            hear_work(&self->workers[address - 1], kq_buffer_bytes(&letter->head));
        kq_letter_free(letter);
    }
}

static void deliver(stage *self, uint64_t address, kq_buffer *head, kq_bytes data)
{
    kq_core_set_time(self->core, self->clock_us, self->wall_us);
    kq_core_receive(self->core, (kq_bytes){&address, sizeof address}, kq_buffer_bytes(head), data);
    kq_buffer_free(head);
    settle(self);
}

static void send_work(stage *self, const stage_worker *worker, kq_work message, kq_bytes data)
{
    kq_buffer head = {0};
    message.worker = worker->id;
    message.grant = worker->grant;
    kq_work_encode(&message, &head);
    deliver(self, worker->id, &head, data);
}

static void pack_json(kq_buffer *out, json_t *json)
{
    const char *key;
    size_t index;
    json_t *item;
    if (json_is_object(json)) {
        kq_collection map = kq_begin_map(out);
        json_object_foreach (json, key, item)
            pack_json(kq_key(&map, key), item);
    } else if (json_is_array(json)) {
        kq_collection list = kq_begin_array(out);
        json_array_foreach (json, index, item)
            pack_json(kq_item(&list), item);
    } else if (json_is_string(json)) {
        kq_pack_string(out, json_string_value(json));
    } else if (json_is_boolean(json)) {
        kq_pack_bool(out, json_is_true(json));
    } else {
        kq_pack_int(out, json_integer_value(json));
    }
}

static json_t *parse(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    json_t *json = json_loads(quoted, 0, NULL);
    assert_non_null(json);
    return json;
}

/* Takes over the request. */
static const kq_value *ask(stage *self, json_t *request)
{
    kq_buffer head = {0};
    kq_error err;
    pack_json(&head, request);
    json_decref(request);
    self->reply.size = 0;
    deliver(self, CLIENT, &head, (kq_bytes){0});
    return self->reply.size ? kq_unpack(&self->unpacker, kq_buffer_bytes(&self->reply), &err)
                            : NULL;
}

const kq_value *stage_ask(stage *self, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    return ask(self, parse(text));
}

const kq_value *stage_show(stage *self, uint64_t id)
{
    return value_at(stage_ask(self, "{'op': 'job', 'id': %" G_GUINT64_FORMAT "}", id), "job");
}

uint64_t stage_submit(stage *self, const char *pipeline, const char *queue, size_t count,
                      const char *fields)
{
    g_autofree char *text = g_strdup_printf("{%s}", fields);
    json_auto_t *job = parse(text);
    json_t *jobs = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(jobs, job);
    return number_at(ask(self, json_pack("{s:s, s:s, s:s, s:o}", "op", "submit", "pipeline",
                                         pipeline, "queue", queue, "jobs", jobs)),
                     "ids.0");
}

const kq_value *value_at(const kq_value *value, const char *path)
{
    g_auto(GStrv) steps = g_strsplit(path, ".", -1);
    for (char **step = steps; value && *step; step++) {
        size_t index = g_ascii_strtoull(*step, NULL, 10);
        if (value->type == MSGPACK_OBJECT_ARRAY)
            value = index < value->via.array.size ? &value->via.array.ptr[index] : NULL;
        else
            value = kq_value_find(value, *step);
    }
    return value;
}

static const kq_value *require(const kq_value *reply, const char *path)
{
    const kq_value *found = value_at(reply, path);
    const kq_value *message = value_at(reply, "error.message");
    kq_error err;
    kq_error_set(&err, KQ_ERR_NOT_FOUND, "no %s in the reply; %.*s", path,
                 KQ_TEXT(message ? kq_value_bytes(message) : kq_text("")));
    assert_ok(found, err);
    return found;
}

const char *text_at(const kq_value *value, const char *path)
{
    static char text[1024];
    g_snprintf(text, sizeof text, "%.*s", KQ_TEXT(kq_value_bytes(require(value, path))));
    return text;
}

uint64_t number_at(const kq_value *value, const char *path)
{
    kq_number number = 0;
    assert_true(kq_value_number(require(value, path), &number));
    return (uint64_t)number;
}

/* ---- Workers and time ---- */

static void beat(stage *self, const stage_worker *worker)
{
    send_work(self, worker, (kq_work){KQ_WORK_HEARTBEAT, .heartbeat.session = 1}, (kq_bytes){0});
}

stage_worker *stage_add_worker(stage *self, const char *extra, uint64_t memory_bytes)
{
    g_autofree char *description = g_strconcat("numerics=1; cpu=staged", extra, NULL);
    stage_worker *worker = &self->workers[self->worker_count++];
    kq_hello hello = {.session = 1,
                      .number = 1,
                      .description = kq_text(description),
                      .credit = 2,
                      .max_batch = 64,
                      .max_streams = 64,
                      .memory_bytes = memory_bytes};
    *worker = (stage_worker){.id = self->worker_count};
    beat(self, worker);
    send_work(self, worker, (kq_work){KQ_WORK_HELLO, .hello = hello}, (kq_bytes){0});
    return worker;
}

void stage_pass(stage *self, int64_t span_us)
{
    while (span_us > 0) {
        int64_t step_us = MIN(span_us, KQ_DEFAULT_HEARTBEAT_US);
        self->clock_us += step_us;
        self->wall_us += step_us;
        span_us -= step_us;
        for (size_t i = 0; i < self->worker_count; i++)
            beat(self, &self->workers[i]);
        settle(self);
    }
}

stage_batch stage_finish(stage *self, stage_worker *worker, kq_verdict verdict, int64_t job_us)
{
    g_autofree stage_batch *batch = g_queue_pop_head(&worker->batches);
    assert_ok(batch, (kq_error){.message = "the worker has nothing to finish"});
    g_autofree kq_report *reports = g_new(kq_report, batch->count);
    g_autofree void *outputs = g_malloc0(batch->count * batch->output_bytes);
    for (size_t i = 0; i < batch->count; i++)
        reports[i] = (kq_report){.verdict = verdict};
    int64_t spent_us = (int64_t)batch->count * job_us;
    self->clock_us += spent_us;
    self->wall_us += spent_us;
    beat(self, worker);
    kq_result result = {batch->lease,
                        spent_us * 1000,
                        {reports, batch->count * sizeof *reports},
                        kq_text("staged fault")};
    send_work(self, worker, (kq_work){KQ_WORK_RESULT, .result = result},
              (kq_bytes){outputs, batch->count * batch->output_bytes});
    return *batch;
}

/* ---- Lifetime ---- */

static void start(stage *self)
{
    kq_core_options options = {STAGE_MAX_JOBS, UINT64_MAX / 2, KQ_DEFAULT_HEARTBEAT_US,
                               .stall_us = STAGE_STALL_US};
    kq_error err;
    self->journal = kq_journal_new(memory_disk_open(&self->disk));
    self->index = kq_index_open(NULL, &err);
    assert_ok(self->core = kq_core_recover(self->journal, self->index, &options, &err), err);
    kq_core_start(self->core, self->clock_us, self->wall_us);
    settle(self);
}

static void halt(stage *self)
{
    kq_core_free(self->core);
    kq_index_close(self->index);
    kq_journal_close(self->journal);
    while (self->worker_count > 0)
        g_queue_clear_full(&self->workers[--self->worker_count].batches, g_free);
}

void stage_restart(stage *self)
{
    halt(self);
    start(self);
}

int stage_open(void **state)
{
    stage *self = g_new0(stage, 1);
    *state = self;
    self->wall_us = FIRST_WALL_US;
    kq_log_setup("stage", KQ_SILENT);
    memory_disk_init(&self->disk);
    start(self);
    for (size_t i = 0; i < G_N_ELEMENTS(definitions); i++) {
        g_autofree char *text = g_strdelimit(g_strdup(definitions[i]), "'", '"');
        text_at(ask(self, json_pack("{s:s, s:s}", "op", "add_pipeline", "definition", text)),
                "name");
    }
    return 0;
}

int stage_close(void **state)
{
    stage *self = *state;
    halt(self);
    memory_disk_clear(&self->disk);
    kq_buffer_free(&self->reply);
    kq_unpacker_free(&self->unpacker);
    g_free(self);
    return 0;
}
