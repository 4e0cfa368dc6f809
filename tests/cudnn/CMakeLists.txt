if(NOT TARGET cudnn_train)
  return()
endif()

# Each has the real library's name and symbol version, in a folder that a test puts on LD_LIBRARY_PATH.
function(simulated_library name version)
  add_library(simulated_${name} SHARED ${ARGN})
  set_target_properties(simulated_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                                                     LIBRARY_OUTPUT_DIRECTORY simulated)
  target_link_libraries(simulated_${name} PRIVATE nvidia_headers comet_simulator)
  target_compile_options(simulated_${name} PRIVATE -O0)
  target_link_options(simulated_${name} PRIVATE LINKER:--default-symver)
endfunction()

math(EXPR major "${COMET_CUDA_VERSION} / 1000")
simulated_library(cudart ${major} simulated/cudart.cpp simulated/example_kernels.cpp)
simulated_library(cudnn 9 simulated/cudnn.cpp simulated/kernels.cpp)
simulated_library(cupti 13 simulated/cupti.cpp)
simulated_library(cublas ${major} simulated/cublas.cpp)
simulated_library(curand 10 simulated/curand.cpp)
simulated_library(nccl 2 simulated/nccl.cpp)
set_source_files_properties(simulated/kernels.cpp simulated/example_kernels.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_executable(cudnn_scenarios constants.cpp scenarios.cpp)
target_link_libraries(cudnn_scenarios PRIVATE cudnn_network Threads::Threads)
# Not as a library, or CMake would look for a run path that orders the simulated libraries and NVIDIA's.
target_link_options(cudnn_scenarios PRIVATE LINKER:--no-as-needed
                    $<TARGET_FILE:simulated_cublas> LINKER:-rpath-link,$<TARGET_FILE_DIR:comet_simulator>)
add_dependencies(cudnn_scenarios simulated_cublas)
add_library(late_library MODULE late_library.cpp)
target_link_libraries(late_library PRIVATE nvidia_headers ${LIBCOMET_DRIVER_STUB})
target_compile_definitions(cudnn_scenarios PRIVATE LATE_LIBRARY="$<TARGET_FILE:late_library>")
add_dependencies(cudnn_scenarios late_library)
add_executable(cudnn_gradients gradients.cpp)
target_link_libraries(cudnn_gradients PRIVATE cudnn_network)
foreach(program cudnn_scenarios cudnn_gradients)
  target_link_options(${program} PRIVATE LINKER:--enable-new-dtags)
endforeach()

# These link to NVIDIA's own libraries, and run with no GPU.
cmake_path(GET LIBCOMET_CUDART PARENT_PATH libraries)
add_library(real_libraries OBJECT real_libraries.cpp)
target_link_libraries(real_libraries PUBLIC nvidia_headers ${LIBCOMET_CUDNN})
target_compile_options(real_libraries PRIVATE -O0)
add_executable(real_shared)
target_link_libraries(real_shared PRIVATE real_libraries ${LIBCOMET_CUDART})
add_executable(real_static)
target_link_libraries(real_static PRIVATE real_libraries ${libraries}/libcudart_static.a)
add_library(recording_driver SHARED recording_driver.cpp)
set_target_properties(recording_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY recording)
target_link_options(recording_driver PRIVATE LINKER:-Bsymbolic-functions)

add_test(NAME cudnn_tap COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(cudnn_tap PROPERTIES LABELS python ENVIRONMENT
                     "LIBCOMET_BUILD_DIR=${PROJECT_BINARY_DIR};LIBCOMET_CUDA_INCLUDE=${COMET_CUDA_BIN}/../include;LIBCOMET_CUDNN_INCLUDE=${LIBCOMET_CUDNN_INCLUDE}")
