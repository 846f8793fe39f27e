/* Disk space that the broker has claimed in the file DIR/reserve, so that jobs which it has
 * accepted can finish, and the journal can be pruned, whoever else fills the disk. */
#pragma once

#include <stdint.h>

#include "common/error.h"

typedef struct kq_reserve kq_reserve;

kq_reserve *kq_reserve_open(const char *dir, kq_error *err);
void kq_reserve_close(kq_reserve *reserve); /* Accepts NULL. The space stays claimed. */

/* Brings the claim in line with what accepted work may yet write, and returns the bytes that are
 * left for new work. */
uint64_t kq_reserve_adjust(kq_reserve *reserve, uint64_t owed_bytes);

/* If a write failed for want of space and the reserve has some, gives it up and says to try again.
 * Any thread may call it. */
bool kq_reserve_relieve(kq_reserve *reserve, const kq_error *failure);
