# An ordinary cuDNN program. It is built only where the CUDA Toolkit and cuDNN are found.
cmake_path(GET COMET_CUDA_BIN PARENT_PATH toolkit)
find_path(LIBCOMET_CUDNN_INCLUDE cudnn.h HINTS ${toolkit}/include ENV CUDNN_ROOT PATH_SUFFIXES include)
find_library(LIBCOMET_CUDNN NAMES cudnn libcudnn.so.9 HINTS ${toolkit} ENV CUDNN_ROOT PATH_SUFFIXES lib64 lib)
find_library(LIBCOMET_CUDART cudart HINTS ${toolkit} PATH_SUFFIXES lib64 lib)
find_library(LIBCOMET_DRIVER_STUB cuda HINTS ${toolkit} PATH_SUFFIXES lib64/stubs lib/stubs)
if(NOT (LIBCOMET_CUDNN_INCLUDE AND LIBCOMET_CUDNN AND LIBCOMET_CUDART AND LIBCOMET_DRIVER_STUB AND LIBCOMET_BIN2C))
  message(STATUS "cuDNN was not found, so the CUDA tap's example and tests are not built")
  return()
endif()

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${toolkit}/include ${LIBCOMET_CUDNN_INCLUDE})
target_compile_options(nvidia_headers INTERFACE -Wno-deprecated-declarations)

add_custom_command(
  OUTPUT relu.inc
  BYPRODUCTS relu.ptx
  COMMAND ${LIBCOMET_NVCC} -ccbin=${CMAKE_CXX_COMPILER} -arch=compute_80 -ptx ${CMAKE_CURRENT_SOURCE_DIR}/relu.cu
  COMMAND ${LIBCOMET_BIN2C} --const --static --type longlong --padd 0 --name relu_ptx relu.ptx > relu.inc
  DEPENDS relu.cu
  VERBATIM)

add_library(cudnn_network STATIC convolution.cpp network.cpp own_relu.cpp relu.inc)
target_include_directories(cudnn_network SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(cudnn_network PUBLIC nvidia_headers ${LIBCOMET_CUDNN} ${LIBCOMET_CUDART} ${LIBCOMET_DRIVER_STUB})
target_compile_options(cudnn_network PUBLIC -O0)

add_executable(cudnn_train train.cpp)
target_link_libraries(cudnn_train PRIVATE cudnn_network)
target_link_options(cudnn_train PRIVATE LINKER:--enable-new-dtags)
