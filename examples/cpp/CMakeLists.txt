cmake_minimum_required(VERSION 3.20)
project(samebits_cpp_example CXX)

find_package(samebits REQUIRED)
add_executable(train_step train_step.cpp)
target_compile_features(train_step PRIVATE cxx_std_17)
target_link_libraries(train_step PRIVATE samebits::samebits)
