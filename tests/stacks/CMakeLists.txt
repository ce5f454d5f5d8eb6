if(VERBENA_SANITIZE)
  return()
endif()

foreach(stack libfabric ucx open_mpi gloo fio)
  verbena_test(stacks.${stack} COMMAND /usr/bin/python3 -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/test_${stack}.py
    PLAIN SPINS LABELS long TIMEOUT 900)
endforeach()
verbena_test(stacks.newest COMMAND /usr/bin/python3 -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/test_newest.py
  PLAIN SPINS LABELS conda TIMEOUT 900)
verbena_linted_program(mpi_check mpi.h)
verbena_linted_program(gloo_allreduce gloo/config.h)
