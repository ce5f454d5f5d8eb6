if(VERBENA_SANITIZE)
  return()
endif()

set(pytest COMMAND /usr/bin/python3 -m pytest)
foreach(name dapl iser librpma qemu tools)
  verbena_test(applications.${name} ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py PLAIN LABELS long)
endforeach()
verbena_test(applications.ceph ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_ceph.py PLAIN ROOT LABELS long)
