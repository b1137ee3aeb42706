/* The numbers are x86-64's, where Linux's header would choose x32's. */
#include <asm/unistd_64.h>
