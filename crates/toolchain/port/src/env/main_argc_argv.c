/* See main_void.c. */

#include <unistd.h>

int main(int, char **, char **);

weak int __main_argc_argv(int argc, char **argv)
{
	/* Through a pointer, the call is adapted to any other type, such as `void main()`. */
	int (*volatile function)(int, char **, char **) = main;
	return function(argc, argv, __environ);
}
