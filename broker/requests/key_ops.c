/* The ops on the allow-list. They see public keys only. */
#include "broker/core/apply.h"
#include "broker/core/members.h"
#include "broker/core/outbox.h"
#include "broker/core/workers.h"
#include "broker/requests/handlers.h"
#include "broker/requests/waiters.h"
#include "common/credentials.h"
#include "common/log.h"
#include "common/spelling.h"

typedef struct {
    kq_bytes name;
    kq_bytes role;
    kq_bytes public_key;
    uint64_t number;
} request;

#define NAME_FIELD                                                                                 \
    KQ_FIELD(request, name, KQ_STRING, .required = true, .min = 1, .max = KQ_MAX_NAME_BYTES)

static const kq_field add_fields[] = {
    NAME_FIELD,
    KQ_FIELD(request, role, KQ_STRING, .required = true, .max = KQ_MAX_NAME_BYTES),
    KQ_FIELD(request, public_key, KQ_STRING, .required = true),
};

static const kq_field revoke_fields[] = {
    NAME_FIELD,
    KQ_FIELD(request, number, KQ_UINT, .min = 1),
};

static void describe(kq_collection *map, const kq_member *member)
{
    kq_pack_uint(kq_key(map, "number"), member->number);
    kq_pack_string(kq_key(map, "name"), member->name);
    kq_pack_string(kq_key(map, "role"), kq_role_name(member->role));
    kq_pack_string(kq_key(map, "public_key"), member->public_key);
    kq_pack_int(kq_key(map, "since_ms"), member->since_wall_us / KQ_MS);
}

static void list_member(kq_collection *list, const kq_member *member)
{
    kq_collection map = kq_begin_map(kq_item(list));
    describe(&map, member);
}

bool kq_handle_keys(kq_call *call, kq_error *err)
{
    const GPtrArray *members = call->core->members;
    if (!kq_record_read_map((kq_schema){0}, call->body, NULL, err))
        return false;
    kq_collection list = kq_begin_array(kq_key(&call->reply, "keys"));
    for (guint number = 1; number < members->len; number++)
        if (members->pdata[number])
            list_member(&list, members->pdata[number]);
    return true;
}

/* ---- Adding ---- */

static bool check_name(kq_bytes name, kq_error *err)
{
    g_autofree char *word = kq_bytes_to_string(name);
    return kq_check_name(word, err) || kq_fail_in(err, "name");
}

static bool parse_role(kq_bytes name, kq_role *role, kq_error *err)
{
    for (*role = KQ_ROLE_PRODUCER; *role <= KQ_ROLE_ADMIN; ++*role)
        if (kq_bytes_is(name, kq_role_name(*role)))
            return true;
    return kq_fail(err, KQ_ERR_INVALID, "role: expected producer, worker or admin, got \"%.*s\"",
                   KQ_TEXT(name));
}

static const kq_member *enrol(kq_core *core, const request *asked, kq_role role, kq_error *err)
{
    uint64_t number = core->members->len;
    if (number > KQ_MAX_KEYS) {
        kq_error_set(err, KQ_ERR_TOO_LARGE, "there have been %d keys already, which is the limit",
                     KQ_MAX_KEYS);
        return NULL;
    }
    kq_emit(core, &(kq_event){KQ_EVENT_KEY, .key = {number, asked->name, role, asked->public_key}});
    kq_log(KQ_INFO, "key %" PRIu64 " (%.*s) is let in as %s", number, KQ_TEXT(asked->name),
           kq_role_name(role));
    return core->members->pdata[number];
}

bool kq_handle_add_key(kq_call *call, kq_error *err)
{
    request asked = {0};
    kq_curve_key key;
    kq_role role;
    if (!kq_record_read_map(KQ_SCHEMA(add_fields), call->body, &asked, err) ||
        !check_name(asked.name, err) || !parse_role(asked.role, &role, err))
        return false;
    if (!kq_curve_key_parse(asked.public_key, &key, err))
        return kq_fail_in(err, "public_key");
    const kq_member *member = kq_member_with_key(call->core, key.text);
    if (!member && !(member = enrol(call->core, &asked, role, err)))
        return false;
    if (member->role != role || !kq_bytes_is(asked.name, member->name))
        return kq_fail(err, KQ_ERR_CONFLICT, "public_key: it is already key %" PRIu64 " (%s, %s)",
                       member->number, member->name, kq_role_name(member->role));
    describe(&call->reply, member);
    kq_put_text(&call->reply, "broker_key", kq_text(call->core->options.broker_key));
    return true;
}

/* ---- Revoking ---- */

static bool is_chosen(const kq_member *member, const request *asked)
{
    return member && kq_bytes_is(asked->name, member->name) &&
           (!asked->number || asked->number == member->number);
}

static void drop_requests(kq_core *core, const kq_member *member)
{
    GHashTableIter iterator;
    kq_peer *peer;
    g_hash_table_iter_init(&iterator, core->peers);
    while (g_hash_table_iter_next(&iterator, (void **)&peer, NULL)) {
        if (peer->member != member)
            continue;
        kq_waiters_drop(core, peer);
        kq_peer_drop_parts(core, peer);
    }
}

static void expel(kq_core *core, const kq_member *member)
{
    kq_emit(core, &(kq_event){KQ_EVENT_KEY, .key = {member->number, kq_text(member->name),
                                                    KQ_ROLE_REVOKED, kq_text(member->public_key)}});
    kq_log(KQ_INFO, "key %" PRIu64 " (%s) is revoked", member->number, member->name);
    drop_requests(core, member);
    kq_workers_expel(core, member);
}

bool kq_handle_revoke_key(kq_call *call, kq_error *err)
{
    kq_core *core = call->core;
    request asked = {0};
    if (!kq_record_read_map(KQ_SCHEMA(revoke_fields), call->body, &asked, err))
        return false;
    if (is_chosen(call->caller.peer->member, &asked))
        return kq_fail(err, KQ_ERR_CONFLICT, "a key cannot revoke itself; use another admin's");
    kq_collection list = kq_begin_array(kq_key(&call->reply, "keys"));
    for (guint number = 1; number < core->members->len; number++) {
        const kq_member *member = core->members->pdata[number];
        if (!is_chosen(member, &asked))
            continue;
        if (member->role != KQ_ROLE_REVOKED)
            expel(core, member);
        list_member(&list, member);
    }
    return list.count > 0 || kq_fail(err, KQ_ERR_NOT_FOUND, "there is no key named \"%.*s\"%s",
                                     KQ_TEXT(asked.name), asked.number ? " with that number" : "");
}
