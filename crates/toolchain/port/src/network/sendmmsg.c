#define _GNU_SOURCE
#include "wide_long.h"
#include "src/network/sendmmsg.c"
