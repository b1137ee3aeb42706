/* A msghdr and a cmsghdr have the padding of a 64-bit Linux. With this, musl clears it. */

#include <limits.h>
#undef LONG_MAX
#define LONG_MAX LLONG_MAX
