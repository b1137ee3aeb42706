bin_PROGRAMS = hello
TESTS = hello
