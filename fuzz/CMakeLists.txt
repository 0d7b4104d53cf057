samebits_library(fuzz
  SOURCES attention.cpp campaign.cpp case.cpp choices.cpp draft.cpp index_maps.cpp terms.cpp trial.cpp
  PUBLIC samebits_check)

samebits_library(fuzz_readers SOURCES readers/readers.cpp PUBLIC samebits_eager samebits_launch)

if(SAMEBITS_SANITIZE)
  foreach(library frontend tensors eager launch)
    target_compile_options(samebits_${library} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  foreach(reader Graph Expression Safetensors Bundle)
    string(TOLOWER fuzz-${reader} program)
    add_executable(${program} readers/libfuzzer.cpp)
    target_compile_definitions(${program} PRIVATE SAMEBITS_FEED=feed${reader})
    target_link_libraries(${program} PRIVATE samebits_fuzz_readers)
    target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
