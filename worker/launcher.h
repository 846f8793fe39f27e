/* Turns assignments into launches: cuts them where a stream repeats or memory runs out, keeps
 * several in flight, holds streams' state, and keeps the watch truthful. Every failure here means
 * that the device is lost. */
#pragma once

#include "worker/assignment.h"
#include "worker/shelf.h"
#include "worker/watch.h"

typedef struct kq_launcher kq_launcher;

kq_launcher *kq_launcher_new(kq_device *device, kq_shelf *shelf, kq_watch *watch);
void kq_launcher_free(kq_launcher *launcher); /* Nothing may be in flight, or the device is lost. */

size_t kq_launcher_flights(const kq_launcher *launcher);

/* Whether the assignment's next launch need not wait for earlier ones. */
bool kq_launcher_can_start(const kq_launcher *launcher, const kq_assignment *assignment);

/* Takes one step with it. Its pipeline, if it has one, must be on the shelf. */
bool kq_launcher_start(kq_launcher *launcher, kq_assignment *assignment, kq_error *err);

/* Waits for the oldest launch, and writes its reports. */
bool kq_launcher_finish(kq_launcher *launcher, kq_error *err);

/* Nothing may be in flight. */
void kq_launcher_forget_states(kq_launcher *launcher);

/* Tells the supervisor that all is well, if nothing is in flight. */
void kq_launcher_rest(kq_launcher *launcher);
