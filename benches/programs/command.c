// Makes a driver a command, which reads its load from standard input and prints the answer.
// If a zero byte ends the load, it does so again for each further byte.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

int main(void) {
    char *load = NULL;
    size_t capacity = 0;
    // A load is text, so this reads all of it.
    if (getdelim(&load, &capacity, '\0', stdin) < 0) {
        fputs("expected a load on standard input\n", stderr);
        return 1;
    }
    size_t length = strlen(load);
    do {
        printf("%" PRIu64 "\n", answer(load, length));
        fflush(stdout);
    } while (getchar() != EOF);
    return 0;
}
