#include_next <sys/socket.h>

/* See <bits/socket.h>. */
#undef __LONG_MAX
#define __LONG_MAX __LONG_MAX__

/* Control messages lie at multiples of 8 bytes. */
#undef CMSG_ALIGN
#define CMSG_ALIGN(len) (((len) + 7) & ~(size_t)7)
#undef __CMSG_LEN
#define __CMSG_LEN(cmsg) CMSG_ALIGN((cmsg)->cmsg_len)
