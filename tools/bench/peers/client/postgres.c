/* The store as the PostgreSQL tables that servers.py creates: a row of `jobs` for each job, and a
 * row of `results` for each batch that has results for a producer. Readers poll, since NOTIFY would
 * make commits take turns. */
#include <err.h>
#include <glib.h>
#include <libpq-fe.h>

#include "tools/bench/peers/client/store.h"

#define POLL_US 500
#define BINARY 1

struct kq_store {
    PGconn *connection;
    kq_store_shape shape;
    size_t index;
    kq_buffer rows;
};

kq_store *kq_store_open(const char *address, const kq_store_shape *shape, size_t index)
{
    kq_store *store = g_new(kq_store, 1);
    *store = (kq_store){PQconnectdb(address), *shape, index};
    if (PQstatus(store->connection) != CONNECTION_OK)
        errx(1, "connect: %s", PQerrorMessage(store->connection));
    return store;
}

static PGresult *expect(const kq_store *store, PGresult *result, ExecStatusType status)
{
    if (PQresultStatus(result) != status)
        errx(1, "the server refused: %s", PQerrorMessage(store->connection));
    return result;
}

static void execute(const kq_store *store, const char *statement, ExecStatusType status)
{
    PQclear(expect(store, PQexec(store->connection, statement), status));
}

static void begin_rows(kq_store *store)
{
    static const char no_flags[19] = "PGCOPY\n\377\r\n";
    store->rows.size = 0;
    kq_buffer_append(&store->rows, no_flags, sizeof no_flags);
}

/* The caller appends the value's bytes. */
static void begin_row(kq_store *store, size_t owner, size_t value_bytes)
{
    uint16_t columns = GUINT16_TO_BE(2);
    uint32_t words[] = {GUINT32_TO_BE(4), GUINT32_TO_BE(owner), GUINT32_TO_BE(value_bytes)};
    kq_buffer_append(&store->rows, &columns, sizeof columns);
    kq_buffer_append(&store->rows, words, sizeof words);
}

static void copy_rows(kq_store *store, const char *statement)
{
    kq_buffer_append(&store->rows, "\377\377", 2);
    execute(store, statement, PGRES_COPY_IN);
    PQputCopyData(store->connection, store->rows.data, (int)store->rows.size);
    PQputCopyEnd(store->connection, NULL);
    for (PGresult *result; (result = PQgetResult(store->connection));)
        PQclear(expect(store, result, PGRES_COMMAND_OK));
}

void kq_store_submit(kq_store *store, const kq_store_job *jobs, size_t count)
{
    begin_rows(store);
    for (size_t i = 0; i < count; i++) {
        begin_row(store, jobs[i].partition, kq_store_job_bytes(&store->shape));
        kq_buffer_append(&store->rows, &jobs[i].header, sizeof jobs[i].header);
        kq_buffer_append(&store->rows, jobs[i].input, store->shape.input_bytes);
    }
    copy_rows(store, "COPY jobs (owner, value) FROM STDIN (FORMAT binary)");
}

/* Each owner has one reader, which needs no row locks. Gives whether there was any row. */
static bool remove_records(kq_store *store, const char *table, size_t record_bytes,
                           kq_store_receiver *receive, void *data)
{
    g_autofree char *query = g_strdup_printf(
        "DELETE FROM %s WHERE ctid = ANY (ARRAY (SELECT ctid FROM %s WHERE owner = %zu "
        "ORDER BY id LIMIT %zu)) RETURNING value",
        table, table, store->index, (size_t)store->shape.batch);
    PGresult *rows =
        expect(store, PQexecParams(store->connection, query, 0, NULL, NULL, NULL, NULL, BINARY),
               PGRES_TUPLES_OK);
    int count = PQntuples(rows);
    for (int row = 0; row < count; row++)
        for (size_t end = record_bytes; end <= (size_t)PQgetlength(rows, row, 0);
             end += record_bytes)
            receive(data, PQgetvalue(rows, row, 0) + end - record_bytes);
    PQclear(rows);
    return count > 0;
}

/* The results are already on disk, so their removal need not wait for it. */
void kq_store_collect(kq_store *store, kq_store_receiver *receive, void *data)
{
    execute(store, "SET synchronous_commit = off", PGRES_COMMAND_OK);
    if (!remove_records(store, "results", kq_store_result_bytes(&store->shape), receive, data))
        g_usleep(POLL_US);
}

void kq_store_take(kq_store *store, kq_store_receiver *receive, void *data)
{
    execute(store, "BEGIN", PGRES_COMMAND_OK);
    if (remove_records(store, "jobs", kq_store_job_bytes(&store->shape), receive, data))
        return;
    execute(store, "ROLLBACK", PGRES_COMMAND_OK);
    g_usleep(POLL_US);
}

void kq_store_finish(kq_store *store, const kq_buffer *results)
{
    begin_rows(store);
    for (size_t producer = 0; producer < store->shape.producers; producer++) {
        if (!results[producer].size)
            continue;
        begin_row(store, producer, results[producer].size);
        kq_buffer_append(&store->rows, results[producer].data, results[producer].size);
    }
    copy_rows(store, "COPY results (owner, value) FROM STDIN (FORMAT binary); COMMIT");
}
