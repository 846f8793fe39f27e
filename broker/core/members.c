#include "broker/core/members.h"

#include "broker/core/catalog.h"

const char *kq_role_name(kq_role role)
{
    static const char *const names[] = {
        [KQ_ROLE_REVOKED] = "revoked",
        [KQ_ROLE_PRODUCER] = "producer",
        [KQ_ROLE_WORKER] = "worker",
        [KQ_ROLE_ADMIN] = "admin",
    };
    return (size_t)role < G_N_ELEMENTS(names) ? names[role] : "unknown";
}

void kq_member_free(void *member)
{
    kq_member *gone = member;
    if (!gone)
        return;
    g_free(gone->name);
    g_free(gone->public_key);
    g_free(gone);
}

/* A pruned journal may bring a name's keys in any order. */
static void share_owner(kq_core *core, const char *name)
{
    uint64_t owner = 0;
    for (guint number = 1; number < core->members->len; number++) {
        kq_member *member = core->members->pdata[number];
        if (!member || !g_str_equal(member->name, name))
            continue;
        owner = owner ? owner : number;
        member->owner = owner;
    }
}

static kq_member *add_member(kq_core *core, const kq_key_event *key)
{
    kq_member *member = g_new0(kq_member, 1);
    member->number = key->number;
    member->name = kq_bytes_to_string(key->name);
    member->public_key = kq_bytes_to_string(key->public_key);
    g_ptr_array_set_size(core->members, (int)MAX(core->members->len, key->number + 1));
    core->members->pdata[key->number] = member;
    share_owner(core, member->name);
    return member;
}

bool kq_members_apply(kq_core *core, const kq_event *event, kq_error *err)
{
    const kq_key_event *key = &event->key;
    if (key->number == 0 || key->number > KQ_MAX_KEYS || key->role > KQ_ROLE_ADMIN)
        return kq_fail(err, KQ_ERR_CORRUPT, "key %" PRIu64 " is not valid", key->number);
    kq_member *member = kq_numbered(core->members, key->number);
    if (!member)
        member = add_member(core, key);
    member->role = (kq_role)key->role;
    member->since_wall_us = event->wall_us;
    core->revocations += member->role == KQ_ROLE_REVOKED;
    kq_ledger_set_fact(core->ledger, event, member->number);
    return true;
}

const kq_member *kq_member_with_key(const kq_core *core, const char *public_key)
{
    for (guint number = 1; number < core->members->len; number++) {
        const kq_member *member = core->members->pdata[number];
        if (member && g_str_equal(member->public_key, public_key))
            return member;
    }
    return NULL;
}

bool kq_core_find_member(const kq_core *core, const char *public_key, uint32_t *member)
{
    const kq_member *found = kq_member_with_key(core, public_key);
    if (!found || found->role == KQ_ROLE_REVOKED)
        return false;
    *member = found->number;
    return true;
}

bool kq_core_admits(const kq_core *core, uint32_t member)
{
    const kq_member *found = kq_numbered(core->members, member);
    return member == KQ_OPERATOR || (found && found->role != KQ_ROLE_REVOKED);
}

bool kq_core_has_members(const kq_core *core)
{
    return core->members->len > 1;
}

uint64_t kq_core_revocations(const kq_core *core)
{
    return core->revocations;
}
