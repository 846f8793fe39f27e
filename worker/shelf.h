/* The pipelines that an executor holds. Weights travel once, and then live on the device. */
#pragma once

#include <glib.h>

#include "common/work.h"
#include "kernels/device.h"

typedef struct kq_shelf kq_shelf;

kq_shelf *kq_shelf_new(kq_device *device);
void kq_shelf_free(kq_shelf *shelf);

bool kq_shelf_has(const kq_shelf *shelf, const kq_content_id *version);
void kq_shelf_put(kq_shelf *shelf, const kq_supply *supply, GBytes *data);

/* Loads it on first use. A version that fails to load is dropped, to be fetched afresh. */
kq_model *kq_shelf_model(kq_shelf *shelf, const kq_content_id *version, kq_error *err);

/* Drops all but the `keep` most recently used, and says whether there were any. Nothing may be in
 * flight. */
bool kq_shelf_trim(kq_shelf *shelf, size_t keep);
