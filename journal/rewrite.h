/* Writes segment files anew with less in them. What stays keeps its address, so that every
 * reference to it, and the index, hold good. */
#pragma once

#include "journal/segment.h"

/* Builds one file, which has its name only once it is whole and durable. */
typedef struct kq_builder kq_builder;

kq_builder *kq_builder_new(const char *folder, const kq_segment_name *name, kq_error *err);

/* Adds bytes as they are, at rising addresses. They must lie within one block. */
bool kq_builder_add(kq_builder *builder, const kq_run *run, kq_error *err);

/* Copies whole events, or payloads, from the storage. Parts that are already gone are left out. */
bool kq_builder_copy(kq_builder *builder, kq_storage *storage, kq_extent extent, kq_error *err);

/* Frees the builder. Only if `ok`, it first puts the file in place and completes `name`. */
bool kq_builder_finish(kq_builder *builder, bool ok, kq_segment_name *name, kq_error *err);

/* A set of extents: a GArray of kq_extent. Adding joins a neighbour where that is cheap; tidying
 * sorts them and joins the rest. */
GArray *kq_extents_new(void);
void kq_extents_add(GArray *extents, kq_extent extent);
void kq_extents_tidy(GArray *extents);

/* Both take tidy extents, and the writable segments, and may run beside their other users. */

/* Replaces all the segments before `end_block` by one that holds only these. */
bool kq_segments_keep(kq_storage *storage, uint64_t end_block, const GArray *extents,
                      kq_error *err);

/* Replaces each segment that holds any of these by one that does not. */
bool kq_segments_drop(kq_storage *storage, const GArray *extents, kq_error *err);
