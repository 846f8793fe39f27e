#include "broker/core/rope.h"

#include "common/cache.h"

enum {
    LONG_RUN_BYTES = 64 << 10,
    PREFETCH_BYTES = 1024, /* the CPU fetches the rest of a longer run by itself */
    MOST_OWNER_RATIO = 4,
    MAX_PIECES = 32 /* past this all is copied, as each piece is a frame */
};

static void add_piece(kq_rope *rope, GBytes *piece)
{
    if (!rope->pieces)
        rope->pieces = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_ptr_array_add(rope->pieces, piece);
}

static void make_copy(kq_rope *rope, kq_due_copy *copy)
{
    if (copy->source.size)
        memcpy(rope->copies.data + copy->offset, copy->source.data, copy->source.size);
    copy->source.size = 0;
}

static void cut_copies(kq_rope *rope)
{
    for (size_t i = 0; i < KQ_ROPE_DUE_COPIES; i++)
        make_copy(rope, &rope->due[i]);
    if (rope->copies.size)
        add_piece(rope, g_bytes_new_take(rope->copies.data, rope->copies.size));
    else
        g_free(rope->copies.data);
    rope->copies = (kq_buffer){0};
}

static void *extend_copies(kq_rope *rope, size_t size)
{
    if (!rope->copies.data && rope->expected_size > rope->size)
        kq_buffer_reserve(&rope->copies, size + rope->expected_size - rope->size);
    return kq_buffer_extend(&rope->copies, size);
}

static void copy_later(kq_rope *rope, kq_bytes source)
{
    kq_due_copy *oldest = &rope->due[rope->due_count++ % KQ_ROPE_DUE_COPIES];
    make_copy(rope, oldest);
    *oldest = (kq_due_copy){rope->copies.size, source};
    extend_copies(rope, source.size);
    kq_prefetch(source.data, MIN(source.size, (size_t)PREFETCH_BYTES));
}

static bool is_worth_sharing(const kq_rope *rope)
{
    size_t size = rope->run.size;
    return size >= LONG_RUN_BYTES && (!rope->pieces || rope->pieces->len < MAX_PIECES) &&
           (!rope->may_linger || g_bytes_get_size(rope->run_owner) <= MOST_OWNER_RATIO * size);
}

static void end_run(kq_rope *rope)
{
    kq_bytes run = rope->run;
    if (is_worth_sharing(rope)) {
        size_t offset =
            (const char *)run.data - (const char *)g_bytes_get_data(rope->run_owner, NULL);
        cut_copies(rope);
        add_piece(rope, g_bytes_new_from_bytes(rope->run_owner, offset, run.size));
    } else if (run.size) {
        copy_later(rope, run);
    }
    rope->run = (kq_bytes){0};
    rope->run_owner = NULL;
}

void *kq_rope_extend(kq_rope *rope, size_t size)
{
    end_run(rope);
    rope->size += size;
    return extend_copies(rope, size);
}

void kq_rope_retract(kq_rope *rope, size_t size)
{
    rope->size -= size;
    rope->copies.size -= size;
}

void kq_rope_share(kq_rope *rope, GBytes *owner, kq_bytes bytes)
{
    if (owner != rope->run_owner || bytes.data != (const char *)rope->run.data + rope->run.size) {
        end_run(rope);
        rope->run.data = bytes.data;
        rope->run_owner = owner;
    }
    rope->run.size += bytes.size;
    rope->size += bytes.size;
}

GPtrArray *kq_rope_finish(kq_rope *rope)
{
    end_run(rope);
    cut_copies(rope);
    GPtrArray *pieces = rope->pieces;
    *rope = (kq_rope){0};
    return pieces;
}
