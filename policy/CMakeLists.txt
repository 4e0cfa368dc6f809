add_library(comet_policy STATIC acgc.cpp allocation.cpp auto.cpp comet.cpp ladder.cpp layer_noise.cpp method.cpp
                                place.cpp policy.cpp schedule.cpp)

target_sources(comet_policy PRIVATE operators/operator.cpp operators/table.cpp)

target_sources(comet_policy PRIVATE graph/graph.cpp graph/hazards.cpp graph/readers.cpp graph/value_checks.cpp)

target_sources(comet_policy PRIVATE probe/parameters.cpp probe/peak.cpp probe/perturbations.cpp probe/visits.cpp)

target_link_libraries(comet_policy PUBLIC comet_config comet_codec)
