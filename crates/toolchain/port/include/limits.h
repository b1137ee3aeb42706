#include_next <limits.h>

/* musl takes a ssize_t for a long. */
#ifdef SSIZE_MAX
#undef SSIZE_MAX
#define SSIZE_MAX __PTRDIFF_MAX__
#endif
