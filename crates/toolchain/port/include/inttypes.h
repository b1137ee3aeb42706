#include_next <inttypes.h>

/* On Wasm, intptr_t is a long if that has 4 bytes. */
#if __SIZEOF_LONG__ == 4
#undef __PRIPTR
#define __PRIPTR "l"
#endif
