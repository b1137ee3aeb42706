// What the driver of each program provides.

#include <stddef.h>
#include <stdint.h>

#ifdef __wasm__
#define EXPORT(name) __attribute__((export_name(#name)))
#else
#define EXPORT(name) __attribute__((visibility("default")))
#endif

// Runs a load, which a zero byte follows, and returns a checksum of its results. A failure is
// reported on standard error, and aborts.
uint64_t answer(const char *load, size_t length);

// Adds bytes to a checksum, by FNV-1a.
static inline uint64_t checksum(uint64_t sum, const void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) {
        sum = (sum ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    }
    return sum;
}
