#include "journal/direct.h"

#include <fcntl.h>

ssize_t kq_write_direct(int fd, const struct iovec *parts, int count, off_t offset)
{
    int flags = fcntl(fd, F_GETFL);
    if (fcntl(fd, F_SETFL, flags | O_DIRECT) != 0)
        return -1;
    ssize_t size = pwritev2(fd, parts, count, offset, 0);
    return fcntl(fd, F_SETFL, flags) == 0 ? size : -1;
}
