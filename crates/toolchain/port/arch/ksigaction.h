/* As thinwall_abi::layout::Sigaction. A handler returns as any function does, with no restorer. */
struct __attribute__((packed, aligned(4))) k_sigaction {
	void (*handler)(int);
	unsigned long long flags;
	void *restorer;
	unsigned mask[2];
};

#define __restore NULL
#define __restore_rt NULL
