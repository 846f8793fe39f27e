/* A job is an async slice in the process "jobs", with a slice inside for each attempt. A worker is
 * a process, whose threads are lanes for batches that overlap. */
#include "tools/replay/timeline.h"

#include <inttypes.h>

#include "tools/cli/print.h"
#include "tools/replay/history.h"

enum {
    JOBS_PID = 1,
    MAX_KNOWN_LEASES = 65536,
};

typedef struct {
    json_int_t pid;
    GArray *lanes; /* when the last batch of each ends */
} worker;

/* A lease that held a selected job. All of a batch's results are recorded at one time. */
typedef struct {
    int64_t start_us;
    uint64_t number;
} lease;

typedef struct {
    kq_history *history;
    FILE *file;
    kq_timeline_counts *counts;
    bool has_begun;
    json_int_t offset_us; /* from the queue's clock to the trace's */
    GHashTable *workers;  /* by id */
    GHashTable *leases;   /* by address */
} timeline;

static void put(timeline *self, json_t *event)
{
    fputs(self->has_begun ? ",\n" : "", self->file);
    json_dumpf(event, self->file, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(event);
    self->has_begun = true;
}

static void name_process(timeline *self, json_int_t pid, const char *name)
{
    put(self, json_pack("{s:s, s:s, s:I, s:{s:s}}", "ph", "M", "name", "process_name", "pid", pid,
                        "args", "name", name));
}

static json_t *json_of_bytes(kq_bytes text)
{
    return text.size ? json_stringn(text.data, text.size) : NULL;
}

static void free_worker(void *data)
{
    g_array_unref(((worker *)data)->lanes);
    g_free(data);
}

static worker *find_worker(timeline *self, uint64_t id)
{
    worker *found = g_hash_table_lookup(self->workers, GSIZE_TO_POINTER(id));
    if (found)
        return found;
    found = g_new(worker, 1);
    *found = (worker){JOBS_PID + (json_int_t)++self->counts->workers,
                      g_array_new(false, true, sizeof(int64_t))};
    g_hash_table_insert(self->workers, GSIZE_TO_POINTER(id), found);
    g_autofree char *name = g_strdup_printf("worker %" PRIu64, id);
    name_process(self, found->pid, name);
    return found;
}

static json_int_t take_lane(timeline *self, worker *owner, int64_t start_us, int64_t end_us)
{
    GArray *lanes = owner->lanes;
    guint lane = 0;
    while (lane < lanes->len && g_array_index(lanes, int64_t, lane) > start_us)
        lane++;
    json_int_t tid = owner->pid * 1000 + lane;
    if (lane == lanes->len) {
        g_array_set_size(lanes, lane + 1);
        put(self, json_pack("{s:s, s:s, s:I, s:I, s:{s:s}}", "ph", "M", "name", "thread_name",
                            "pid", owner->pid, "tid", tid, "args", "name", "batches"));
    }
    g_array_index(lanes, int64_t, lane) = end_us;
    return tid;
}

/* Writes the batch when its first job is met. */
static const lease *find_lease(timeline *self, const kq_past_job *job, kq_address address,
                               int64_t end_us, kq_error *err)
{
    lease *found = g_hash_table_lookup(self->leases, GSIZE_TO_POINTER(address));
    kq_event event;
    if (found ||
        !kq_journal_read(kq_history_journal(self->history), address, KQ_EVENT_LEASED, &event, err))
        return found;
    worker *owner = find_worker(self, event.leased.worker);
    json_int_t tid = take_lane(self, owner, event.time_us, end_us);
    put(self,
        json_pack("{s:s, s:s, s:s, s:I, s:I, s:I, s:I, s:{s:I, s:I}}", "ph", "X", "cat", "batch",
                  "name", job->version->signature->name, "pid", owner->pid, "tid", tid, "ts",
                  event.time_us + self->offset_us, "dur", (json_int_t)end_us - event.time_us,
                  "args", "batch", (json_int_t)event.leased.number, "jobs",
                  (json_int_t)kq_id_count(event.leased.jobs)));
    self->counts->batches++;
    if (g_hash_table_size(self->leases) == MAX_KNOWN_LEASES)
        g_hash_table_remove_all(self->leases);
    found = g_new(lease, 1);
    *found = (lease){event.time_us, event.leased.number};
    g_hash_table_insert(self->leases, GSIZE_TO_POINTER(address), found);
    return found;
}

/* Begins a slice of the job if there are `args`, which it takes over, and else ends one. */
static void put_edge(timeline *self, const kq_past_job *job, const char *name, int64_t time_us,
                     json_t *args)
{
    put(self,
        json_pack("{s:s, s:s, s:s, s:{s:o}, s:i, s:I, s:o*}", "ph", args ? "b" : "e", "cat", "job",
                  "name", name, "id2", "local", json_sprintf("0x%" PRIx64, job->finished.id), "pid",
                  JOBS_PID, "ts", time_us + self->offset_us, "args", args));
}

static bool put_attempt(timeline *self, const kq_past_job *job, const char *name,
                        kq_address address, int64_t end_us, json_t *cause, kq_error *err)
{
    json_auto_t *args = json_pack("{s:o*}", "cause", cause);
    if (!address)
        return true;
    const lease *held = find_lease(self, job, address, end_us, err);
    if (!held)
        return false;
    json_object_set_new(args, "batch", json_integer((json_int_t)held->number));
    put_edge(self, job, name, held->start_us, json_incref(args));
    put_edge(self, job, name, end_us, NULL);
    return true;
}

/* Those that ended without an outcome, the oldest first: viewers keep that order within one tick.
 */
static bool put_lost_attempts(timeline *self, const kq_past_job *job, kq_error *err)
{
    kq_journal *journal = kq_history_journal(self->history);
    g_autoptr(GArray) returns = g_array_new(false, false, sizeof(kq_address));
    kq_event event;
    for (kq_address at = job->finished.returned; at; at = event.returned.previous) {
        g_array_append_val(returns, at);
        if (!kq_journal_read(journal, at, KQ_EVENT_RETURNED, &event, err))
            return false;
    }
    for (size_t i = returns->len; i-- > 0;)
        if (!kq_journal_read(journal, g_array_index(returns, kq_address, i), KQ_EVENT_RETURNED,
                             &event, err) ||
            !put_attempt(self, job, "returned", event.returned.lease, event.time_us,
                         json_of_bytes(event.returned.cause), err))
            return false;
    return true;
}

static bool put_job(const kq_past_job *job, void *data, kq_error *err)
{
    timeline *self = data;
    const kq_finished_event *finished = &job->finished;
    const char *name = job->version->signature->name;
    if (self->counts->jobs++ == 0) {
        self->offset_us = job->wall_us - job->finished_us;
        name_process(self, JOBS_PID, "jobs");
    }
    put_edge(self, job, name, job->accepted_us,
             json_pack("{s:I, s:s, s:I, s:I, s:o*, s:o*}", "job", (json_int_t)finished->id,
                       "status", kq_status_name((kq_status)finished->status), "attempts",
                       (json_int_t)finished->attempts, "device_ns", (json_int_t)finished->device_ns,
                       "stream", json_of_bytes(job->accepted.stream), "error",
                       json_of_bytes(finished->error)));
    if (!put_lost_attempts(self, job, err) ||
        !put_attempt(self, job, "running", finished->lease, job->finished_us, NULL, err))
        return kq_fail_in(err, "job %" PRIu64, finished->id);
    put_edge(self, job, name, job->finished_us, NULL);
    return !ferror(self->file) || kq_fail_errno(err, "write the trace");
}

bool kq_timeline_write(const char *dir, const kq_selection *selection, FILE *file,
                       kq_timeline_counts *counts, kq_error *err)
{
    g_autoptr(kq_history) history = kq_history_open(dir, err);
    g_autoptr(GHashTable) workers = g_hash_table_new_full(NULL, NULL, NULL, free_worker);
    g_autoptr(GHashTable) leases = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    timeline self = {history, file, counts, .workers = workers, .leases = leases};
    *counts = (kq_timeline_counts){0};
    fputs("{\"traceEvents\":[\n", file);
    if (!history ||
        !kq_history_walk(history, selection, (kq_job_visitor){.take = put_job, .data = &self}, err))
        return false;
    fputs("\n]}\n", file);
    return counts->jobs > 0 || kq_selection_refuse(selection, err);
}
