/* musl's atomic operations, as Wasm's instructions. It derives the others from these. */

#define a_cas(p, expected, value) __sync_val_compare_and_swap((volatile int *)(p), expected, value)
#define a_swap(p, value) __atomic_exchange_n((volatile int *)(p), value, __ATOMIC_SEQ_CST)
#define a_store(p, value) __atomic_store_n((volatile int *)(p), value, __ATOMIC_SEQ_CST)
#define a_fetch_add(p, value) __sync_fetch_and_add((volatile int *)(p), value)
#define a_fetch_and(p, value) __sync_fetch_and_and((volatile int *)(p), value)
#define a_fetch_or(p, value) __sync_fetch_and_or((volatile int *)(p), value)
#define a_barrier __sync_synchronize
#define a_crash __builtin_trap
#define a_ctz_32 __builtin_ctz
#define a_ctz_64 __builtin_ctzll
#define a_clz_32 __builtin_clz
#define a_clz_64 __builtin_clzll
