/* What happened between two replies to `meters`. */
#pragma once

#include <jansson.h>

/* An object of rates, percentiles and depths. Figures that nothing went into are left out. NULL if
 * the replies are not from one run of one broker. */
json_t *kq_rates_between(const json_t *earlier, const json_t *later);

/* The values in one of a reply's histograms that are no larger than `bound`. */
double kq_count_up_to(const json_t *histogram, double bound);
