/* A thread that does slow writes in the order given, so that the broker's loop need not wait. */
#pragma once

#include <stddef.h>

#include "common/error.h"

typedef struct kq_background kq_background;
typedef bool kq_chore(void *item, void *data, kq_error *err);

/* `wake_fd` is an eventfd that is signalled after each item. */
kq_background *kq_background_new(const char *name, kq_chore *chore, void *data, int wake_fd);

/* Waits for the thread. Items that were not collected go to `free_item`, which may be NULL. */
void kq_background_free(kq_background *background, void (*free_item)(void *));

void kq_background_push(kq_background *background, void *item);

/* Does the item on this thread instead, and wakes nobody. There must be no other. */
void kq_background_perform(kq_background *background, void *item);
size_t kq_background_count(const kq_background *background); /* pushed and not collected */

/* Sets `item` to the oldest one if it is done, else to NULL. Fails once an item has: nothing
 * after that one is attempted. */
bool kq_background_collect(kq_background *background, void **item, kq_error *err);
