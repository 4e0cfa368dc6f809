# Each folder includes only those above it in this list:
#   nvidia/    what the tap needs of NVIDIA's headers, so that it builds without them
#   hooks/     the list of hooked functions, and the routes by which their calls reach the tap
#   calls/     what a hooked call is about to do to device memory
#   memory/    the program's large allocations, and the pages behind them
#   training/  follows the program's steps: stores, restores and samples its activations
# start.cpp decides whether a process gets the tap, and dispatch.cpp hands each call to the part that it concerns.
target_sources(comet PRIVATE hooks/libraries.cpp hooks/trampolines.cpp)

add_library(
  comet_cuda_tap OBJECT
  calls/address_search.cpp
  calls/backend.cpp
  calls/call.cpp
  calls/describe.cpp
  calls/launches.cpp
  calls/legacy_descriptors.cpp
  calls/operation.cpp
  calls/signatures.cpp
  calls/tensor.cpp
  calls/transposition.cpp
  dispatch.cpp
  hooks/imports.cpp
  hooks/libraries.cpp
  hooks/loaded_object.cpp
  memory/blocks.cpp
  memory/pages.cpp
  start.cpp
  training/activations.cpp
  training/passed_over.cpp
  training/rests.cpp
  training/sampling.cpp
  training/tap.cpp)
target_link_libraries(comet_cuda_tap PRIVATE comet_runtime comet_cuda)
target_compile_options(comet_cuda_tap PRIVATE ${COMET_COLD_CODE})
target_link_libraries(comet_core PRIVATE comet_cuda_tap)
