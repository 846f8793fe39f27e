/* Keeps count of what jobs need of their parents, so that no parent is pruned or erased too soon.
 */
#pragma once

#include "broker/core/model.h"

/* Each follows the child's event of that name. */
void kq_kinship_accepted(kq_core *core, const kq_accepted_event *child);
void kq_kinship_finished(kq_core *core, const kq_accepted_event *child, const kq_event *finished);
void kq_kinship_forgotten(kq_core *core, const kq_accepted_event *child, kq_status status);

/* Whether a child with that status may yet have to run, and read its parents for that. */
bool kq_kinship_holds(const kq_accepted_event *child, kq_status status);
