#include "broker/core/lanes.h"

#include <math.h>

#include "broker/core/fit.h"
#include "broker/core/streams.h"

enum {
    MAX_COUNTED_JOBS = 1 << 16
};

/* Choosing looks at each bundle once, so it does not slow down with the number of shapes. */
typedef struct {
    kq_route route; /* first: the key of core->routes */
    GSequence *lanes;
} bundle;

struct kq_lane {
    kq_lane_key key; /* first: the key of core->lanes */
    bundle *bundle;
    GSequenceIter *place;
    uint64_t rank; /* the id of its first job, when last ranked */
    GQueue jobs;
};

static guint hash_route(const void *route)
{
    return (guint)kq_digest((kq_bytes){route, sizeof(kq_route)});
}

/* Not memcmp, whose wide reads would wait for the narrow writes that have just made a key. */
static gboolean equal_routes(const void *left, const void *right)
{
    const kq_route *a = left;
    const kq_route *b = right;
    return a->queue == b->queue && a->version == b->version && a->owner == b->owner &&
           a->platform == b->platform && a->avoid == b->avoid && a->least_bytes == b->least_bytes;
}

static guint hash_key(const void *key)
{
    return (guint)kq_digest((kq_bytes){key, sizeof(kq_lane_key)});
}

static inline gboolean equal_keys(const void *left, const void *right)
{
    const kq_lane_key *a = left;
    const kq_lane_key *b = right;
    return equal_routes(&a->route, &b->route) && a->form == b->form && a->priority == b->priority &&
           a->suspicion == b->suspicion && a->returned == b->returned;
}

static int compare_lanes(const void *left, const void *right, void *data G_GNUC_UNUSED)
{
    const kq_lane *a = left;
    const kq_lane *b = right;
    if (a->key.priority != b->key.priority)
        return a->key.priority > b->key.priority ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static void free_bundle(void *data)
{
    bundle *empty = data;
    g_sequence_free(empty->lanes);
    g_free(empty);
}

void kq_lanes_init(kq_core *core)
{
    core->lanes = g_hash_table_new_full(hash_key, equal_keys, g_free, NULL);
    core->routes = g_hash_table_new_full(hash_route, equal_routes, free_bundle, NULL);
}

void kq_lanes_clear(kq_core *core)
{
    g_hash_table_unref(core->routes);
    g_hash_table_unref(core->lanes);
}

static kq_lane *find_lane(kq_core *core, const kq_lane_key *key)
{
    if (!core->last_lane || !equal_keys(core->last_lane, key))
        core->last_lane = g_hash_table_lookup(core->lanes, key);
    return core->last_lane;
}

static kq_lane *open_lane(kq_core *core, const kq_lane_key *key, uint64_t rank)
{
    kq_lane *lane = g_new(kq_lane, 1);
    *lane = (kq_lane){.key = *key, .rank = rank};
    lane->bundle = g_hash_table_lookup(core->routes, &key->route);
    if (!lane->bundle) {
        lane->bundle = g_new(bundle, 1);
        *lane->bundle = (bundle){key->route, g_sequence_new(NULL)};
        g_hash_table_add(core->routes, lane->bundle);
    }
    lane->place = g_sequence_insert_sorted(lane->bundle->lanes, lane, compare_lanes, NULL);
    g_hash_table_add(core->lanes, lane);
    return lane;
}

static void close_lane(kq_core *core, kq_lane *lane)
{
    g_sequence_remove(lane->place);
    if (g_sequence_is_empty(lane->bundle->lanes))
        g_hash_table_remove(core->routes, lane->bundle);
    core->last_lane = NULL;
    g_hash_table_remove(core->lanes, lane);
}

static kq_lane_key key_of(const kq_job *job)
{
    kq_lane_key key = {.route = {.queue = job->queue, .version = job->form->version},
                       .form = job->form,
                       .priority = job->priority,
                       .suspicion = job->suspicion};
    if (job->stream) {
        kq_stream_route(job, &key.route);
    } else if (job->extra) {
        key.route.avoid = job->extra->avoid;
        key.returned = job->extra->returned != 0;
    }
    if (!key.route.owner)
        key.route.least_bytes = job->form->least_bytes;
    return key;
}

void kq_lanes_add(kq_core *core, kq_job *job)
{
    kq_lane_key key = key_of(job);
    job->lane = find_lane(core, &key);
    if (!job->lane)
        job->lane = open_lane(core, &key, job->id);
    job->lane_link = (GList){.data = job};
    g_queue_push_tail_link(&job->lane->jobs, &job->lane_link);
}

void kq_lanes_remove(kq_core *core, kq_job *job)
{
    kq_lane *lane = g_steal_pointer(&job->lane);
    if (!lane)
        return;
    g_queue_unlink(&lane->jobs, &job->lane_link);
    if (lane->jobs.length == 0)
        close_lane(core, lane);
}

const kq_route *kq_lane_route(const kq_lane *lane)
{
    return &lane->key.route;
}

/* A queue that was idle has saved nothing up. */
static double spent_ns(const kq_core *core, const kq_lane *lane)
{
    return MAX(lane->key.route.queue->spent_ns, core->spent_ns);
}

static bool goes_before(const kq_core *core, const kq_lane *a, const kq_lane *b)
{
    if (a->key.route.queue == b->key.route.queue)
        return compare_lanes(a, b, NULL) < 0;
    if (spent_ns(core, a) != spent_ns(core, b))
        return spent_ns(core, a) < spent_ns(core, b);
    if (a->key.route.queue->last_lease != b->key.route.queue->last_lease)
        return a->key.route.queue->last_lease < b->key.route.queue->last_lease;
    return a->key.route.queue->number < b->key.route.queue->number;
}

bool kq_lanes_choose(kq_core *core, kq_worker *worker, kq_lane_key *key)
{
    const kq_lane *best = NULL;
    GHashTableIter iterator;
    bundle *candidate;
    g_hash_table_iter_init(&iterator, core->routes);
    while (g_hash_table_iter_next(&iterator, (void **)&candidate, NULL)) {
        const kq_lane *lane = g_sequence_get(g_sequence_get_begin_iter(candidate->lanes));
        if (!candidate->route.queue->paused && (!best || goes_before(core, lane, best)) &&
            kq_worker_serves(core, worker, &candidate->route))
            best = lane;
    }
    if (best)
        *key = best->key;
    return best != NULL;
}

size_t kq_lanes_count(kq_core *core, const kq_lane_key *key)
{
    const kq_lane *lane = find_lane(core, key);
    return lane ? lane->jobs.length : 0;
}

kq_job *kq_lanes_first(kq_core *core, const kq_lane_key *key)
{
    const kq_lane *lane = find_lane(core, key);
    return lane ? lane->jobs.head->data : NULL;
}

void kq_lanes_rerank(kq_core *core, const kq_lane_key *key)
{
    kq_lane *lane = find_lane(core, key);
    if (!lane)
        return;
    lane->rank = ((const kq_job *)lane->jobs.head->data)->id;
    g_sequence_sort_changed(lane->place, compare_lanes, NULL);
}

/* ---- Looking on ---- */

static uint64_t id_at(const GList *link)
{
    return ((const kq_job *)link->data)->id;
}

/* Ids rise along a line, so past the part that is counted they are taken to be evenly spread. */
uint64_t kq_line_count_ahead(const GQueue *line, const kq_job *job)
{
    const GList *link = line->head;
    uint64_t count = 0;
    for (; link && id_at(link) < job->id && count < MAX_COUNTED_JOBS; link = link->next)
        count++;
    if (!link || id_at(link) >= job->id)
        return count;
    if (id_at(line->tail) < job->id)
        return line->length;
    double share = (double)(job->id - id_at(link)) / (id_at(line->tail) - id_at(link));
    return count + llround(share * (line->length - count - 1));
}

uint64_t kq_lanes_count_ahead(const kq_core *core, const kq_job *job)
{
    uint64_t count = 0;
    GHashTableIter iterator;
    const kq_lane *lane;
    g_hash_table_iter_init(&iterator, core->lanes);
    while (g_hash_table_iter_next(&iterator, (void **)&lane, NULL)) {
        if (lane->key.route.queue != job->queue || lane->key.priority < job->priority)
            continue;
        count += lane->key.priority > job->priority ? lane->jobs.length
                                                    : kq_line_count_ahead(&lane->jobs, job);
    }
    return count;
}

kq_backlog *kq_lanes_survey(const kq_core *core)
{
    kq_backlog *backlogs = g_new0(kq_backlog, core->queues->len);
    GHashTableIter iterator;
    const kq_lane *lane;
    g_hash_table_iter_init(&iterator, core->lanes);
    while (g_hash_table_iter_next(&iterator, (void **)&lane, NULL)) {
        kq_backlog *backlog = &backlogs[lane->key.route.queue->number];
        backlog->count += lane->jobs.length;
        if (!backlog->oldest || id_at(lane->jobs.head) < backlog->oldest->id)
            backlog->oldest = lane->jobs.head->data;
    }
    return backlogs;
}
