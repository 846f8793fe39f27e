/* What the broker reads: messages from anyone, and its journal. */
#include <jansson.h>

#include "broker/core.h"
#include "common/pack.h"
#include "common/work.h"
#include "journal/frame.h"
#include "tests/fuzz/targets.h"
#include "tests/support/memory_disk.h"

typedef struct {
    kq_journal *journal;
    kq_index *index;
    kq_core *core;
    int64_t now_us;
} broker;

static bool start(broker *self, memory_disk *disk)
{
    kq_core_options options = {.max_jobs = 1000, .max_bytes = 1 << 20, .heartbeat_us = 100000};
    kq_error err;
    *self = (broker){kq_journal_new(memory_disk_open(disk)), kq_index_open(NULL, &err)};
    self->core = kq_core_recover(self->journal, self->index, &options, &err);
    if (self->core)
        kq_core_start(self->core, 0, 0);
    return self->core != NULL;
}

static void stop(broker *self)
{
    kq_core_free(self->core);
    kq_index_close(self->index);
    kq_journal_close(self->journal);
}

/* Says whether nothing was refused. All that the broker sends must be msgpack. */
static bool deliver(broker *self, kq_bytes head, kq_bytes data)
{
    kq_unpacker unpacker = {0};
    kq_error err;
    bool ok = true;
    self->now_us += 30000;
    kq_core_set_time(self->core, self->now_us, self->now_us);
    kq_core_receive(self->core, kq_text("peer"), head, data);
    kq_core_step(self->core);
    kq_journal_sync(self->journal, &err);
    for (kq_letter *letter; (letter = kq_core_pop(self->core)); kq_letter_free(letter)) {
        const kq_value *reply = kq_unpack(&unpacker, kq_buffer_bytes(&letter->head), &err);
        g_assert(reply);
        ok &= !kq_value_find(reply, "error");
    }
    kq_unpacker_free(&unpacker);
    return ok;
}

/* ---- A conversation that touches most of the broker ---- */

static void pack_json(json_t *value, kq_buffer *out)
{
    const char *text = json_string_value(value);
    if (json_is_object(value)) {
        kq_pack_map(out, json_object_size(value));
        for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
            kq_pack_string(out, json_object_iter_key(at));
            pack_json(json_object_iter_value(at), out);
        }
    } else if (json_is_array(value)) {
        kq_pack_array(out, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            pack_json(json_array_get(value, i), out);
    } else if (text && *text == '#') {
        kq_pack_bin(out, kq_text(text + 1));
    } else if (text) {
        kq_pack_string(out, *text == '$' ? kq_fuzz_definition : text);
    } else if (json_is_boolean(value)) {
        kq_pack_bool(out, json_is_true(value));
    } else {
        kq_pack_int(out, json_integer_value(value));
    }
}

/* Each message is two pieces: its head and its data. */
static void add_message(kq_buffer *input, kq_buffer *head, size_t data_bytes)
{
    kq_buffer data = {0};
    memset(kq_buffer_extend(&data, data_bytes), 0, data_bytes);
    kq_fuzz_add_piece(input, head);
    kq_fuzz_add_piece(input, &data);
}

/* The dots that end the text stand for the bytes of a second frame. */
static void add_request(kq_buffer *input, const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    json_auto_t *request = json_loads(quoted, JSON_DISABLE_EOF_CHECK, NULL);
    kq_buffer head = {0};
    pack_json(request, &head);
    add_message(input, &head, strlen(strrchr(text, '}') + 1));
}

static void add_work(kq_buffer *input, kq_work message, size_t data_bytes)
{
    kq_buffer head = {0};
    message.worker = 7;
    message.grant = ((uint64_t)1 << 32) + 1;
    kq_work_encode(&message, &head);
    add_message(input, &head, data_bytes);
}

#define X "'x':{'dtype':'float32','shape':[1],'data':'#abcd'}"
#define STREAM "'pipeline':'p','stream':'s'"

static void add_opening(kq_buffer *input)
{
    kq_hello hello = {1, 1, kq_text("numerics=1; cpu=fuzz"), 4, 8, 2, 99};
    add_request(input, "{'op':'add_pipeline','definition':'$'}");
    add_work(input, (kq_work){KQ_WORK_HEARTBEAT, .heartbeat.session = 1}, 0);
    add_work(input, (kq_work){KQ_WORK_HELLO, .hello = hello}, 0);
    add_request(input, "{'op':'submit','pipeline':'p','producer':1,'seq':1,'ref':'r','jobs':["
                       "{'inputs':{" X ",'g':3},'stream':'s','key':'k','group':'g'}]}");
    add_work(input,
             (kq_work){KQ_WORK_RESULT, .result = {2, 9, {&(kq_report){0}, sizeof(kq_report)}}}, 4);
}

static void add_conversations(GPtrArray *seeds)
{
    static const char *const requests[][3] = {
        {"{'op':'run','pipeline':'p','queue':'q','wait_ms':1,'jobs':[{'stream':'s','after':[1],"
         "'inputs':{'x':{'job':1,'output':'y'}},'priority':-1,'delay_ms':5,'deadline_ms':99}]}",
         "{'op':'cancel','ids':[2]}", "{'op':'retry','ids':[2]}"},
        {"{'op':'results','ids':[1,5],'wait_ms':0}", "{'op':'status'}",
         "{'op':'drain','worker':7}"},
        {"{'op':'get_state'," STREAM "}", "{'op':'set_state'," STREAM ",'state':{'s':1}}",
         "{'op':'streams','limit':1}"},
        {"{'op':'reset_stream'," STREAM "}", "{'op':'adopt_stream'," STREAM "}",
         "{'op':'close_stream'," STREAM "}"},
        {"{'op':'run','pipeline':'p','terse':true,'wait_ms':0,'like':[{'name':'x','dtype':'float32'"
         ","
         "'shape':[1]}],'jobs':[{'stream':'t','key':'j'},{'stream':'t'}]}........",
         "{'op':'results','ids':[1,1,2],'terse':true,'frames':true}", "{'op':'jobs'}"},
        {"{'op':'jobs','brief':true,'group':'g'}", "{'op':'job','id':1}", "{'op':'events'}"},
        {"{'op':'pipelines'}", "{'op':'use_pipeline','pipeline':'p'}",
         "{'op':'set_queue','queue':'q','paused':true}"},
        {"{'op':'part','offset':0,'total':9,'data':'#abc'}", "{'op':'pipeline','pipeline':'p'}",
         "{'op':'stream'," STREAM "}"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(requests); i++) {
        kq_buffer input = {0};
        add_opening(&input);
        for (size_t j = 0; j < G_N_ELEMENTS(requests[i]); j++)
            add_request(&input, requests[i][j]);
        kq_fuzz_add_seed(seeds, &input);
    }
}

static bool converse(memory_disk *disk, kq_bytes input)
{
    broker self;
    kq_bytes head;
    kq_bytes data;
    bool ok = start(&self, disk);
    while (kq_fuzz_next_piece(&input, &head) && kq_fuzz_next_piece(&input, &data))
        ok &= deliver(&self, head, data.size ? data : (kq_bytes){0});
    stop(&self);
    return ok;
}

/* Whatever it was told, what it journaled must recover. */
static bool run_wire(kq_bytes input)
{
    memory_disk disk;
    broker again;
    memory_disk_init(&disk);
    bool ok = converse(&disk, input);
    if (!start(&again, &disk))
        g_error("the journal does not recover");
    stop(&again);
    memory_disk_clear(&disk);
    return ok;
}

const kq_fuzz_target kq_fuzz_wire = {"wire", add_conversations, run_wire};

/* ---- The journal: each piece is an event, which is given a sound frame ---- */

static bool collect_event(const kq_event *event, void *input, kq_error *err G_GNUC_UNUSED)
{
    kq_event copy = *event;
    kq_buffer piece = {0};
    if (copy.type == KQ_EVENT_PIPELINE)
        copy.pipeline.definition.address = kq_address_of(KQ_FIRST_BLOCK, 0);
    kq_event_encode(&copy, &piece);
    kq_fuzz_add_piece(input, &piece);
    return true;
}

static void add_histories(GPtrArray *seeds)
{
    g_autoptr(GPtrArray) conversations =
        g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    add_conversations(conversations);
    for (guint i = 0; i < conversations->len; i++) {
        memory_disk disk;
        kq_buffer input = {0};
        kq_error err;
        memory_disk_init(&disk);
        converse(&disk, (kq_bytes){g_bytes_get_data(conversations->pdata[i], NULL),
                                   g_bytes_get_size(conversations->pdata[i])});
        kq_journal *journal = kq_journal_new(memory_disk_open(&disk));
        kq_journal_scan(journal, 0, collect_event, &input, &err);
        kq_journal_close(journal);
        memory_disk_clear(&disk);
        kq_fuzz_add_seed(seeds, &input);
    }
}

static void add_frame(kq_buffer *block, kq_bytes body)
{
    kq_frame_header header =
        kq_frame_header_of(body, kq_address_of(KQ_FIRST_BLOCK + 1, block->size));
    kq_buffer_append(block, &header, sizeof header);
    kq_buffer_append(block, body.data, body.size);
}

static bool recover_from(kq_bytes events)
{
    kq_block definition = {KQ_FIRST_BLOCK, KQ_PAYLOAD_BLOCK, strlen(kq_fuzz_definition),
                           (uint8_t *)kq_fuzz_definition};
    kq_block block = {KQ_FIRST_BLOCK + 1, KQ_EVENT_BLOCK, events.size, (uint8_t *)events.data};
    memory_disk disk;
    broker self;
    kq_error err;
    memory_disk_init(&disk);
    disk.storage.write(&disk.storage, (kq_block *[]){&definition, &block}, 2, &err);
    bool ok = start(&self, &disk);
    if (ok)
        deliver(&self, kq_text("\x81\xa2op\xa7streams"), (kq_bytes){0});
    stop(&self);
    memory_disk_clear(&disk);
    return ok;
}

static bool run_journal(kq_bytes input)
{
    kq_buffer block = {0};
    if (input.size == 0 || input.size > KQ_BLOCK_BYTES / 8)
        return false;
    recover_from(input);
    for (kq_bytes body; kq_fuzz_next_piece(&input, &body);)
        add_frame(&block, body);
    add_frame(&block, (kq_bytes){0});
    bool ok = recover_from(kq_buffer_bytes(&block));
    kq_buffer_free(&block);
    return ok;
}

const kq_fuzz_target kq_fuzz_journal = {"journal", add_histories, run_journal};
