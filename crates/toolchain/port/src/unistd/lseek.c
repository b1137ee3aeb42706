/* The result does not fit in a long. */

#include <unistd.h>
#include "syscall.h"

off_t __lseek(int fd, off_t offset, int whence)
{
	off_t result = __syscall(SYS_lseek, fd, offset, whence);
	return result < 0 && result > -4096 ? __syscall_ret(result) : result;
}

weak_alias(__lseek, lseek);
