// Makes a driver a WASI reactor or a shared library, which can run its load again and again.

#include <stdlib.h>

#include "driver.h"

static char *load;
static size_t load_length;

// Never called. This file is linked first, so the function's length shifts all other code.
EXPORT(padding) void padding(volatile int *sink) {
#pragma clang loop unroll(full)
    for (int i = 0; i <= PADDING; i++) {
        *sink = i;
    }
}

// Returns a buffer that the caller fills with the load. A zero byte follows it.
EXPORT(reserve) char *reserve(uint32_t length) {
    free(load);
    load = calloc(length + 1, 1);
    if (!load) {
        abort();
    }
    load_length = length;
    return load;
}

EXPORT(run) uint64_t run(void) {
    return answer(load, load_length);
}
