/* See <stdarg.h>. */
const long long __no_va_args[8];
