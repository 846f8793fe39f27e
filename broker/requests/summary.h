/* A job in brief, as `jobs` lists it and `job` begins. */
#pragma once

#include "broker/requests/call.h"

/* `accepted` must be the event last read from the journal, and its strings do not outlive this. */
bool kq_summarise_job(const kq_call *call, const kq_event *accepted, kq_collection *map,
                      kq_error *err);

/* Only what it takes to gather a group's results. Reads nothing from the journal. */
void kq_identify_job(const kq_call *call, const kq_accepted_event *job, kq_collection *map);
