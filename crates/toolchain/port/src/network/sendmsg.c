#include "wide_long.h"
#include "src/network/sendmsg.c"
