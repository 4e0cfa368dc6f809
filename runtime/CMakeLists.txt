add_library(comet_runtime STATIC core.cpp)
target_sources(comet_runtime PRIVATE graph/layer_position.cpp graph/learning.cpp graph/rest_order.cpp graph/use_order.cpp)

target_sources(comet_runtime PRIVATE host/arena.cpp host/extents.cpp host/host_device.cpp host/page_pool.cpp
                                     host/system_memory.cpp host/workers.cpp)

target_sources(comet_runtime PRIVATE tiers/file_tier.cpp tiers/io_thread.cpp tiers/move.cpp tiers/scratch_file.cpp
                                     tiers/spill.cpp tiers/tiers.cpp tiers/verbatim.cpp)

target_sources(comet_runtime PRIVATE records/candidates.cpp records/cost_meter.cpp records/deriving.cpp records/fitting.cpp
                                     records/in_flight.cpp records/ledger.cpp records/misses.cpp records/mover.cpp
                                     records/record.cpp records/runtime.cpp records/storing.cpp)

target_sources(comet_runtime PRIVATE peak/attribution.cpp peak/gauges.cpp peak/peak_watch.cpp)

target_sources(comet_runtime PRIVATE sampling/backlog.cpp sampling/pass_notes.cpp sampling/sampler.cpp)

target_sources(comet_runtime PRIVATE graph/call_sites.cpp graph/checkpoints.cpp graph/step_graph.cpp)

target_link_libraries(comet_runtime PUBLIC comet_policy comet_profiler Threads::Threads)

add_subdirectory(cuda)
