#include <future>
#include <iostream>

int main() {
  try {
    std::async([] { throw std::runtime_error("Hello from a thread"); }).get();
  } catch (const std::exception &error) {
    std::cout << error.what() << '\n';
  }
}
