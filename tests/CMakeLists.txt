include(support/Testing.cmake)

# Sanitized libraries load only into sanitized programs, so tests of outside programs run in the release build alone.
foreach(folder support unit conformance local connections agent roce tools diagnostics nd sockets clients stacks
               applications containers guest stress tutorial)
  add_subdirectory(${folder})
endforeach()
