if(VERBENA_SANITIZE)
  return()
endif()

add_executable(load_by_name load_by_name.cpp)
target_link_libraries(load_by_name PRIVATE ${CMAKE_DL_LIBS})

# One ctest entry for each file.
file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${file})
  verbena_test(clients.${name} COMMAND /usr/bin/python3 -m pytest ${file} PLAIN SPINS TIMEOUT 400)
endforeach()
