/* The store as Redis Streams: an entry of jobs:N for each job, and an entry of results:N for each
 * batch that has results for that producer. */
#include <err.h>
#include <glib.h>
#include <hiredis/hiredis.h>

#include "tools/bench/peers/client/store.h"

#define READS_PER_TRIM 32

struct kq_store {
    redisContext *context;
    kq_store_shape shape;
    size_t index;
    size_t unread_replies;
    size_t reads;
    char cursor[48];   /* the id of the last entry read */
    redisReply *taken; /* holds `entries` */
    const redisReply *entries;
    kq_buffer record;
};

kq_store *kq_store_open(const char *address, const kq_store_shape *shape, size_t index)
{
    kq_store *store = g_new(kq_store, 1);
    *store = (kq_store){redisConnectUnix(address), *shape, index, .cursor = "0"};
    if (store->context->err)
        errx(1, "connect to %s: %s", address, store->context->errstr);
    store->context->reader->maxbuf = 0; /* keeps its buffer between large replies */
    return store;
}

#define send_command(store, ...)                                                                   \
    ((store)->unread_replies++, redisAppendCommand((store)->context, __VA_ARGS__))

static void send_words(kq_store *store, size_t count, const char **words, const size_t *sizes)
{
    store->unread_replies++;
    redisAppendCommandArgv(store->context, (int)count, words, sizes);
}

static void send_entry(kq_store *store, const char *kind, size_t index, const kq_buffer *value)
{
    char key[32];
    size_t key_bytes = snprintf(key, sizeof key, "%s:%zu", kind, index);
    send_words(store, 5, (const char *[]){"XADD", key, "*", "v", value->data},
               (size_t[]){4, key_bytes, 1, 1, value->size});
}

static void check_reply(const redisReply *reply)
{
    if (reply->type == REDIS_REPLY_ERROR)
        errx(1, "the server refused: %s", reply->str);
    for (size_t i = 0; i < reply->elements; i++)
        if (reply->element[i]->type == REDIS_REPLY_ERROR)
            check_reply(reply->element[i]);
}

/* Sends all that is buffered in one go, and gives the last reply. */
static redisReply *exchange(kq_store *store)
{
    void *reply = NULL;
    do {
        freeReplyObject(reply);
        if (redisGetReply(store->context, &reply) != REDIS_OK)
            errx(1, "the server is lost: %s", store->context->errstr);
        check_reply(reply);
    } while (--store->unread_replies);
    return reply;
}

void kq_store_submit(kq_store *store, const kq_store_job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        store->record.size = 0;
        kq_buffer_append(&store->record, &jobs[i].header, sizeof jobs[i].header);
        kq_buffer_append(&store->record, jobs[i].input, store->shape.input_bytes);
        send_entry(store, "jobs", jobs[i].partition, &store->record);
    }
    freeReplyObject(exchange(store));
}

static void read_records(kq_store *store, size_t record_bytes, kq_store_receiver *receive,
                         void *data)
{
    freeReplyObject(store->taken);
    store->taken = exchange(store);
    const redisReply *entries = store->entries = store->taken->element[0]->element[1];
    for (size_t i = 0; i < entries->elements; i++) {
        const redisReply *value = entries->element[i]->element[1]->element[1];
        if (value->len % record_bytes)
            errx(1, "expected records of %zu bytes, got %zu", record_bytes, value->len);
        for (size_t offset = 0; offset < value->len; offset += record_bytes)
            receive(data, value->str + offset);
    }
    g_strlcpy(store->cursor, entries->element[entries->elements - 1]->element[0]->str,
              sizeof store->cursor);
}

/* Trimming is a write, and so is done seldom. */
void kq_store_collect(kq_store *store, kq_store_receiver *receive, void *data)
{
    if (++store->reads % READS_PER_TRIM == 0)
        send_command(store, "XTRIM results:%u MINID ~ %s", (unsigned)store->index, store->cursor);
    send_command(store, "XREAD BLOCK 0 STREAMS results:%u %s", (unsigned)store->index,
                 store->cursor);
    read_records(store, kq_store_result_bytes(&store->shape), receive, data);
}

void kq_store_take(kq_store *store, kq_store_receiver *receive, void *data)
{
    unsigned index = store->index;
    unsigned batch = store->shape.batch;
    if (!store->shape.has_groups) {
        send_command(store, "XREAD COUNT %u BLOCK 0 STREAMS jobs:%u %s", batch, index,
                     store->cursor);
    } else {
        if (store->reads++ == 0)
            send_command(store, "XGROUP CREATE jobs:%u workers 0 MKSTREAM", index);
        send_command(store, "XREADGROUP GROUP workers w COUNT %u BLOCK 0 STREAMS jobs:%u >", batch,
                     index);
    }
    read_records(store, kq_store_job_bytes(&store->shape), receive, data);
}

static void acknowledge(kq_store *store)
{
    size_t count = 0;
    g_autofree char *key = g_strdup_printf("jobs:%zu", store->index);
    g_autofree const char **words = g_new(const char *, store->entries->elements + 3);
    words[count++] = "XACK";
    words[count++] = key;
    words[count++] = "workers";
    for (size_t i = 0; i < store->entries->elements; i++)
        words[count++] = store->entries->element[i]->element[0]->str;
    send_words(store, count, words, NULL);
}

/* It travels with the next read. */
void kq_store_finish(kq_store *store, const kq_buffer *results)
{
    send_command(store, "MULTI");
    for (size_t producer = 0; producer < store->shape.producers; producer++)
        if (results[producer].size)
            send_entry(store, "results", producer, &results[producer]);
    if (store->shape.has_groups)
        acknowledge(store);
    send_command(store, "XTRIM jobs:%u MINID %s", (unsigned)store->index, store->cursor);
    send_command(store, "EXEC");
}
