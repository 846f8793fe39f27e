/* The unfinished jobs by id. Neighbours share a page, and the pages of a run of ids are at hand,
 * so most lookups cost no hashing. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct kq_job kq_job;
typedef struct kq_roster_page kq_roster_page;

enum {
    KQ_ROSTER_PAGES_AT_HAND = 8192
};

typedef struct {
    size_t count;
    GHashTable *pages;
    kq_roster_page *at_hand[KQ_ROSTER_PAGES_AT_HAND]; /* by number, modulo their count */
} kq_roster;

void kq_roster_init(kq_roster *roster);
void kq_roster_clear(kq_roster *roster); /* leaves the jobs themselves */

void kq_roster_add(kq_roster *roster, uint64_t id, kq_job *job);
void kq_roster_remove(kq_roster *roster, uint64_t id); /* It must be there. */
kq_job *kq_roster_find(kq_roster *roster, uint64_t id);
void kq_roster_prefetch(kq_roster *roster, uint64_t id);

/* By rising id. Release with g_ptr_array_unref. */
GPtrArray *kq_roster_list(const kq_roster *roster);
