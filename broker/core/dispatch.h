/* Decides which worker gets which jobs, and how many. */
#pragma once

#include "broker/core/model.h"

/* No timer may be due and no stream stirred. It can leave either. */
void kq_dispatch(kq_core *core);

/* Learns from a finished lease what its version costs, and settles its queue's account. */
void kq_dispatch_account(kq_lease *lease, uint64_t device_ns);
