#include "broker/store.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "broker/background.h"
#include "broker/folder.h"
#include "broker/upkeep.h"
#include "common/clock.h"
#include "common/limits.h"
#include "common/log.h"
#include "journal/segments.h"

#define MIN_HOLD_US KQ_MS
#define MAX_HOLD_US (10 * KQ_MS)
#define LONE_COMMITS 8 /* in a row show that jobs come one at a time */
#define QUICK_COMMIT_US KQ_MS
#define QUICK_COMMIT_BYTES (KQ_MIB / 4)
#define QUEUED_COMMIT_BYTES (2 * KQ_MIB)
#define WRITE_BYTES (48 * KQ_MIB) /* queued commits are written as one, up to this */
#define BEHIND_BYTES (128 * KQ_MIB)
#define CHECKPOINT_US (2 * KQ_SECOND)

#define CHECKPOINT_BYTES (48 * KQ_MIB)
#define BEHIND_INDEX_BYTES (96 * KQ_MIB)
#define WEIGH_US (10 * KQ_MS)

struct kq_store {
    char *dir;
    int lock_fd;
    int wake_fd;
    kq_journal *journal;
    kq_index *index;
    kq_core *core;
    kq_upkeep *upkeep;
    kq_reserve *reserve;
    int64_t weigh_us; /* when to look at the free space again */

    kq_background *committer;
    _Atomic int64_t
        write_us; /* that commits have lately taken; one that was taken along took none */
    uint64_t sealed_end;
    uint64_t lone_commits; /* in a row that found the core idle */
    int64_t commit_us;     /* when the open blocks are due; KQ_NEVER if there are none */

    kq_background *indexer;
    uint64_t frozen_end;     /* the frozen index is written once this is durable; else 0 */
    uint64_t checkpoint_end; /* of the last one to be frozen */
    int64_t checkpoint_us;
    bool index_is_damaged; /* as a write found it */
    bool flushing;
};

static bool write_commit(void *sealed, void *data, kq_error *err)
{
    kq_store *store = data;
    int64_t start_us = kq_clock_us();
    while (!kq_commit_write(sealed, WRITE_BYTES, err))
        if (!kq_reserve_relieve(store->reserve, err))
            return false;
    store->write_us = MAX(kq_clock_us() - start_us, store->write_us - store->write_us / 8);
    return true;
}

static bool write_index(void *index, void *data, kq_error *err)
{
    const kq_store *store = data;
    while (!kq_index_write(index, err))
        if (!kq_reserve_relieve(store->reserve, err))
            return false;
    return true;
}

static void free_commit(void *sealed)
{
    kq_commit_free(sealed);
}

/* Sets `index_damaged` if the index is why it failed. */
static bool recover(kq_store *store, const kq_core_options *options, bool *index_damaged,
                    kq_error *err)
{
    store->index = kq_index_open(store->dir, err);
    if (store->index)
        store->core = kq_core_recover(store->journal, store->index, options, err);
    *index_damaged = !store->core && err->code == KQ_ERR_CORRUPT &&
                     (!store->index || !kq_index_check(store->index, err));
    return store->core != NULL;
}

static bool open_files(kq_store *store, uint64_t segment_bytes, const kq_core_options *options,
                       kq_error *err)
{
    bool index_damaged;
    store->reserve = kq_reserve_open(store->dir, err);
    kq_storage *storage =
        store->reserve ? kq_segments_open_writable(store->dir, segment_bytes, err) : NULL;
    if (!storage)
        return false;
    store->journal = kq_journal_new(storage);
    if (recover(store, options, &index_damaged, err) || !index_damaged)
        return store->core != NULL;
    kq_log(KQ_WARN, "the index is rebuilt from the journal: %s", err->message);
    g_clear_pointer(&store->index, kq_index_close);
    kq_index_delete(store->dir);
    return recover(store, options, &index_damaged, err);
}

static bool begin_epoch(kq_store *store, kq_error *err)
{
    kq_core_start(store->core, kq_clock_us(), kq_wall_us());
    return kq_index_check(store->index, err) && kq_journal_sync(store->journal, err);
}

kq_store *kq_store_open(const char *dir, uint64_t segment_bytes, const kq_core_options *options,
                        kq_error *err)
{
    int lock_fd = kq_folder_claim(dir, err);
    if (lock_fd < 0)
        return NULL;
    kq_store *store = g_new0(kq_store, 1);
    store->dir = g_strdup(dir);
    store->lock_fd = lock_fd;
    store->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!(store->wake_fd >= 0 || kq_fail_errno(err, "eventfd")) ||
        !open_files(store, segment_bytes, options, err) || !begin_epoch(store, err)) {
        if (err->code == KQ_ERR_CORRUPT)
            kq_error_set(
                err, err->code,
                "%s\nThe journal is damaged. `kernq journal verify` lists all that is wrong. "
                "Restore a backup, or copy what is sound with `kernq journal salvage NEW_DIR`.",
                err->message);
        kq_store_close(store);
        return NULL;
    }
    store->sealed_end = kq_journal_end(store->journal);
    store->commit_us = KQ_NEVER;
    store->committer = kq_background_new("kernq-journal", write_commit, store, store->wake_fd);
    store->indexer = kq_background_new("kernq-index", write_index, store, store->wake_fd);
    kq_core_set_room(store->core,
                     kq_reserve_adjust(store->reserve, kq_core_owed_bytes(store->core)));
    store->upkeep = kq_upkeep_new(store->core, store->journal, store->index, store->reserve,
                                  options->retention, store->wake_fd);
    return store;
}

void kq_store_close(kq_store *store)
{
    if (!store)
        return;
    kq_error err;
    kq_upkeep_free(store->upkeep);
    kq_background_free(store->committer, free_commit);
    kq_background_free(store->indexer, NULL);
    kq_core_free(store->core);
    if (store->index_is_damaged || (store->index && !kq_index_check(store->index, &err)))
        kq_index_delete(store->dir); /* so that the next start rebuilds it */
    kq_index_close(store->index);
    kq_journal_close(store->journal);
    kq_reserve_close(store->reserve);
    close(store->wake_fd);
    close(store->lock_fd);
    g_free(store->dir);
    g_free(store);
}

kq_core *kq_store_core(const kq_store *store)
{
    return store->core;
}

int kq_store_fd(const kq_store *store)
{
    return store->wake_fd;
}

void kq_store_acknowledge(kq_store *store)
{
    eventfd_t count;
    eventfd_read(store->wake_fd, &count);
}

bool kq_store_is_behind(const kq_store *store)
{
    return kq_journal_unsettled_bytes(store->journal) >= BEHIND_BYTES ||
           kq_index_change_bytes(store->index) >= BEHIND_INDEX_BYTES;
}

static bool collect(kq_store *store, kq_error *err)
{
    void *item = NULL;
    do {
        if (!kq_background_collect(store->committer, &item, err))
            return kq_fail_in(err, "the journal cannot be written, so the broker stops");
        if (item)
            kq_commit_settle(item);
    } while (item);
    if (!kq_background_collect(store->indexer, &item, err)) {
        store->index_is_damaged = err->code == KQ_ERR_CORRUPT;
        return false;
    }
    if (item) {
        kq_index_thaw(store->index);
        store->checkpoint_us = kq_clock_us() + CHECKPOINT_US;
    }
    return kq_index_check(store->index, err) ||
           kq_fail_in(err, "the index is damaged; start the broker again to rebuild it");
}

/* Handing over a quick commit adds two wake-ups. That pays only if there is more to do meanwhile:
 * a reply that is due, or a job that could be done in time for the next commit. */
static bool is_quicker_here(const kq_store *store, size_t open_bytes)
{
    return open_bytes <= QUICK_COMMIT_BYTES && store->write_us <= QUICK_COMMIT_US &&
           store->lone_commits >= LONE_COMMITS;
}

/* Events that no reply waits for wait for company, as long as a commit has lately taken. */
static int64_t hold_us(const kq_store *store)
{
    int64_t write_us = store->write_us;
    return CLAMP(write_us, MIN_HOLD_US, MAX_HOLD_US);
}

/* Commits in the queue keep the disk busy while this thread is. */
static bool commit_is_due(kq_store *store, int64_t now_us)
{
    size_t open_bytes = kq_journal_open_bytes(store->journal);
    if (open_bytes == 0)
        return false;
    store->commit_us = MIN(store->commit_us, now_us + hold_us(store));
    bool is_wanted = store->flushing || now_us >= store->commit_us ||
                     kq_core_awaits(store->core, store->sealed_end);
    return open_bytes >= QUEUED_COMMIT_BYTES ||
           (is_wanted && kq_background_count(store->committer) == 0);
}

static bool commit(kq_store *store, int64_t *next_us, kq_error *err)
{
    store->lone_commits = kq_core_is_idle(store->core) ? store->lone_commits + 1 : 0;
    bool is_here = is_quicker_here(store, kq_journal_open_bytes(store->journal));
    kq_commit *sealed = kq_journal_seal(store->journal);
    store->sealed_end = kq_journal_end(store->journal);
    store->commit_us = KQ_NEVER;
    if (!is_here) {
        kq_background_push(store->committer, sealed);
        return true;
    }
    kq_background_perform(store->committer, sealed);
    *next_us = 0; /* no thread will wake upkeep for it */
    return collect(store, err);
}

static bool is_indexing(const kq_store *store)
{
    return store->frozen_end || kq_background_count(store->indexer) > 0;
}

static void checkpoint_if_due(kq_store *store, int64_t now_us)
{
    size_t change_bytes = kq_index_change_bytes(store->index);
    kq_upkeep_need need = kq_upkeep_needs(store->upkeep);
    bool is_due =
        store->flushing || change_bytes >= CHECKPOINT_BYTES || now_us >= store->checkpoint_us;
    bool is_wanted = need == KQ_NEEDS_CHECKPOINT
                         ? store->checkpoint_end < store->sealed_end
                         : need == KQ_NEEDS_NOTHING && is_due && change_bytes > 0;
    if (is_wanted && !is_indexing(store) && kq_journal_open_bytes(store->journal) == 0) {
        store->checkpoint_end = store->sealed_end;
        kq_core_checkpoint(store->core);
        store->frozen_end = store->sealed_end;
    }
    if (store->frozen_end && kq_journal_durable_end(store->journal) >= store->frozen_end) {
        kq_background_push(store->indexer, store->index);
        store->frozen_end = 0;
    }
}

static void weigh_if_due(kq_store *store, int64_t now_us)
{
    if (now_us < store->weigh_us)
        return;
    uint64_t unwritten_bytes = kq_journal_unsettled_bytes(store->journal);
    store->weigh_us = now_us + WEIGH_US;
    kq_core_set_room(
        store->core,
        kq_reserve_adjust(store->reserve, kq_core_owed_bytes(store->core) + unwritten_bytes));
}

bool kq_store_advance(kq_store *store, int64_t *next_us, kq_error *err)
{
    int64_t now_us = kq_clock_us();
    *next_us = KQ_NEVER;
    if (!collect(store, err) ||
        (!store->flushing &&
         !kq_upkeep_advance(store->upkeep, is_indexing(store) ? 0 : store->checkpoint_end, next_us,
                            err)))
        return false;
    weigh_if_due(store, now_us);
    if (commit_is_due(store, now_us) && !commit(store, next_us, err))
        return false;
    checkpoint_if_due(store, now_us);
    if (kq_background_count(store->committer) == 0)
        *next_us = MIN(*next_us, store->commit_us);
    return true;
}

bool kq_store_flush(kq_store *store, kq_error *err)
{
    int64_t next_us;
    store->flushing = true;
    while (kq_store_advance(store, &next_us, err)) {
        if (kq_background_count(store->committer) == 0 && !is_indexing(store)) {
            return true;
        }
        poll(&(struct pollfd){.fd = store->wake_fd, .events = POLLIN}, 1, -1);
        kq_store_acknowledge(store);
    }
    return false;
}
