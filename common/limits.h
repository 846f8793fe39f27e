/* The limits that requests are held to. `status` publishes them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define KQ_MIB ((size_t)1 << 20)

#define KQ_PROTOCOL 1
#define KQ_DEFAULT_QUEUE "default"
#define KQ_MAX_FRAME_BYTES (64 * KQ_MIB)     /* a larger request travels in parts */
#define KQ_MAX_REQUEST_BYTES (3072 * KQ_MIB) /* all of its parts together */
#define KQ_MAX_JOB_BYTES (1024 * KQ_MIB)     /* inputs, outputs or state of one job */
#define KQ_MAX_DEFINITION_BYTES (16 * KQ_MIB)
#define KQ_MAX_REQUEST_JOBS 65536
#define KQ_MAX_NAME_BYTES 64   /* pipelines, queues and keys' names */
#define KQ_MAX_LABEL_BYTES 255 /* keys, streams and groups */
#define KQ_MAX_PORTS 64        /* inputs, outputs or state tensors of a pipeline */
#define KQ_MAX_PARENTS 1024
#define KQ_MAX_ATTEMPTS 100
#define KQ_MAX_QUEUES 1024
#define KQ_MAX_KEYS 4096 /* revoked ones included */
#define KQ_MAX_BATCH 4096

/* Times are limited so that adding them to the clock cannot overflow. */
#define KQ_MAX_MS ((uint64_t)100 * 366 * 24 * 3600 * 1000)
