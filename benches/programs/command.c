// Makes a driver a command, which reads its load from standard input and prints the answer.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

int main(void) {
    char *load = NULL;
    size_t capacity = 0;
    // A load is text, so this reads all of it.
    ssize_t length = getdelim(&load, &capacity, '\0', stdin);
    if (length < 0) {
        fputs("expected a load on standard input\n", stderr);
        return 1;
    }
    printf("%" PRIu64 "\n", answer(load, length));
    return 0;
}
