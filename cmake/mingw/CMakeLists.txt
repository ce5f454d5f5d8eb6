# Compiles the portable code for Windows with MinGW-w64, to keep it portable. Nothing is linked, since os/ has no files
# for Windows yet. `./dev portable` runs this.
cmake_minimum_required(VERSION 3.22)
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
project(VerbenaPortable LANGUAGES CXX)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)

# The host's copies of these headers serve any system. They are linked one by one, to keep /usr/include off the path.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
foreach(name infiniband rdma fmt CLI nlohmann libdeflate.h)
  file(CREATE_LINK /usr/include/${name} ${PROJECT_BINARY_DIR}/include/${name} SYMBOLIC)
endforeach()
include_directories(SYSTEM include ${PROJECT_BINARY_DIR}/include)
include_directories(${root}/src ${root}/include)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers -Wno-subobject-linkage -Wa,-mbig-obj)
add_compile_definitions(WIN32_LEAN_AND_MEAN NOGDI VERSION="" VERBENA_LAYOUT_DIGEST=0)
# Windows lacks these two. They get Winsock's numbers.
add_compile_definitions(EUSERS=10068 ETOOMANYREFS=10059)

# Each folder as one file, as in the real build. With this off, it shows that each file includes all that it needs.
option(CMAKE_UNITY_BUILD "Compile each folder as one file" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${root}/src ${root}/src/*)
foreach(folder ${folders})
  file(GLOB sources CONFIGURE_DEPENDS ${root}/src/${folder}/*.cpp)  # Not those in a system's subfolder.
  if(sources)
    add_library(${folder} OBJECT ${sources})
  endif()
endforeach()
