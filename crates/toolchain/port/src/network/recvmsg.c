#include "wide_long.h"
#include "src/network/recvmsg.c"
