add_library(comet_cuda STATIC context.cpp device.cpp driver.cpp event.cpp fixed_rate.cpp kernels.cpp mailbox.cpp
                              pinned_tier.cpp queue.cpp segment.cpp self_test.cpp stored.cpp sums.cpp timings.cpp watches.cpp)
target_link_libraries(comet_cuda PUBLIC comet_runtime ${CMAKE_DL_LIBS})
target_compile_options(comet_cuda PRIVATE ${COMET_COLD_CODE})
