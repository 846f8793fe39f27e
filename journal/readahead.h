/* A journal for long passes of many small reads, in memory that does not grow. */
#pragma once

#include "journal/journal.h"

/* As kq_journal_open. Nothing else in this process may have the folder's journal open. */
kq_journal *kq_journal_open_readahead(const char *dir, kq_error *err);

/* Another handle on such a journal, for another thread. They may be closed in any order. */
kq_journal *kq_journal_share_readahead(const kq_journal *journal);
