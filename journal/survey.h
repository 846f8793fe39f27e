/* Reads every record of a journal, and carries on past damage to say all that is wrong. */
#pragma once

#include "journal/journal.h"

typedef enum {
    KQ_PAYLOAD_SOUND,
    KQ_PAYLOAD_GONE, /* pruned, or left out by a salvage */
    KQ_PAYLOAD_DAMAGED,
} kq_payload_health;

typedef struct {
    /* For each sound event, with the health of its kq_event_payloads. May be NULL. */
    void (*on_event)(const kq_event *event, const kq_payload_health *health, void *data);

    /* `lost_bytes` is the most that can have held events, and 0 for damage to a payload. */
    void (*on_damage)(const char *description, uint64_t lost_bytes, void *data);

    /* After each block or so. May be NULL. */
    void (*on_progress)(uint64_t block, uint64_t end_block, void *data);
    void *data;
} kq_surveyor;

typedef struct {
    uint64_t events;
    uint64_t bytes;
    uint64_t damage;
} kq_survey_totals;

/* Adds to `totals`. The journal's storage must be segments. */
void kq_survey(kq_journal *journal, uint64_t first_block, uint64_t end_block,
               const kq_surveyor *surveyor, kq_survey_totals *totals);

/* Opens as kq_journal_open, or else reports why not as damage and opens what there is. */
kq_journal *kq_survey_open(const char *dir, const kq_surveyor *surveyor, kq_survey_totals *totals,
                           kq_error *err);
