add_library(comet_codec_samples STATIC samples.cpp)
target_link_libraries(comet_codec_samples PUBLIC comet_codec)

comet_test(codec_test
  SOURCES
    block_scales_test.cpp
    bounded_test.cpp
    exact_test.cpp
    fixed_rate_test.cpp
    fixed_width_test.cpp
    layout_test.cpp
    numbers_test.cpp
    segment_test.cpp
    statistics_test.cpp
  LIBRARIES comet_codec_samples hwy::hwy)
