/* LLVM's unwinder, for C++'s exceptions and Rust's panics. */

#define NDEBUG
#define _LIBUNWIND_HIDE_SYMBOLS
#include "../../libunwind/src/Unwind-wasm.c"

/* clang 19 defines the tag wherever it is used. Later ones leave that to a library. */
#if __clang_major__ > 19
__asm__(".weak __cpp_exception\n.tagtype __cpp_exception i32\n__cpp_exception:");
#endif

/* Wasm cannot walk its own stack, so a backtrace has no frames. */
_Unwind_Reason_Code _Unwind_Backtrace(_Unwind_Trace_Fn visit, void *argument)
{
	return _URC_END_OF_STACK;
}
