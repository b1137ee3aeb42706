// Runs SQL on a new database in memory, and sums up the rows that it selects.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "sqlite3.h"

static int add_row(void *state, int columns, char **values, char **names) {
    uint64_t *sum = state;
    for (int i = 0; i < columns; i++) {
        const char *value = values[i] ? values[i] : "NULL";
        *sum = checksum(*sum, value, strlen(value) + 1);
    }
    return 0;
}

uint64_t answer(const char *load, size_t length) {
    sqlite3 *database;
    uint64_t sum = 0;
    if (sqlite3_open(":memory:", &database) || sqlite3_exec(database, load, add_row, &sum, NULL)) {
        fprintf(stderr, "sqlite: %s\n", sqlite3_errmsg(database));
        abort();
    }
    sqlite3_close(database);
    return sum;
}
