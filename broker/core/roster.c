#include "broker/core/roster.h"

enum {
    PAGE_JOBS = 16 /* few enough that a job whose neighbours have ended wastes little */
};

struct kq_roster_page {
    uint64_t number; /* first: the key of roster->pages */
    size_t count;
    kq_job *jobs[PAGE_JOBS];
};

void kq_roster_init(kq_roster *roster)
{
    *roster =
        (kq_roster){.pages = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL)};
}

void kq_roster_clear(kq_roster *roster)
{
    g_hash_table_unref(roster->pages);
}

static kq_roster_page **place_at_hand(kq_roster *roster, uint64_t id)
{
    return &roster->at_hand[id / PAGE_JOBS % KQ_ROSTER_PAGES_AT_HAND];
}

static kq_roster_page *find_page(kq_roster *roster, uint64_t id)
{
    uint64_t number = id / PAGE_JOBS;
    kq_roster_page **page = place_at_hand(roster, id);
    if (!*page || (*page)->number != number)
        *page = g_hash_table_lookup(roster->pages, &number);
    return *page;
}

void kq_roster_add(kq_roster *roster, uint64_t id, kq_job *job)
{
    kq_roster_page *page = find_page(roster, id);
    if (!page) {
        page = g_new(kq_roster_page, 1);
        *page = (kq_roster_page){.number = id / PAGE_JOBS};
        g_hash_table_add(roster->pages, page);
        *place_at_hand(roster, id) = page;
    }
    page->jobs[id % PAGE_JOBS] = job;
    page->count++;
    roster->count++;
}

void kq_roster_remove(kq_roster *roster, uint64_t id)
{
    kq_roster_page *page = find_page(roster, id);
    page->jobs[id % PAGE_JOBS] = NULL;
    roster->count--;
    if (--page->count == 0)
        g_hash_table_remove(roster->pages, g_steal_pointer(place_at_hand(roster, id)));
}

kq_job *kq_roster_find(kq_roster *roster, uint64_t id)
{
    const kq_roster_page *page = find_page(roster, id);
    return page ? page->jobs[id % PAGE_JOBS] : NULL;
}

void kq_roster_prefetch(kq_roster *roster, uint64_t id)
{
    const kq_roster_page *page = *place_at_hand(roster, id);
    if (!page)
        return;
    __builtin_prefetch(page);
    __builtin_prefetch(&page->jobs[id % PAGE_JOBS]);
}

static int compare_pages(const void *left, const void *right)
{
    const kq_roster_page *a = left;
    const kq_roster_page *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

GPtrArray *kq_roster_list(const kq_roster *roster)
{
    GPtrArray *jobs = g_ptr_array_sized_new(roster->count);
    g_autoptr(GList) pages = g_list_sort(g_hash_table_get_keys(roster->pages), compare_pages);
    for (const GList *link = pages; link; link = link->next) {
        const kq_roster_page *page = link->data;
        for (size_t i = 0; i < PAGE_JOBS; i++)
            if (page->jobs[i])
                g_ptr_array_add(jobs, page->jobs[i]);
    }
    return jobs;
}
