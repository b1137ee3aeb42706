/* The numbers are x86-64's, where Linux's header would choose x32's. */
#include <asm/unistd_64.h>

/* Where long has 32 bits, programs ask by this name for the fcntl whose offsets have 64. */
#if __SIZEOF_LONG__ == 4
#define __NR_fcntl64 __NR_fcntl
#endif
