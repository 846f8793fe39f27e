/* Zeroed memory that lies in huge pages, if the host has them. */
#pragma once

#include <stddef.h>

/* `size` is a multiple of 2 MiB. Only what is touched takes up memory. */
void *kq_huge_pages_new(size_t size);
void kq_huge_pages_free(void *memory, size_t size); /* Accepts NULL. */
