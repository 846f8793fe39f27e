#include "journal/huge_pages.h"

#include <glib.h>
#include <stdint.h>
#include <sys/mman.h>

#include "common/limits.h"

#define HUGE_PAGE_BYTES (2 * KQ_MIB)

/* Not every kernel aligns a mapping, so this maps more and gives back both ends. */
void *kq_huge_pages_new(size_t size)
{
    char *mapping = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        g_error("out of memory");
    size_t head_bytes = -(uintptr_t)mapping % HUGE_PAGE_BYTES;
    char *memory = mapping + head_bytes;
    if (head_bytes > 0)
        munmap(mapping, head_bytes);
    munmap(memory + size, HUGE_PAGE_BYTES - head_bytes);
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

void kq_huge_pages_free(void *memory, size_t size)
{
    if (memory)
        munmap(memory, size);
}
