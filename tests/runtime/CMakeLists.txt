# What must hold on every device. A test program adds the `make_rig` of its own.
add_library(comet_runtime_suite OBJECT core_test.cpp device_test.cpp lifetime_test.cpp moving_test.cpp)
target_link_libraries(comet_runtime_suite PUBLIC comet_runtime comet_codec_samples GTest::gmock)
target_compile_options(comet_runtime_suite PRIVATE -O0)

comet_test(runtime_test SOURCES host_rig.cpp host_test.cpp in_flight_test.cpp peak_test.cpp record_test.cpp system_memory_test.cpp
           LIBRARIES comet_runtime_suite)
comet_test(step_graph_test SOURCES step_graph_test.cpp rest_order_test.cpp use_order_test.cpp LIBRARIES comet_runtime)
comet_test(allocation_test SOURCES allocation_test.cpp LIBRARIES comet_runtime)
