/* <sys/socket.h> chooses its layouts and options by this, and the interface has those of a 64-bit
 * Linux. Our wrapper of that header puts the true value back. */
#undef __LONG_MAX
#define __LONG_MAX __LONG_LONG_MAX__
