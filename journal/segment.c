#include "journal/segment.h"

#include <fcntl.h>
#include <inttypes.h>

#include "common/digest.h"
#include "common/limits.h"
#include "journal/deferral.h"
#include "journal/direct.h"

enum {
    KEY_BYTES = 9,
    MAX_PAGE_BYTES = 32768, /* that LMDB uses on any system */
    TREE_PAGES = 32,
    COMMITS_PER_READER_CHECK = 256
};

#define MAP_BYTES ((size_t)1 << 38) /* address space only */
#define GROWTH_BYTES (8 * KQ_MIB)
#define SMALL_COMMIT_BYTES (KQ_MIB / 16)
#define LARGE_COMMIT_BYTES (KQ_MIB / 2)
#define PAVING_BYTES (KQ_MIB / 2)
#define FOLIO_BYTES (2 * KQ_MIB) /* the page cache frees only whole ones, of up to this size */

/* The address is big-endian, so that LMDB keeps the runs in order. */
static MDB_val make_key(uint8_t *key, kq_address address, uint8_t kind)
{
    uint64_t big_endian = GUINT64_TO_BE(address);
    memcpy(key, &big_endian, sizeof big_endian);
    key[KEY_BYTES - 1] = kind;
    return (MDB_val){KEY_BYTES, key};
}

uint64_t kq_run_digest(const kq_extent *run)
{
    uint64_t fields[] = {run->address, run->size, run->kind};
    return kq_digest((kq_bytes){fields, sizeof fields});
}

char *kq_segment_path(const char *folder, const kq_segment_name *name)
{
    if (name->generation == 0)
        return g_strdup_printf("%s/%014" PRIu64 ".mdb", folder, name->first_block);
    return g_strdup_printf("%s/%014" PRIu64 "-%" PRIu64 ".mdb", folder, name->first_block,
                           name->generation);
}

/* ---- Reading ---- */

typedef struct {
    MDB_cursor *cursor;
    kq_address address;
    kq_run run; /* where the cursor stands */
    kq_block_kind kind;
    void *out;
    size_t size;
    uint64_t digest;
} query;

static int move(query *asked, MDB_cursor_op step)
{
    uint8_t bytes[KEY_BYTES];
    MDB_val key = make_key(bytes, asked->address, 0);
    MDB_val value;
    asked->run = (kq_run){0};
    int code = mdb_cursor_get(asked->cursor, &key, &value, step);
    if (code != MDB_SUCCESS)
        return code == MDB_NOTFOUND ? MDB_SUCCESS : code;
    if (key.mv_size != KEY_BYTES)
        return MDB_CORRUPTED;
    kq_extent run = {GUINT64_FROM_BE(kq_id_at((kq_bytes){key.mv_data, KEY_BYTES}, 0)),
                     value.mv_size, ((const uint8_t *)key.mv_data)[KEY_BYTES - 1]};
    if ((run.kind != KQ_EVENT_BLOCK && run.kind != KQ_PAYLOAD_BLOCK) || run.size == 0 ||
        kq_address_offset(run.address) + run.size > KQ_BLOCK_BYTES)
        return MDB_CORRUPTED;
    asked->run = (kq_run){run, value.mv_data};
    return MDB_SUCCESS;
}

static int seek_run(void *data)
{
    query *asked = data;
    int code = move(asked, MDB_SET_RANGE);
    return asked->run.data && asked->run.extent.address < asked->address ? MDB_CORRUPTED : code;
}

static int find_last_run(void *data)
{
    return move(data, MDB_LAST);
}

static bool holds(const kq_extent *run, const query *asked)
{
    return run->kind == asked->kind && asked->address - run->address < run->size;
}

static int copy_from_run(void *data)
{
    query *asked = data;
    uint64_t offset = asked->address - asked->run.extent.address;
    asked->size = MIN(asked->size, asked->run.extent.size - offset);
    memcpy(asked->out, (const uint8_t *)asked->run.data + offset, asked->size);
    return MDB_SUCCESS;
}

/* Stops at the last run that starts at the address or before, and copies from it. */
static int copy_run(void *data)
{
    query *asked = data;
    const kq_extent *run = &asked->run.extent;
    int code = move(asked, MDB_SET_RANGE);
    if (code == MDB_SUCCESS && run->address != asked->address)
        code = move(asked, asked->run.data ? MDB_PREV : MDB_LAST);
    if (holds(run, asked))
        return copy_from_run(asked);
    asked->size = 0;
    return code;
}

static int digest_runs(void *data)
{
    query *asked = data;
    int code = move(asked, MDB_FIRST);
    while (code == MDB_SUCCESS && asked->run.data) {
        kq_address address = asked->run.extent.address;
        asked->digest += kq_run_digest(&asked->run.extent);
        code = move(asked, MDB_NEXT);
        if (asked->run.data && asked->run.extent.address <= address)
            code = MDB_CORRUPTED;
    }
    return code;
}

static bool ask(kq_segment *segment, kq_lmdb_action *action, query *asked, kq_error *err)
{
    MDB_txn *reader = segment->file.reader;
    int code = mdb_txn_renew(reader);
    if (code == MDB_SUCCESS)
        code = segment->cursor ? mdb_cursor_renew(reader, segment->cursor)
                               : mdb_cursor_open(reader, segment->file.dbi, &segment->cursor);
    asked->cursor = segment->cursor;
    if (code == MDB_SUCCESS)
        code = kq_lmdb_guard(action, asked);
    mdb_txn_reset(reader);
    return kq_lmdb_check(code, segment->path, err);
}

/* A run of a page or more has pages of its own, and since no run is ever replaced or removed, it
 * stays where it is in the map. So reading on in it takes no transaction and no search. */
static bool ask_to_copy(kq_segment *segment, query *asked, kq_error *err)
{
    kq_run *recent = segment->recent_runs;
    for (size_t i = 0; i < KQ_RECENT_RUNS; i++) {
        if (!holds(&recent[i].extent, asked))
            continue;
        asked->run = recent[i];
        return kq_lmdb_check(kq_lmdb_guard(copy_from_run, asked), segment->path, err);
    }
    if (!ask(segment, copy_run, asked, err))
        return false;
    if (asked->size > 0 && asked->run.extent.size >= MAX_PAGE_BYTES)
        recent[segment->found_count++ % KQ_RECENT_RUNS] = asked->run;
    return true;
}

bool kq_segment_read(kq_segment *segment, kq_address address, kq_block_kind kind, void *out,
                     size_t *size, kq_error *err)
{
    query asked = {.address = address, .kind = kind, .out = out, .size = *size};
    if (!ask_to_copy(segment, &asked, err))
        return false;
    *size = asked.size;
    if (segment->name.generation > 0)
        return asked.size > 0 || kq_fail(err, KQ_ERR_NOT_FOUND, "it was pruned or erased");
    return asked.run.extent.address == kq_address_of(kq_address_block(address), 0) ||
           kq_fail(err, KQ_ERR_CORRUPT, "%s: block %" PRIu64 " is missing", segment->path,
                   kq_address_block(address));
}

static bool find_run(kq_segment *segment, kq_lmdb_action *action, kq_address from, kq_extent *run,
                     kq_error *err)
{
    query asked = {.address = from};
    bool ok = ask(segment, action, &asked, err);
    *run = asked.run.extent;
    return ok;
}

bool kq_segment_seek(kq_segment *segment, kq_address from, kq_extent *run, kq_error *err)
{
    return find_run(segment, seek_run, from, run, err);
}

bool kq_segment_last(kq_segment *segment, kq_extent *run, kq_error *err)
{
    return find_run(segment, find_last_run, 0, run, err);
}

/* ---- Opening ---- */

static bool check_runs(kq_segment *segment, kq_error *err)
{
    query asked = {0};
    return segment->name.runs == 0 ||
           (ask(segment, digest_runs, &asked, err) &&
            (asked.digest == segment->name.runs ||
             kq_fail(err, KQ_ERR_CORRUPT, "%s: parts of it are missing", segment->path)));
}

kq_segment *kq_segment_open(const char *path, const kq_segment_name *name, kq_open_mode mode,
                            kq_error *err)
{
    kq_segment *segment = g_new(kq_segment, 1);
    *segment = (kq_segment){.name = *name, .path = g_strdup(path)};
    if (mode == KQ_OPEN_CREATE)
        kq_lmdb_remove(path);
    if (kq_lmdb_open(&segment->file, path, mode, MAP_BYTES, err) && check_runs(segment, err) &&
        (mode != KQ_OPEN_CREATE || kq_lmdb_check(mdb_env_sync(segment->file.env, true), path, err)))
        return segment;
    kq_segment_close(segment);
    return NULL;
}

void kq_segment_close(kq_segment *segment)
{
    if (!segment)
        return;
    g_clear_pointer(&segment->cursor, mdb_cursor_close);
    kq_lmdb_close(&segment->file);
    g_free(segment->path);
    g_free(segment);
}

/* ---- Writing ---- */

/* The most that the runs can add to the file, beside the pages of the tree. */
static size_t footprint(const kq_run *runs, size_t count)
{
    size_t size_bytes = 0;
    for (size_t i = 0; i < count; i++)
        size_bytes += MIN(runs[i].extent.size + 2 * KQ_PAGE_BYTES, 3 * runs[i].extent.size + 64);
    return size_bytes;
}

/* Growing the file ahead spares most commits a change of its size, and meets a full disk at a
 * point where nothing is lost. */
static bool reserve(kq_segment *segment, size_t used_bytes, size_t added_bytes, kq_error *err)
{
    size_t needed_bytes = added_bytes + TREE_PAGES * KQ_PAGE_BYTES;
    if (used_bytes + needed_bytes <= segment->reserved_bytes)
        return true;
    size_t ample_bytes = needed_bytes + MIN(used_bytes / 8, GROWTH_BYTES);
    errno = posix_fallocate(segment->file.fd, (off_t)used_bytes, (off_t)ample_bytes);
    if (errno != 0)
        return kq_fail_errno(err, "%s", segment->path);
    segment->reserved_bytes = used_bytes + ample_bytes;
    return true;
}

/* The first write to reserved space changes the file's metadata, which doubles the time of a small
 * sync. Zeros that are written ahead pay that once for hundreds of commits. They go past the page
 * cache, which would take longer than the disk; a disk that refuses that goes unpaved. */
static bool pave(kq_segment *segment, size_t used_bytes, kq_error *err)
{
    static char zeros[PAVING_BYTES];
    size_t room_bytes = (segment->reserved_bytes - used_bytes) / KQ_PAGE_BYTES * KQ_PAGE_BYTES;
    struct iovec paving = {zeros, MIN(room_bytes, sizeof zeros)};
    segment->paved_bytes = used_bytes + paving.iov_len;
    return kq_write_direct(segment->file.fd, &paving, paving.iov_len, (off_t)used_bytes) ||
           errno == EINVAL || kq_fail_errno(err, "%s", segment->path);
}

typedef struct {
    kq_segment *segment;
    const kq_run *runs;
    size_t count;
    size_t deferred_bytes; /* the least that a run must have for its copy to be deferred */
    MDB_txn *txn;
} batch;

static int put_run(batch *writing, const kq_run *run)
{
    uint8_t bytes[KEY_BYTES];
    MDB_val key = make_key(bytes, run->extent.address, run->extent.kind);
    MDB_val value = {run->extent.size, (void *)run->data};
    bool defers = run->extent.size >= writing->deferred_bytes;
    int code = mdb_put(writing->txn, writing->segment->file.dbi, &key, &value,
                       MDB_APPEND | (defers ? MDB_RESERVE : 0));
    if (defers && code == MDB_SUCCESS)
        kq_defer_copy(value.mv_data, (kq_bytes){run->data, run->extent.size});
    return code;
}

static int fill_transaction(void *data)
{
    batch *writing = data;
    int code = mdb_txn_begin(writing->segment->file.env, NULL, 0, &writing->txn);
    for (size_t i = 0; i < writing->count && code == MDB_SUCCESS; i++)
        code = put_run(writing, &writing->runs[i]);
    if (code != MDB_SUCCESS)
        mdb_txn_abort(writing->txn);
    return code;
}

static int commit_transaction(void *txn)
{
    return mdb_txn_commit(txn);
}

/* Only the newest pages stay in the page cache. Fresh memory for each commit costs more than the
 * write itself, and would push out everything else that the host has cached. */
static void release_cache(kq_segment *segment)
{
    size_t used_bytes = kq_lmdb_used_bytes(&segment->file);
    if (used_bytes < segment->released_bytes + 2 * FOLIO_BYTES)
        return;
    size_t end = (used_bytes / FOLIO_BYTES - 1) * FOLIO_BYTES;
    posix_fadvise(segment->file.fd, (off_t)segment->released_bytes,
                  (off_t)(end - segment->released_bytes), POSIX_FADV_DONTNEED);
    segment->released_bytes = end;
}

/* A leaf must have room for two values, so one of half a page or more gets pages of its own. */
static int commit_runs(kq_segment *segment, const kq_run *runs, size_t count, bool defers)
{
    MDB_stat stat;
    mdb_env_stat(segment->file.env, &stat);
    batch writing = {segment, runs, count, defers ? stat.ms_psize / 2 : SIZE_MAX};
    int code = kq_lmdb_guard(fill_transaction, &writing);
    if (code == MDB_SUCCESS) {
        release_cache(segment);
        code = kq_lmdb_guard(commit_transaction, writing.txn);
    }
    kq_drop_deferred_copies();
    return code;
}

bool kq_segment_append(kq_segment *segment, const kq_run *runs, size_t count, kq_error *err)
{
    size_t used_bytes = kq_lmdb_used_bytes(&segment->file);
    size_t added_bytes = footprint(runs, count);
    bool paves =
        added_bytes <= SMALL_COMMIT_BYTES && used_bytes + added_bytes > segment->paved_bytes;
    if (!reserve(segment, used_bytes, added_bytes, err) ||
        (paves && !pave(segment, used_bytes, err)))
        return false;
    int code = commit_runs(segment, runs, count, added_bytes >= LARGE_COMMIT_BYTES);
    if (code == ENOSPC) /* as from a sync, after which nothing may be tried again */
        return kq_fail(err, KQ_ERR_IO, "%s: %s", segment->path, g_strerror(code));
    if (!kq_lmdb_check(code, segment->path, err))
        return false;
    /* A reader that was killed in mid-read would keep freed pages from being used again. */
    if (++segment->commit_count % COMMITS_PER_READER_CHECK == 0)
        mdb_reader_check(segment->file.env, NULL);
    return true;
}
