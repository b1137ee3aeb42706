cmake_minimum_required(VERSION 3.20)
project(hello C CXX)
find_package(Threads REQUIRED)

add_executable(hello hello.c)
add_executable(hello-cxx hello.cpp)
target_link_libraries(hello-cxx Threads::Threads)

enable_testing()
add_test(NAME c COMMAND hello)
add_test(NAME cxx COMMAND hello-cxx)
