/* Opens every file of /files that it can, and leaves a child for the timeout to kill. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    char path[32];
    if (fork() == 0) {
        sleep(20);
        return puts("outlived");
    }
    for (int n = 0; sprintf(path, "/files/%d", n) && open(path, O_RDONLY) >= 0; n++) {}
    while (dup(1) >= 0) {}
    write(1, "full\n", 5);
    pause();
}
