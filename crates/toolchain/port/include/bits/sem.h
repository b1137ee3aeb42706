/* As thinwall_abi::layout::SemidDs. */
struct semid_ds {
	struct ipc_perm sem_perm;
	time_t sem_otime, sem_ctime;
	unsigned short sem_nsems, __padding[3];
	long long __reserved[2];
};
