add_library(comet_policy STATIC acgc.cpp allocation.cpp auto.cpp comet.cpp drift.cpp ladder.cpp layer_noise.cpp
                                method.cpp place.cpp policy.cpp schedule.cpp)

target_sources(comet_policy PRIVATE lean_loss.cpp)

target_sources(comet_policy PRIVATE operators/operator.cpp operators/table.cpp)

target_sources(comet_policy PRIVATE graph/blocks.cpp graph/graph.cpp graph/hazards.cpp graph/readers.cpp
                                    graph/value_checks.cpp graph/weights.cpp)

target_sources(comet_policy PRIVATE probe/parameters.cpp probe/partial_passes.cpp probe/peak.cpp
                                    probe/perturbations.cpp probe/visits.cpp)

target_sources(comet_policy PRIVATE recipes/recipe.cpp recipes/trust.cpp)

target_sources(comet_policy PRIVATE limit/costs.cpp limit/forecast.cpp limit/headroom.cpp limit/planner.cpp)

set(compiled_sources compiled/masks.cpp compiled/probe_plan.cpp compiled/roles.cpp compiled/steps.cpp
                     compiled/storage.cpp compiled/traced_graph.cpp)
target_sources(comet_policy PRIVATE ${compiled_sources})
set_source_files_properties(${compiled_sources} PROPERTIES COMPILE_OPTIONS ${COMET_COLD_CODE})

target_link_libraries(comet_policy PUBLIC comet_config comet_codec)
