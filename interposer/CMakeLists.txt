# Every child process inherits the preload, so it depends on libc alone.
add_library(comet SHARED preload.cpp)
target_compile_options(comet PRIVATE -fno-exceptions -fno-rtti -fno-sanitize=all)
target_link_options(comet PRIVATE -fno-sanitize=all LINKER:--as-needed LINKER:-z,defs)
file(READ torch/comet_runtime/_watch_import.py WATCH_IMPORT)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS torch/comet_runtime/_watch_import.py)
file(CONFIGURE OUTPUT watch_import.inc CONTENT "R\"python(@WATCH_IMPORT@)python\"" @ONLY)
target_include_directories(comet PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# The core exports each tap's entry point and nothing else, and brings its own C++ library: the host has its own.
add_library(comet_core SHARED entry.cpp)
target_link_libraries(comet_core PRIVATE comet_runtime comet_cuda comet_kernels ${CMAKE_DL_LIBS})
target_link_options(comet_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:-z,nodelete -static-libstdc++)
# That library brings in std::random_device, which nothing calls, and whose arc4random asks for glibc 2.36.
target_link_options(comet_core PRIVATE LINKER:--gc-sections)

add_subdirectory(torch)

# The trampolines are in x86-64 assembly. Elsewhere there is no CUDA tap.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_subdirectory(cuda)
endif()

set_target_properties(comet comet_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/torch/comet_runtime ${PROJECT_BINARY_DIR}/comet_runtime SYMBOLIC)
