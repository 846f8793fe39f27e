/* Turns a journal's selected jobs into cues, with the versions and states that they need. */
#pragma once

#include "tools/replay/cue.h"
#include "tools/replay/selection.h"

typedef struct {
    const char *dir;
    kq_selection selection;
    size_t max_slots;      /* states that are kept from job to job; 0 picks a default */
    bool keeps_all_states; /* however many and large they are */
} kq_reader_options;

/* Only reads the folder, so it is safe beside a live broker. Selecting nothing is an error, unless
 * the journal has nothing to select. */
kq_cue_source kq_reader_source(const kq_reader_options *options);
