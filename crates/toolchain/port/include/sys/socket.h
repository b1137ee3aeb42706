#include_next <sys/socket.h>

/* See <bits/socket.h>. */
#undef __LONG_MAX
#define __LONG_MAX __LONG_MAX__

/* Control messages lie at multiples of 8 bytes. */
#undef CMSG_ALIGN
#define CMSG_ALIGN(len) (((len) + 7) & ~(size_t)7)
#undef __CMSG_LEN
#define __CMSG_LEN(cmsg) CMSG_ALIGN((cmsg)->cmsg_len)

/* musl's compares signed with unsigned, which stops a build under -Werror. */
#undef CMSG_NXTHDR
#define CMSG_NXTHDR(message, cmsg) \
	((cmsg)->cmsg_len >= sizeof(struct cmsghdr) \
		&& __CMSG_NEXT(cmsg) + sizeof(struct cmsghdr) <= __MHDR_END(message) \
		? (struct cmsghdr *)(void *)__CMSG_NEXT(cmsg) : (struct cmsghdr *)0)
