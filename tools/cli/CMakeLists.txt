add_executable(samebits
  audit_command.cpp bench_command.cpp check_command.cpp compile_command.cpp doctor_command.cpp emulated_bench.cpp job.cpp main.cpp
  fuzz_command.cpp measure.cpp qualify_command.cpp qualify/cases.cpp qualify/load.cpp qualify/trials.cpp report.cpp run_command.cpp)
target_link_libraries(samebits PRIVATE samebits_fuzz CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(samebits PRIVATE SAMEBITS_VERSION="${PROJECT_VERSION}")
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1)
