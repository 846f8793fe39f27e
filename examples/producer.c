/* Prices a ladder of strikes in one call. The keys make it safe to run again after any failure:
 * it then gets the same jobs back.
 *
 *     cc producer.c $(pkg-config --cflags --libs kernq) -o producer
 *     kernq pipeline add option.json && ./producer */
#include <kernq.h>
#include <stdio.h>

enum {
    STRIKES = 9,
    LOWEST_STRIKE = 80,
    STRIKE_STEP = 5,
    TIMEOUT_MS = 60000
};

static int strike_at(int rung)
{
    return LOWEST_STRIKE + rung * STRIKE_STEP;
}

static kernq_result *price_ladder(kernq_client *client, kernq_error *err)
{
    kernq_input inputs[STRIKES];
    kernq_job jobs[STRIKES];
    char keys[STRIKES][32];
    for (int i = 0; i < STRIKES; i++) {
        snprintf(keys[i], sizeof keys[i], "ladder-%d", strike_at(i));
        inputs[i] = (kernq_input){.name = "strike", .kind = KERNQ_REAL, .real = strike_at(i)};
        jobs[i] = (kernq_job){.inputs = &inputs[i], .input_count = 1, .key = keys[i]};
    }
    kernq_batch batch = {
        .pipeline = "option", .jobs = jobs, .count = STRIKES, .timeout_ms = TIMEOUT_MS};
    return kernq_run(client, &batch, err);
}

static bool print_price(int strike, const kernq_result *result)
{
    const kernq_tensor *price = kernq_result_output(result, "price");
    if (price)
        printf("strike %d: %.2f (job %ju)\n", strike, *(const float *)price->data,
               (uintmax_t)result->id);
    else
        fprintf(stderr, "strike %d: %s\n", strike,
                result->error ? result->error : kernq_status_name(result->status));
    return price != NULL;
}

int main(void)
{
    kernq_error err;
    kernq_client *client = kernq_open(NULL, &err);
    kernq_result *results = client ? price_ladder(client, &err) : NULL;
    bool ok = results != NULL;
    if (!results)
        fprintf(stderr, "%s\n", err.message);
    for (int i = 0; results && i < STRIKES; i++)
        ok &= print_price(strike_at(i), &results[i]);
    kernq_results_free(results);
    kernq_close(client);
    return ok ? 0 : 1;
}
