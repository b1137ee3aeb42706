// Stands in for <setjmp.h>, which Debian's wasi-libc lacks, in both builds of Lua.
//
// Lua jumps only to raise an error or to yield. The load does neither, so here either ends the
// program.

#include <stdio.h>
#include <stdlib.h>

#define luai_jmpbuf int
#define LUAI_TRY(L, jump, action) { action }
#define LUAI_THROW(L, jump) (fprintf(stderr, "lua: %s\n", lua_tostring(L, -1)), abort())
