/* Copies all that is sound in a damaged journal to a new data folder. */
#pragma once

#include "journal/survey.h"

/* `dest` must be an empty folder. The surveyor's on_damage hears of all that is left out, and what
 * follows from it. The old folder is not changed. */
bool kq_salvage(const char *dir, const char *dest, const kq_surveyor *surveyor,
                kq_survey_totals *totals, kq_error *err);
