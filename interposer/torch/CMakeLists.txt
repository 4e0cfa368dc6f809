# The PyTorch tap. It is written to CPython's stable ABI, so any version's headers do, and it links to no Python.
add_library(comet_torch_tap OBJECT backward.cpp extension.cpp foreign_hooks.cpp loss.cpp pass_request.cpp)
target_sources(comet_torch_tap PRIVATE python/object.cpp)
target_sources(comet_torch_tap PRIVATE pytorch/internals.cpp pytorch/layout.cpp pytorch/unseen.cpp)
target_sources(comet_torch_tap PRIVATE graph/autograd.cpp graph/stack.cpp)
target_sources(comet_torch_tap PRIVATE hooks/absence.cpp hooks/fitting.cpp hooks/labels.cpp hooks/pack.cpp hooks/saved.cpp
                                       hooks/streams.cpp hooks/tap.cpp hooks/unpack.cpp hooks/workspace.cpp)
target_sources(comet_torch_tap PRIVATE sampling/coordinates.cpp sampling/draws.cpp sampling/earliest_layer.cpp
                                       sampling/errors.cpp sampling/layers.cpp sampling/noise.cpp sampling/pass_graph.cpp
                                       sampling/probe.cpp sampling/rerun.cpp sampling/sampling.cpp sampling/tensors.cpp)
target_sources(comet_torch_tap PRIVATE sampling/nested.cpp sampling/partial.cpp)
target_sources(comet_torch_tap PRIVATE recipes/derivation.cpp recipes/planning.cpp recipes/program.cpp recipes/proofs.cpp)
target_sources(comet_torch_tap PRIVATE compiled/fx_nodes.cpp compiled/packed.cpp compiled/plans.cpp)
target_sources(comet_torch_tap PRIVATE memory/allocator.cpp memory/cuda_devices.cpp memory/device_memory.cpp
                                       memory/footprint.cpp memory/imports.cpp memory/last_resort.cpp)

target_link_libraries(comet_torch_tap PRIVATE comet_runtime comet_cuda)
target_include_directories(comet_torch_tap SYSTEM PRIVATE ${Python3_INCLUDE_DIRS})
# Its time goes to PyTorch's own calls, so harder optimisation would only slow the build.
target_compile_options(comet_torch_tap PRIVATE -O1)
target_link_libraries(comet_core PRIVATE comet_torch_tap)
