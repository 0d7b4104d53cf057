cmake_minimum_required(VERSION 3.20)
project(samebits_c_example C)

find_package(samebits REQUIRED)
add_executable(run_bundle run_bundle.c)
target_link_libraries(run_bundle PRIVATE samebits::samebits_runtime)
