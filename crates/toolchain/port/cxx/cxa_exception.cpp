// libc++abi's file, which any program that throws links, and with it the handler of last resort.
// Wasm unwinds without first looking for a handler, so nothing else would call std::terminate.

#include <libcxxabi/src/cxa_exception.cpp>

extern "C" int __run_outermost(int (*function)(void *), void *argument) {
  try {
    return function(argument);
  } catch (...) {
    std::terminate();
  }
}
