/* Our <sys/sem.h> has a macro of this name. */

#include <sys/sem.h>
#undef semctl
#include "src/ipc/semctl.c"
