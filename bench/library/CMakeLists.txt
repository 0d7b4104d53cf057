if(TARGET stand_in_hip)
  add_executable(library_bench main.c)
  target_link_libraries(library_bench PRIVATE libsamebits stand_in_hip)
endif()
