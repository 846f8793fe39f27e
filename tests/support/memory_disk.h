/* A journal's storage in memory. It outlives the brokers that open it. */
#pragma once

#include <glib.h>

#include "journal/storage.h"

typedef struct {
    kq_storage storage;
    GPtrArray *blocks;
} memory_disk;

void memory_disk_init(memory_disk *disk);
void memory_disk_clear(memory_disk *disk);

/* As a broker that starts now would see it. */
kq_storage *memory_disk_open(memory_disk *disk);
