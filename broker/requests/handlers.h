/* A handler for each op of the wire protocol, by the file that it is in. */
#pragma once

#include "broker/requests/call.h"

kq_handler kq_handle_submit, kq_handle_run;                      /* submit.c */
kq_handler kq_handle_results, kq_handle_cancel, kq_handle_retry; /* job_ops.c */

kq_handler kq_handle_add_pipeline, kq_handle_use_pipeline; /* pipeline_ops.c */
kq_handler kq_handle_pipeline, kq_handle_pipelines;

kq_handler kq_handle_streams, kq_handle_stream, kq_handle_get_state; /* stream_ops.c */
kq_handler kq_handle_set_state, kq_handle_reset_stream;
kq_handler kq_handle_adopt_stream, kq_handle_close_stream;

kq_handler kq_handle_prune, kq_handle_erase; /* upkeep_ops.c */

kq_handler kq_handle_status, kq_handle_meters; /* queue_ops.c */
kq_handler kq_handle_set_queue, kq_handle_drain;

kq_handler kq_handle_keys, kq_handle_add_key, kq_handle_revoke_key; /* key_ops.c */

kq_handler kq_handle_jobs;                  /* listing.c */
kq_handler kq_handle_job, kq_handle_inputs; /* dossier.c */
kq_handler kq_handle_events;                /* log_ops.c */
