/* siginfo_t has the layout of a 64-bit Linux. Its only members of type clock_t are 8 bytes wide,
 * and so give the union around them its offset of 16. */
#define __NEED_clock_t
#include <bits/alltypes.h>
#pragma push_macro("clock_t")
#define clock_t long long
#include_next <signal.h>
#pragma pop_macro("clock_t")

/* It follows a si_band of 8 bytes. */
#ifdef si_fd
#undef si_fd
#define si_fd si_status
#endif
