// Exceptions, and the parts of the standard library that reach the system.

#include "check.h"
#include <atomic>
#include <csetjmp>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <map>
#include <random>
#include <regex>
#include <sstream>
#include <thread>

struct Noisy {
  std::string name;
  ~Noisy() { std::cout << "~" << name << std::endl; }
};

struct Failure : std::runtime_error {
  using runtime_error::runtime_error;
};

static Noisy global{"global"};
static thread_local Noisy local{"thread's"};
static std::jmp_buf jump;

static void fail(int depth) {
  Noisy noisy{std::to_string(depth)};
  if (depth == 0) throw Failure("deep");
  try {
    fail(depth - 1);
  } catch (const std::logic_error &) {
    std::cout << "the wrong handler\n";
  } catch (...) {
    if (depth == 1) throw;
    std::throw_with_nested(std::out_of_range("outer"));
  }
}

static void terminate_with_7() { std::set_terminate([] { _exit(7); }); }

int main(int argc, char **argv) {
  if (argc > 1 && argv[1] == std::string("uncaught")) {
    terminate_with_7();
    throw Failure("uncaught");
  }
  try {
    fail(2);
  } catch (const std::exception &outer) {
    try {
      std::rethrow_if_nested(outer);
    } catch (const Failure &inner) {
      std::cout << outer.what() << " " << inner.what() << "\n";
    }
  }

  int caught = 0;
  for (int i = 0; i < 20000; i++) {
    try {
      std::map<int, int>().at(i);
    } catch (const std::out_of_range &) {
      caught++;
    }
  }
  CHECK(caught == 20000);

  if (!setjmp(jump)) {
    try {
      std::longjmp(jump, 1);
    } catch (...) {
      std::cout << "a jump was caught\n";
    }
  }

  std::packaged_task<void()> task([] { throw Failure(local.name); });
  auto future = task.get_future();
  std::thread(std::move(task)).join();
  try {
    future.get();
  } catch (const Failure &failure) {
    std::cout << failure.what() << "\n";
  }

  std::atomic<int> flag = 0;
  std::thread waker([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    flag = 1;
    flag.notify_all();
  });
  flag.wait(0);
  waker.join();

  std::filesystem::create_directories("a/b");
  std::ofstream("a/b/file") << 1.5 << " words";
  std::filesystem::copy("a/b/file", "a/copy");
  std::stringstream text;
  text << std::ifstream("a/copy").rdbuf();
  std::cout << std::regex_replace(text.str(), std::regex("[a-z]+"), "<$&>") << "\n";
  CHECK(std::filesystem::remove_all("a") == 4);
  std::random_device device;
  CHECK(device() != device() || device() != device());

  CHECK(in_child([] { terminate_with_7(); std::thread([] { throw 1; }).join(); }) == 7);
  CHECK(in_child([] { execl("./program", "program", "uncaught", nullptr); }) == 7);
}
