add_subdirectory(simulator)

add_library(simulated_torch_allocator SHARED torch_allocator.cpp)
set_target_properties(simulated_torch_allocator PROPERTIES OUTPUT_NAME c10_cuda)
target_link_libraries(simulated_torch_allocator PRIVATE comet_simulator)
set(last_resort ${PROJECT_SOURCE_DIR}/interposer/torch/memory/imports.cpp
                ${PROJECT_SOURCE_DIR}/interposer/torch/memory/last_resort.cpp)

# Linking the simulator loads it, so the runtime's dlopen finds it by name, even where there is a real driver.
comet_test(cuda_simulated_test
  SOURCES codec_test.cpp device_test.cpp simulated_rig.cpp strictness_test.cpp stress_test.cpp tier_test.cpp
          ${last_resort}
  LIBRARIES comet_runtime_suite comet_cuda comet_simulator simulated_torch_allocator)
target_compile_options(cuda_simulated_test PRIVATE -O0)

if(COMET_CUDA_VERSION)
  foreach(suite compiled fitting gpu_check machine_code recipes_on_device tap waits)
    add_test(NAME cuda_${suite} COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python -m pytest -q
                                        ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
    set_tests_properties(cuda_${suite} PROPERTIES LABELS python ENVIRONMENT LIBCOMET_BUILD_DIR=${PROJECT_BINARY_DIR})
  endforeach()
endif()
