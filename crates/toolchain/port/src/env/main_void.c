/* clang gives main one of three names, by its parameters. The linker takes this file if the program
 * has no `int main(void)`, and main_argc_argv.c if it has none with two parameters either. */

#include "port.h"

int __main_argc_argv(int, char **);

weak int __main_void(void)
{
	return __main_argc_argv(__main_argc, __main_argv);
}
