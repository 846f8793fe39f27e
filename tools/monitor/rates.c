#include "tools/monitor/rates.h"

#include "common/status.h"
#include "tools/cli/print.h"

typedef struct {
    const json_t *earlier;
    const json_t *later;
} change;

static change within(change whole, const char *key)
{
    return (change){json_object_get(whole.earlier, key), json_object_get(whole.later, key)};
}

static double growth(change figures, const char *key)
{
    return kq_number_at(figures.later, key) - kq_number_at(figures.earlier, key);
}

static double bound_of(const json_t *bucket)
{
    return json_number_value(json_array_get(bucket, 0));
}

double kq_count_up_to(const json_t *histogram, double bound)
{
    double count = 0;
    size_t index;
    json_t *bucket;
    json_array_foreach (json_object_get(histogram, "buckets"), index, bucket)
        if (bound_of(bucket) <= bound)
            count += json_number_value(json_array_get(bucket, 1));
    return count;
}

/* The upper bound of the bucket that it falls in, so at most a quarter too high. */
static double percentile(change histogram, double percent)
{
    size_t index;
    json_t *bucket;
    json_array_foreach (json_object_get(histogram.later, "buckets"), index, bucket) {
        double bound = bound_of(bucket);
        double count =
            kq_count_up_to(histogram.later, bound) - kq_count_up_to(histogram.earlier, bound);
        if (count * 100 >= percent * growth(histogram, "count"))
            return bound;
    }
    return 0;
}

static void put(json_t *rates, const char *key, double value)
{
    json_object_set_new(rates, key, json_real(value));
}

static void put_flow(json_t *rates, change counts, double seconds)
{
    double accepted = 0;
    for (kq_status status = KQ_QUEUED; status < KQ_STATUS_COUNT; status++)
        accepted += growth(counts, kq_status_name(status));
    put(rates, "accepted_per_second", accepted / seconds);
    put(rates, "done_per_second", growth(counts, "done") / seconds);
    put(rates, "failed_per_second", growth(counts, "failed") / seconds);
    json_object_set(rates, "queued", json_object_get(counts.later, "queued"));
}

static void put_distributions(json_t *rates, change meters)
{
    change latency = within(meters, "latency_us");
    change batches = within(meters, "batch_jobs");
    if (growth(latency, "count") > 0) {
        put(rates, "latency_p50_ms", percentile(latency, 50) / 1000);
        put(rates, "latency_p99_ms", percentile(latency, 99) / 1000);
    }
    if (growth(batches, "count") == 0)
        return;
    put(rates, "wait_p99_ms", percentile(within(meters, "wait_us"), 99) / 1000);
    put(rates, "mean_batch", growth(batches, "sum") / growth(batches, "count"));
}

static double total_of(const json_t *subjects, const char *key)
{
    double total = 0;
    for (size_t i = 0; i < json_array_size(subjects); i++)
        total += kq_number_at(json_array_get(subjects, i), key);
    return total;
}

static void put_use(json_t *rates, change meters, double span_ms)
{
    const json_t *workers = json_object_get(meters.later, "workers");
    change queues = within(meters, "queues");
    double busy_ms = total_of(queues.later, "device_ms") - total_of(queues.earlier, "device_ms");
    double gpu_percent = 0;
    size_t gpu_count = 0;
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *gpu = json_object_get(json_array_get(workers, i), "gpu");
        gpu_percent += kq_number_at(gpu, "use_percent");
        gpu_count += json_object_get(gpu, "use_percent") != NULL;
    }
    if (json_array_size(workers) > 0)
        put(rates, "busy_percent", MIN(100 * busy_ms / span_ms / json_array_size(workers), 100));
    if (gpu_count > 0)
        put(rates, "gpu_percent", gpu_percent / gpu_count);
}

json_t *kq_rates_between(const json_t *earlier, const json_t *later)
{
    change meters = {earlier, later};
    double span_ms = growth(meters, "uptime_ms");
    if (!earlier || !later || growth(meters, "epoch") != 0 || span_ms <= 0)
        return NULL;
    json_t *rates = json_pack("{s:O}", "at_ms", json_object_get(later, "at_ms"));
    put_flow(rates, within(meters, "jobs"), span_ms / 1000);
    put_distributions(rates, meters);
    put_use(rates, meters, span_ms);
    return rates;
}
