/* Jobs as clients see them. */
#pragma once

#include "broker/requests/call.h"

/* Sends the results as they stand, up to a page, or an error if the journal is damaged. */
void kq_results_reply(kq_core *core, const kq_caller *caller, const uint64_t *ids, size_t count);
