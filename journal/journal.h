/* The append-only log of events and payloads. Appending fills blocks in memory; a commit hands
 * them to the storage, on any thread, while the next ones fill. All else belongs to one thread.
 * Every read is checked. Damage is KQ_ERR_CORRUPT with the address, and what has been pruned or
 * erased is KQ_ERR_NOT_FOUND. */
#pragma once

#include <glib.h>

#include "journal/event.h"

typedef struct kq_journal kq_journal;

/* Takes over the storage. */
kq_journal *kq_journal_new(kq_storage *storage);

/* The journal in a data folder as it is now, for reading. Safe beside a live broker. */
kq_journal *kq_journal_open(const char *dir, kq_error *err);

void kq_journal_close(kq_journal *journal); /* Accepts NULL. Does not commit. */
kq_storage *kq_journal_storage(const kq_journal *journal);

/* What these two add can be read back at once. The first sets event->address. */
void kq_journal_append(kq_journal *journal, kq_event *event);
kq_payload kq_journal_store(kq_journal *journal, kq_bytes bytes);

/* Payloads that are stored from this memory, one right after the other, may then be kept by
 * reference instead of copied. NULL ends the offer. */
void kq_journal_offer(kq_journal *journal, GBytes *memory);

/* A hint: the offer holds payloads of these sizes, and they will be stored next. */
void kq_journal_expect(kq_journal *journal, const size_t *sizes, size_t count);

/* The payload where it lies, if it is still kept by reference, and the memory that it is part of;
 * else NULL. The journal holds that until its next commit is settled. */
GBytes *kq_journal_view(const kq_journal *journal, const kq_payload *payload, kq_bytes *bytes);

/* Reads an event that must be of that type, or of any if it is 0. Its strings die at the next
 * kq_journal_read. */
bool kq_journal_read(kq_journal *journal, kq_address address, kq_event_type type, kq_event *event,
                     kq_error *err);

/* Fills `out` with payload->size bytes. */
bool kq_journal_load(kq_journal *journal, const kq_payload *payload, void *out, kq_error *err);

/* Fills `out` with a job's packed inputs: its own, and those that `links` take from other jobs. */
bool kq_journal_load_inputs(kq_journal *journal, const kq_payload *own, kq_bytes links, void *out,
                            kq_error *err);

/* Calls `visit` for each event from the block `first_block` on, in order, until one gives false.
 * A visit may read from the journal, and its event lasts as long as the call. */
typedef bool kq_event_visitor(const kq_event *event, void *data, kq_error *err);
bool kq_journal_scan(kq_journal *journal, uint64_t first_block, kq_event_visitor *visit, void *data,
                     kq_error *err);

#define KQ_EVENT_BIT(type) (1U << (type))
#define KQ_ALL_EVENTS (~0U)

typedef struct {
    unsigned types; /* a KQ_EVENT_BIT for each type to visit; the others are not decoded */
    kq_event_visitor *visit;
    void *data;
} kq_event_filter;

/* A scan of the blocks up to `end_block`. A visit may end it early, and well, by returning
 * kq_stop_walk(err). */
bool kq_journal_walk(kq_journal *journal, uint64_t first_block, uint64_t end_block,
                     kq_event_filter filter, kq_error *err);
#define kq_stop_walk(err) kq_fail(err, KQ_OK, "stopped")

/* Moves `block` on past any that have been pruned. */
bool kq_journal_skip_gap(kq_journal *journal, uint64_t *block, kq_error *err);

/* All that has been appended is durable once kq_journal_durable_end reaches kq_journal_end. */
uint64_t kq_journal_end(const kq_journal *journal);
uint64_t kq_journal_durable_end(const kq_journal *journal);

/* Bytes that are in no commit yet, and those of offered memory that are kept with them. */
size_t kq_journal_open_bytes(const kq_journal *journal);
size_t kq_journal_unsettled_bytes(const kq_journal *journal); /* those, and the commits under way */

typedef struct kq_commit kq_commit;

/* Closes the open blocks as one atomic commit; NULL if there are none. Commits must be written,
 * and then settled, in the order sealed. Only writing may happen on another thread. */
kq_commit *kq_journal_seal(kq_journal *journal);

/* Takes along the commits that were sealed after it, until they come to `ahead_bytes`. Writing
 * those then costs nothing. */
bool kq_commit_write(kq_commit *commit, size_t ahead_bytes, kq_error *err);
void kq_commit_settle(kq_commit *commit); /* after a successful write; frees it */
void kq_commit_free(kq_commit *commit);   /* instead, after a failed one */

/* Seals, writes and settles on this thread. */
bool kq_journal_sync(kq_journal *journal, kq_error *err);

/* Lets go of the durable blocks in memory, whose copies on disk may have been rewritten. */
void kq_journal_drop_cache(kq_journal *journal);
