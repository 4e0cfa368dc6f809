comet_test(policy_test SOURCES auto_test.cpp drift_test.cpp formulas_test.cpp layer_noise_test.cpp
                               policy_test.cpp schedule_test.cpp
           LIBRARIES comet_policy)
comet_test(probe_test SOURCES probe_test.cpp LIBRARIES comet_policy)
comet_test(compiled_test SOURCES compiled_probe_test.cpp compiled_storage_test.cpp tracer.cpp
           LIBRARIES comet_policy)
comet_test(graph_test SOURCES blocks_test.cpp graph_test.cpp hazards_test.cpp operators_test.cpp recipes_test.cpp
           LIBRARIES comet_policy)
comet_test(limit_test SOURCES limit_test.cpp LIBRARIES comet_policy)
