/* A journal's storage in memory. It outlives the brokers that open it. */
#pragma once

#include <glib.h>

#include "journal/storage.h"

typedef struct {
    kq_storage storage;
    GPtrArray *blocks;
} sim_disk;

void sim_disk_init(sim_disk *disk);
void sim_disk_clear(sim_disk *disk);

/* As a broker that starts now would see it. */
kq_storage *sim_disk_open(sim_disk *disk);
