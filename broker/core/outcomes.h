/* What becomes of a job when an attempt ends, and who is charged for it. An outcome frees it. */
#pragma once

#include "broker/core/model.h"

/* An outcome that no attempt led to: cancelled, expired, or failed with `error`. */
void kq_job_end(kq_core *core, kq_job *job, kq_status status, const char *error);

/* The outcome of a leased job's attempt. The caller sets the status and what comes with it. */
void kq_job_conclude(kq_core *core, kq_job *job, kq_event *event);

/* Back to the queue, through no fault of its own. */
void kq_job_requeue(kq_core *core, kq_job *job);

/* It was one of several on a device that crashed. */
void kq_job_suspect(kq_core *core, kq_job *job);

/* Its whole worker or broker vanished, and nobody saw why. */
void kq_job_lose(kq_core *core, kq_job *job, const char *cause);

/* It alone caused a crash, passed its run limit or did not fit. */
void kq_job_charge(kq_core *core, kq_job *job, const char *cause);

/* "attempt 1: ...; attempt 2: ...", for a job that has been charged. Release with g_free. */
char *kq_job_causes(kq_core *core, const kq_job *job);
