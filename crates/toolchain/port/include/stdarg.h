#include_next <stdarg.h>

/* A call without variable arguments passes a null va_list. Wrappers of fcntl and ioctl read an
 * argument regardless, which is harmless elsewhere and would fault here. So they get zeroes. */
extern const long long __no_va_args[8];
#undef va_start
#define va_start(list, last) \
	(__builtin_va_start(list, last), (void)((list) || ((list) = (va_list)__no_va_args)))
