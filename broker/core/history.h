/* Finished jobs, and how they leave the ledger. */
#pragma once

#include "broker/core/model.h"

/* As the ledger has it, or pruned. */
kq_status kq_job_status(const kq_core *core, uint64_t id);
bool kq_job_check_present(const kq_core *core, uint64_t id, kq_error *err);

/* Removes all trace of a finished job but `mark`, which is KQ_UNKNOWN or KQ_ERASED. */
void kq_forget_job(kq_core *core, const kq_accepted_event *job, kq_status mark);

/* Journals how far back the journal reaches, with the last id. */
void kq_restate_reach(kq_core *core, kq_compacted_event reach);
