if(NOT VERBENA_SANITIZE)
  verbena_test(tutorial COMMAND /usr/bin/python3 -m pytest ${CMAKE_CURRENT_SOURCE_DIR} PLAIN)
endif()
