/* musl's allocator includes this. There is no dynamic linker, and so nothing to define. */
