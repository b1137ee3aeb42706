/* Each of these becomes one instruction. They are weak because a program may replace any one. */

#include <math.h>

#define INSTRUCTION(name) \
	weak double name(double x) { return __builtin_##name(x); } \
	weak float name##f(float x) { return __builtin_##name##f(x); }

INSTRUCTION(ceil)
INSTRUCTION(floor)
INSTRUCTION(rint)
INSTRUCTION(sqrt)
INSTRUCTION(trunc)
