/* The broker with no socket, thread or clock: messages and the time go in; events for the journal
 * and messages for peers come out. The server and the simulator both drive it. */
#pragma once

#include <glib.h>

#include "journal/index.h"
#include "journal/journal.h"

typedef struct kq_core kq_core;
typedef struct kq_peer kq_peer;

/* How far to fold the journal. 0 sets no limit. */
typedef struct {
    kq_address event; /* the last one to apply */
    int64_t wall_us;  /* stop before the first event that is later */
} kq_horizon;

/* What the journal keeps: what is younger than the age and within the size, where each is set. */
typedef struct {
    bool has_age;
    int64_t age_us;
    uint64_t bytes;
} kq_retention;

typedef struct {
    uint64_t max_jobs;
    uint64_t max_bytes;
    int64_t heartbeat_us;
    int64_t stall_us; /* with work in hand and no batch finished for this long, it is unhealthy */

    kq_retention retention;
    bool can_rewrite;       /* something carries out its orders to prune and erase */
    const char *broker_key; /* its public one, for new keys' files; may be NULL */

    bool read_only; /* it writes nothing, and refuses the requests that would */
    kq_horizon horizon;
} kq_core_options;

/* Loads the index's checkpoint and folds the events since. Both must outlive the core. */
kq_core *kq_core_recover(kq_journal *journal, kq_index *index, const kq_core_options *options,
                         kq_error *err);
void kq_core_free(kq_core *core); /* Accepts NULL. Every kq_letter must have been freed. */

/* Begins an epoch. The journal must be synced before the first message goes in. */
void kq_core_start(kq_core *core, int64_t clock_us, int64_t wall_us);

/* In place of that, for a read-only core: the time stands still, and it takes no steps. */
void kq_core_start_viewing(kq_core *core);

/* Ends all leases without suspecting their jobs. */
void kq_core_stop(kq_core *core);

void kq_core_set_time(kq_core *core, int64_t clock_us, int64_t wall_us);

/* A sender is known by the number of its key, or else is the folder's owner. */
enum {
    KQ_OPERATOR = 0
};

/* False unless the key, in Z85, is on the allow-list. */
bool kq_core_find_member(const kq_core *core, const char *public_key, uint32_t *member);
bool kq_core_admits(const kq_core *core, uint32_t member);
bool kq_core_has_members(const kq_core *core);
uint64_t kq_core_revocations(const kq_core *core); /* It rises whenever a key is revoked. */

/* `member` must be admitted. `address` is whatever the transport needs to answer, and no two
 * members share one. `frame` is a second one or NULL, and the core may keep a reference. */
void kq_core_receive_from(kq_core *core, uint32_t member, kq_bytes address, kq_bytes head,
                          GBytes *frame);

static inline void kq_core_receive(kq_core *core, kq_bytes address, kq_bytes head, kq_bytes data)
{
    g_autoptr(GBytes) copy = data.data ? g_bytes_new(data.data, data.size) : NULL;
    kq_core_receive_from(core, KQ_OPERATOR, address, head, copy);
}

/* Acts on what has arrived and on the time, and returns when it next needs to. */
int64_t kq_core_step(kq_core *core);

/* Whether messages are being left unread, so that workers' silence proves nothing. */
void kq_core_set_deaf(kq_core *core, bool is_deaf);

typedef struct {
    kq_peer *peer;
    kq_bytes address;
    kq_buffer head;
    GPtrArray *data;    /* of GBytes, to be joined; NULL for none */
    uint64_t needs_end; /* it leaves once the journal is durable this far */
    size_t size_bytes;  /* that it counts for */
} kq_letter;

/* The next message that may leave, or NULL. */
kq_letter *kq_core_pop(kq_core *core);

/* Call once its bytes have left or been dropped, on any thread. Until then they count against
 * the peer, whose large replies wait. */
void kq_letter_free(kq_letter *message);

/* The transport found that this message's peer is not connected. */
void kq_core_unreachable(kq_core *core, kq_peer *peer);

/* Whether a message waits for blocks from `sealed_end` on. */
bool kq_core_awaits(const kq_core *core, uint64_t sealed_end);

/* Freezes the index as a checkpoint. All of the journal must be sealed, and must be durable
 * before the index is written. */
void kq_core_checkpoint(kq_core *core);

/* What unfinished jobs will yet add to the journal, and how much new work may add. */
uint64_t kq_core_owed_bytes(const kq_core *core);
void kq_core_set_room(kq_core *core, uint64_t room_bytes);

bool kq_core_is_quiet(const kq_core *core); /* it has at most a small job or two in hand */
bool kq_core_is_idle(const kq_core *core);  /* no job is unfinished, and at most one reply waits */

/* ---- For whoever rewrites the journal's files ---- */

int64_t kq_core_time_us(const kq_core *core);
uint64_t kq_core_activity(const kq_core *core); /* changes when a job comes or ends */
void kq_core_restate(kq_core *core);            /* journals an event that changes nothing */
bool kq_core_has_orders(const kq_core *core);   /* that someone waits for */

/* Takes an operator's order to prune, if there is one. kq_core_pruned answers it. */
bool kq_core_take_prune_order(kq_core *core, kq_retention *retention);
void kq_core_pruned(kq_core *core, uint64_t freed_bytes, const kq_error *failure);

/* The last erasure whose bytes are still in the files, or 0; and the tidy extents of all such. */
kq_address kq_core_erased(const kq_core *core);
GArray *kq_core_erased_extents(kq_core *core, kq_error *err);
void kq_core_scrubbed(kq_core *core, kq_address erased, const kq_error *failure);
