cmake_minimum_required(VERSION 3.22)
project(libcomet VERSION 0.1.0 LANGUAGES CXX)

option(LIBCOMET_TESTS "Build the tests and benchmarks" ON)
set(LIBCOMET_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

# Not lib64 or a multiarch directory, so that a prefix looks the same on every system.
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go, under the prefix")
include(GNUInstallDirs)
include(cmake/options.cmake)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/embed.cmake)

# Lowest layer first. Each links only to layers before it.
add_subdirectory(config)
add_subdirectory(codec)
add_subdirectory(policy)
add_subdirectory(profiler)
add_subdirectory(runtime)
add_subdirectory(interposer)
add_subdirectory(cli)

include(cmake/install.cmake)

if(LIBCOMET_TESTS)
  enable_testing()
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/offload)  # An `offload_dir` on a real disk, for tests and benchmarks.
  if(COMET_CUDA_VERSION AND TARGET comet_cuda_tap)
    add_subdirectory(examples/cudnn)
  endif()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
