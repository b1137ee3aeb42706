#include <stdio.h>

int main(int argc, char **argv)
{
	printf("Hello, %s\n", argc > 1 ? argv[1] : "world");
}
