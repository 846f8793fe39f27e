/* A worker that does no work: a job's result is the first bytes of its input. */
#pragma once

#include "tools/bench/peers/client/store.h"

/* Serves one partition on a thread of its own, until the process ends. */
void kq_echo_start(const char *address, const kq_store_shape *shape, size_t partition);
