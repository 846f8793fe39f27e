/* The broker as a process: the socket, the journal's threads and the clock around the core. */
#pragma once

#include "broker/core.h"

typedef struct {
    const char *dir;          /* made if it is missing */
    const char *endpoint;     /* of ipc; NULL for the socket in `dir` */
    const char *tcp_endpoint; /* beside that one; may be NULL */
    bool insecure;            /* TCP has no keys and no encryption, and everyone is an admin */

    /* 0 picks the default for each of these. */
    uint64_t max_jobs;      /* unfinished jobs; 10 million */
    uint64_t max_bytes;     /* of their inputs; 256 GiB */
    uint64_t segment_bytes; /* 1 GiB, or an eighth of the size to retain if that is less */
    int64_t heartbeat_us;   /* 500 ms; a worker is lost after ten without one */
    int64_t stall_us;       /* 60 s; see kq_core_options */

    kq_retention retention; /* all zero keeps everything */

    /* Called once it listens, with the TCP endpoint that it got, if any. May be NULL. */
    void (*on_ready)(void *data, const char *tcp_endpoint);
    void *data;
} kq_server_options;

/* Serves until SIGTERM or SIGINT, which give true. Call it before starting any thread. Another
 * broker on the folder or the endpoint is KQ_ERR_CONFLICT. */
bool kq_server_run(const kq_server_options *options, kq_error *err);
