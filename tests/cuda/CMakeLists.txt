add_subdirectory(simulator)

# Linking the simulator loads it, so the runtime's dlopen finds it by name, even where there is a real driver.
comet_test(cuda_simulated_test
  SOURCES codec_test.cpp device_test.cpp simulated_rig.cpp strictness_test.cpp stress_test.cpp
  LIBRARIES comet_runtime_suite comet_cuda comet_simulator)
target_compile_options(cuda_simulated_test PRIVATE -O0)

if(COMET_CUDA_VERSION)
  foreach(suite compiled gpu_check machine_code recipes_on_device tap waits)
    add_test(NAME cuda_${suite} COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python -m pytest -q
                                        ${CMAKE_CURRENT_SOURCE_DIR}/test_${suite}.py)
    set_tests_properties(cuda_${suite} PROPERTIES LABELS python ENVIRONMENT LIBCOMET_BUILD_DIR=${PROJECT_BINARY_DIR})
  endforeach()
endif()
