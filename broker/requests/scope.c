#include "broker/requests/scope.h"

#include "common/digest.h"

/* A job whose record cannot be read might be anyone's. */
bool kq_scope_hides(kq_core *core, const kq_peer *peer, uint64_t id)
{
    if (!kq_scope_confines(peer))
        return false;
    kq_event event;
    kq_error unused;
    kq_address accepted = kq_ledger_job(core->ledger, id).accepted;
    if (!accepted)
        return false;
    return !kq_journal_read(core->journal, accepted, KQ_EVENT_ACCEPTED, &event, &unused) ||
           event.accepted.owner != kq_scope_owner(peer);
}

bool kq_scope_check_job(const kq_call *call, uint64_t id, kq_error *err)
{
    return !kq_scope_hides(call->core, call->caller.peer, id) ||
           kq_fail(err, KQ_ERR_NOT_FOUND, "there is no job %" PRIu64, id);
}

static size_t prefix_size(const kq_peer *peer)
{
    return kq_scope_confines(peer) ? strlen("@/") + strlen(peer->member->name) : 0;
}

static kq_bytes prefixed(kq_call *call, kq_bytes label)
{
    const kq_peer *peer = call->caller.peer;
    size_t size = prefix_size(peer) + label.size;
    char *text = kq_call_allocate(call, size + 1);
    g_snprintf(text, size + 1, "@%s/%.*s", peer->member->name, KQ_TEXT(label));
    return (kq_bytes){text, size};
}

kq_bytes kq_scope_prefix(kq_call *call)
{
    return kq_scope_confines(call->caller.peer) ? prefixed(call, (kq_bytes){0}) : (kq_bytes){0};
}

bool kq_scope_qualify(kq_call *call, const char *field, kq_bytes *label, kq_error *err)
{
    if (label->size == 0 || !kq_scope_confines(call->caller.peer))
        return true;
    size_t room = KQ_MAX_LABEL_BYTES - prefix_size(call->caller.peer);
    if (label->size > room)
        return kq_fail(err, KQ_ERR_TOO_LARGE, "%s: it has %zu bytes; the limit for this key is %zu",
                       field, label->size, room);
    *label = prefixed(call, *label);
    return true;
}

kq_bytes kq_scope_unqualify(const kq_peer *peer, kq_bytes label)
{
    size_t skipped = MIN(prefix_size(peer), label.size);
    return skipped ? kq_bytes_slice(label, skipped, label.size - skipped) : label;
}

/* A resend is answered with the first sending's jobs, so no one may aim at another's id: hence a
 * cryptographic hash. */
uint64_t kq_scope_producer(const kq_peer *peer, uint64_t producer)
{
    if (!producer || !kq_scope_confines(peer))
        return producer;
    const uint64_t pair[] = {kq_scope_owner(peer), producer};
    kq_content_id mixed = kq_content_id_of((kq_bytes){pair, sizeof pair});
    mixed.text[2 * sizeof producer] = '\0';
    return g_ascii_strtoull(mixed.text, NULL, 16) | 1;
}
