/* The journal's events as clients see them. */
#pragma once

#include "broker/requests/call.h"

/* Adds the event's fields to the map. Reads nothing from the journal. */
void kq_describe_event(const kq_call *call, const kq_event *event, kq_collection *map);

/* The part of an acceptance that says where its job belongs. */
void kq_describe_labels(const kq_call *call, const kq_accepted_event *job, kq_collection *map);
