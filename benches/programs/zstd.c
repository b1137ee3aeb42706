// Compresses text at the default level, restores it, and sums up the frame's size and its end.

#include <stdio.h>
#include <stdlib.h>

#include "driver.h"
#include "zstd.h"

static void require(int holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "zstd: %s\n", otherwise);
        abort();
    }
}

static size_t checked(size_t result) {
    require(!ZSTD_isError(result), ZSTD_getErrorName(result));
    return result;
}

uint64_t answer(const char *load, size_t length) {
    size_t capacity = ZSTD_compressBound(length);
    char *frame = malloc(capacity);
    char *restored = malloc(length);
    ZSTD_CCtx *context = ZSTD_createCCtx();
    require(frame && restored && context, "out of memory");

    // The frame then ends with a hash of the text, which decompression verifies.
    checked(ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1));
    size_t size = checked(ZSTD_compress2(context, frame, capacity, load, length));
    require(checked(ZSTD_decompress(restored, length, frame, size)) == length, "text was lost");
    uint64_t sum = checksum(size, frame + size - 4, 4);

    ZSTD_freeCCtx(context);
    free(restored);
    free(frame);
    return sum;
}
