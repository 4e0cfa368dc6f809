// A row for each hooked function whose arguments the tap reads. It gives every parameter in order, by its
// name in NVIDIA's headers, with its meaning if it has one. tests/cudnn compares each row with those headers.
#include "interposer/cuda/calls/signatures.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "interposer/cuda/hooks/hooks.hpp"

namespace comet::tap {
namespace {

using enum Meaning;

struct Signature {
  std::string_view function;
  Parameter parameters[most_parameters];
};

// clang-format off
constexpr Signature signatures[] = {
  // Allocations.
  {"cuDevicePrimaryCtxReset", {{"dev"}}},
  {"cuMemAlloc", {{"dptr"}, {"bytesize"}}},
  {"cuMemFree", {{"dptr"}}},
  {"cuMemGetInfo", {{"free"}, {"total"}}},
  {"cuMemAllocAsync", {{"dptr"}, {"bytesize"}, {"hStream", stream}}},
  {"cuMemAllocFromPoolAsync", {{"dptr"}, {"bytesize"}, {"pool"}, {"hStream", stream}}},
  {"cuMemPoolSetAccess", {{"pool"}, {"map", grants}, {"count", count_of_grants}}},
  {"cuMemFreeAsync", {{"dptr"}, {"hStream", stream}}},

  // Launches.
  {"cuLaunchKernel", {{"f", kernel}, {"gridDimX"}, {"gridDimY"}, {"gridDimZ"}, {"blockDimX"}, {"blockDimY"},
     {"blockDimZ"}, {"sharedMemBytes"}, {"hStream", stream}, {"kernelParams", kernel_parameters},
     {"extra", kernel_extra}}},
  {"cuLaunchCooperativeKernel", {{"f", kernel}, {"gridDimX"}, {"gridDimY"}, {"gridDimZ"}, {"blockDimX"},
     {"blockDimY"}, {"blockDimZ"}, {"sharedMemBytes"}, {"hStream", stream},
     {"kernelParams", kernel_parameters}}},
  {"cuLaunchKernelEx", {{"config", launch_configuration}, {"f", kernel}, {"kernelParams", kernel_parameters},
     {"extra", kernel_extra}}},

  // Copies and memsets.
  {"cuMemcpy", {{"dst", overwritten}, {"src", uploaded}, {"ByteCount", count_of_bytes}}},
  {"cuMemcpyHtoD", {{"dstDevice", overwritten}, {"srcHost", uploaded}, {"ByteCount", count_of_bytes}}},
  {"cuMemcpyDtoH", {{"dstHost"}, {"srcDevice", read}, {"ByteCount"}}},
  {"cuMemcpyDtoD", {{"dstDevice", overwritten}, {"srcDevice", read}, {"ByteCount", count_of_bytes}}},
  {"cuMemcpyDtoA", {{"dstArray"}, {"dstOffset"}, {"srcDevice", read}, {"ByteCount"}}},
  {"cuMemcpyAtoD", {{"dstDevice", read_and_written}, {"srcArray"}, {"srcOffset"}, {"ByteCount"}}},
  {"cuMemcpyPeer", {{"dstDevice", read_and_written}, {"dstContext"}, {"srcDevice", read}, {"srcContext"},
     {"ByteCount"}}},
  {"cuMemcpy2D", {{"pCopy", copy_2d}}},
  {"cuMemcpy2DUnaligned", {{"pCopy", copy_2d}}},
  {"cuMemcpy3D", {{"pCopy", copy_3d}}},
  {"cuMemcpy3DPeer", {{"pCopy", copy_3d}}},
  {"cuMemsetD8", {{"dstDevice", overwritten}, {"uc"}, {"N", count_of_bytes}}},
  {"cuMemsetD16", {{"dstDevice", overwritten}, {"us"}, {"N", count_of_16_bits}}},
  {"cuMemsetD32", {{"dstDevice", overwritten}, {"ui"}, {"N", count_of_32_bits}}},
  {"cuMemsetD2D8", {{"dstDevice", read_and_written}, {"dstPitch"}, {"uc"}, {"Width"}, {"Height"}}},
  {"cuMemsetD2D16", {{"dstDevice", read_and_written}, {"dstPitch"}, {"us"}, {"Width"}, {"Height"}}},
  {"cuMemsetD2D32", {{"dstDevice", read_and_written}, {"dstPitch"}, {"ui"}, {"Width"}, {"Height"}}},
  {"cuMemcpyAsync", {{"dst", overwritten}, {"src", uploaded}, {"ByteCount", count_of_bytes},
     {"hStream", stream}}},
  {"cuMemcpyHtoDAsync", {{"dstDevice", overwritten}, {"srcHost", uploaded}, {"ByteCount", count_of_bytes},
     {"hStream", stream}}},
  {"cuMemcpyDtoHAsync", {{"dstHost"}, {"srcDevice", read}, {"ByteCount"}, {"hStream", stream}}},
  {"cuMemcpyDtoDAsync", {{"dstDevice", overwritten}, {"srcDevice", read}, {"ByteCount", count_of_bytes},
     {"hStream", stream}}},
  {"cuMemcpyPeerAsync", {{"dstDevice", read_and_written}, {"dstContext"}, {"srcDevice", read}, {"srcContext"},
     {"ByteCount"}, {"hStream", stream}}},
  {"cuMemcpy2DAsync", {{"pCopy", copy_2d}, {"hStream", stream}}},
  {"cuMemcpy3DAsync", {{"pCopy", copy_3d}, {"hStream", stream}}},
  {"cuMemcpy3DPeerAsync", {{"pCopy", copy_3d}, {"hStream", stream}}},
  {"cuMemsetD8Async", {{"dstDevice", overwritten}, {"uc"}, {"N", count_of_bytes}, {"hStream", stream}}},
  {"cuMemsetD16Async", {{"dstDevice", overwritten}, {"us"}, {"N", count_of_16_bits}, {"hStream", stream}}},
  {"cuMemsetD32Async", {{"dstDevice", overwritten}, {"ui"}, {"N", count_of_32_bits}, {"hStream", stream}}},
  {"cuMemsetD2D8Async", {{"dstDevice", read_and_written}, {"dstPitch"}, {"uc"}, {"Width"}, {"Height"},
     {"hStream", stream}}},
  {"cuMemsetD2D16Async", {{"dstDevice", read_and_written}, {"dstPitch"}, {"us"}, {"Width"}, {"Height"},
     {"hStream", stream}}},
  {"cuMemsetD2D32Async", {{"dstDevice", read_and_written}, {"dstPitch"}, {"ui"}, {"Width"}, {"Height"},
     {"hStream", stream}}},

  // Other calls that take an address.
  {"cuStreamWriteValue32", {{"stream", stream}, {"addr", kept_elsewhere}, {"value"}, {"flags"}}},
  {"cuStreamWriteValue64", {{"stream", stream}, {"addr", kept_elsewhere}, {"value"}, {"flags"}}},
  {"cuPointerGetAttribute", {{"data"}, {"attribute"}, {"ptr", queried}}},
  {"cuPointerGetAttributes", {{"numAttributes"}, {"attributes"}, {"data"}, {"ptr", queried}}},
  {"cuMemGetAddressRange", {{"pbase"}, {"psize"}, {"dptr", queried}}},
  {"cuMemGetHandleForAddressRange", {{"handle"}, {"dptr", kept_elsewhere}, {"size"}, {"handleType"},
     {"flags"}}},
  {"cuMemRetainAllocationHandle", {{"handle"}, {"addr", kept_elsewhere}}},
  {"cuTensorMapEncodeTiled", {{"tensorMap"}, {"tensorDataType"}, {"tensorRank"},
     {"globalAddress", kept_elsewhere}, {"globalDim"}, {"globalStrides"}, {"boxDim"}, {"elementStrides"},
     {"interleave"}, {"swizzle"}, {"l2Promotion"}, {"oobFill"}}},
  {"cuTensorMapEncodeIm2col", {{"tensorMap"}, {"tensorDataType"}, {"tensorRank"},
     {"globalAddress", kept_elsewhere}, {"globalDim"}, {"globalStrides"}, {"pixelBoxLowerCorner"},
     {"pixelBoxUpperCorner"}, {"channelsPerPixel"}, {"pixelsPerColumn"}, {"elementStrides"}, {"interleave"},
     {"swizzle"}, {"l2Promotion"}, {"oobFill"}}},
  {"cuTensorMapEncodeIm2colWide", {{"tensorMap"}, {"tensorDataType"}, {"tensorRank"},
     {"globalAddress", kept_elsewhere}, {"globalDim"}, {"globalStrides"}, {"pixelBoxLowerCornerWidth"},
     {"pixelBoxUpperCornerWidth"}, {"channelsPerPixel"}, {"pixelsPerColumn"}, {"elementStrides"},
     {"interleave"}, {"mode"}, {"swizzle"}, {"l2Promotion"}, {"oobFill"}}},
  {"cuTensorMapReplaceAddress", {{"tensorMap"}, {"globalAddress", kept_elsewhere}}},

  // What these allocate is their own.
  {"cublasCreate", {{"handle"}}},
  {"cudnnCreate", {{"handle"}}},

  // Products of cuBLAS.
  {"cublasSgemm", {{"handle", handle}, {"transa"}, {"transb"}, {"m"}, {"n"}, {"k"}, {"alpha"}, {"A", read},
     {"lda"}, {"B", read}, {"ldb"}, {"beta"}, {"C", read_and_written}, {"ldc"}}},
  {"cublasGemmEx", {{"handle", handle}, {"transa"}, {"transb"}, {"m"}, {"n"}, {"k"}, {"alpha"}, {"A", read},
     {"Atype"}, {"lda"}, {"B", read}, {"Btype"}, {"ldb"}, {"beta"}, {"C", read_and_written}, {"Ctype"},
     {"ldc"}, {"computeType"}, {"algo"}}},
  {"cublasSgemmStridedBatched", {{"handle", handle}, {"transa"}, {"transb"}, {"m"}, {"n"}, {"k"}, {"alpha"},
     {"A", read}, {"lda"}, {"strideA"}, {"B", read}, {"ldb"}, {"strideB"}, {"beta"}, {"C", read_and_written},
     {"ldc"}, {"strideC"}, {"batchCount"}}},
  {"cublasGemmStridedBatchedEx", {{"handle", handle}, {"transa"}, {"transb"}, {"m"}, {"n"}, {"k"}, {"alpha"},
     {"A", read}, {"Atype"}, {"lda"}, {"strideA"}, {"B", read}, {"Btype"}, {"ldb"}, {"strideB"}, {"beta"},
     {"C", read_and_written}, {"Ctype"}, {"ldc"}, {"strideC"}, {"batchCount"}, {"computeType"}, {"algo"}}},

  // cuDNN's legacy API.
  {"cudnnFindConvolutionForwardAlgorithm", {{"handle", handle}, {"xDesc"}, {"wDesc"}, {"convDesc"}, {"yDesc"},
     {"requestedAlgoCount"}, {"returnedAlgoCount"}, {"perfResults"}}},
  {"cudnnFindConvolutionBackwardDataAlgorithm", {{"handle", handle}, {"wDesc"}, {"dyDesc"}, {"convDesc"},
     {"dxDesc"}, {"requestedAlgoCount"}, {"returnedAlgoCount"}, {"perfResults"}}},
  {"cudnnFindConvolutionBackwardFilterAlgorithm", {{"handle", handle}, {"xDesc"}, {"dyDesc"}, {"convDesc"},
     {"dwDesc"}, {"requestedAlgoCount"}, {"returnedAlgoCount"}, {"perfResults"}}},
  {"cudnnFindConvolutionForwardAlgorithmEx", {{"handle", handle}, {"xDesc"}, {"x", read}, {"wDesc"}, {"w", read},
     {"convDesc"}, {"yDesc"}, {"y", read_and_written}, {"requestedAlgoCount"}, {"returnedAlgoCount"},
     {"perfResults"}, {"workSpace", read_and_written}, {"workSpaceSizeInBytes"}}},
  {"cudnnFindConvolutionBackwardDataAlgorithmEx", {{"handle", handle}, {"wDesc"}, {"w", read}, {"dyDesc"},
     {"dy", read}, {"convDesc"}, {"dxDesc"}, {"dx", read_and_written}, {"requestedAlgoCount"},
     {"returnedAlgoCount"}, {"perfResults"}, {"workSpace", read_and_written}, {"workSpaceSizeInBytes"}}},
  {"cudnnFindConvolutionBackwardFilterAlgorithmEx", {{"handle", handle}, {"xDesc"}, {"x", read}, {"dyDesc"},
     {"y", read}, {"convDesc"}, {"dwDesc"}, {"dw", read_and_written}, {"requestedAlgoCount"},
     {"returnedAlgoCount"}, {"perfResults"}, {"workSpace", read_and_written}, {"workSpaceSizeInBytes"}}},
  {"cudnnConvolutionBiasActivationForward", {{"handle", handle}, {"alpha1"}, {"xDesc", tensor_descriptor},
     {"x", input}, {"wDesc"}, {"w", weights}, {"convDesc"}, {"algo"}, {"workSpace", read_and_written},
     {"workSpaceSizeInBytes"}, {"alpha2"}, {"zDesc"}, {"z", read}, {"biasDesc"}, {"bias", read},
     {"activationDesc"}, {"yDesc", tensor_descriptor}, {"y", output}}},
  {"cudnnConvolutionForward", {{"handle", handle}, {"alpha"}, {"xDesc", tensor_descriptor}, {"x", input},
     {"wDesc"}, {"w", weights}, {"convDesc"}, {"algo"}, {"workSpace", read_and_written},
     {"workSpaceSizeInBytes"}, {"beta", beta}, {"yDesc", tensor_descriptor}, {"y", output}}},
  {"cudnnConvolutionBackwardData", {{"handle", handle}, {"alpha"}, {"wDesc"}, {"w", weights},
     {"dyDesc", tensor_descriptor}, {"dy", output_gradient}, {"convDesc"}, {"algo"},
     {"workSpace", read_and_written}, {"workSpaceSizeInBytes"}, {"beta", beta}, {"dxDesc", tensor_descriptor},
     {"dx", input_gradient}}},
  {"cudnnConvolutionBackwardFilter", {{"handle", handle}, {"alpha"}, {"xDesc", tensor_descriptor},
     {"x", input}, {"dyDesc", tensor_descriptor}, {"dy", output_gradient}, {"convDesc"}, {"algo"},
     {"workSpace", read_and_written}, {"workSpaceSizeInBytes"}, {"beta", beta}, {"dwDesc", filter_descriptor},
     {"dw", weight_gradient}}},
  {"cudnnBatchNormalizationForwardInference", {{"handle", handle}, {"mode", batch_norm_mode}, {"alpha"},
     {"beta", beta}, {"xDesc", tensor_descriptor}, {"x", input}, {"yDesc", tensor_descriptor}, {"y", output},
     {"bnScaleBiasMeanVarDesc"}, {"bnScale", weights}, {"bnBias", read}, {"estimatedMean", read},
     {"estimatedVariance", read}, {"epsilon", double_value}}},
  {"cudnnBatchNormalizationForwardTraining", {{"handle", handle}, {"mode", batch_norm_mode}, {"alpha"},
     {"beta", beta}, {"xDesc", tensor_descriptor}, {"x", input}, {"yDesc", tensor_descriptor}, {"y", output},
     {"bnScaleBiasMeanVarDesc"}, {"bnScale", weights}, {"bnBias", read},
     {"exponentialAverageFactor", double_value}, {"resultRunningMean", read_and_written},
     {"resultRunningVariance", read_and_written}, {"epsilon", double_value},
     {"resultSaveMean", read_and_written}, {"resultSaveInvVariance", read_and_written}}},
  {"cudnnBatchNormalizationForwardTrainingEx", {{"handle", handle}, {"mode", batch_norm_mode},
     {"bnOps", batch_norm_fusion}, {"alpha"}, {"beta", beta}, {"xDesc", tensor_descriptor}, {"xData", input},
     {"zDesc"}, {"zData", read}, {"yDesc", tensor_descriptor}, {"yData", output}, {"bnScaleBiasMeanVarDesc"},
     {"bnScale", weights}, {"bnBias", read}, {"exponentialAverageFactor", double_value},
     {"resultRunningMean", read_and_written}, {"resultRunningVariance", read_and_written},
     {"epsilon", double_value}, {"resultSaveMean", read_and_written},
     {"resultSaveInvVariance", read_and_written}, {"activationDesc"}, {"workspace", read_and_written},
     {"workSpaceSizeInBytes"}, {"reserveSpace", read_and_written}, {"reserveSpaceSizeInBytes"}}},
  {"cudnnBatchNormalizationBackward", {{"handle", handle}, {"mode", batch_norm_mode}, {"alphaDataDiff"},
     {"betaDataDiff", beta}, {"alphaParamDiff"}, {"betaParamDiff", weight_beta}, {"xDesc", tensor_descriptor},
     {"x", input}, {"dyDesc", tensor_descriptor}, {"dy", output_gradient}, {"dxDesc", tensor_descriptor},
     {"dx", input_gradient}, {"dBnScaleBiasDesc", tensor_descriptor}, {"bnScale", weights},
     {"dBnScaleResult", weight_gradient}, {"dBnBiasResult", read_and_written}, {"epsilon", double_value},
     {"savedMean", read}, {"savedInvVariance", inverse_deviation}}},
  {"cudnnBatchNormalizationBackwardEx", {{"handle", handle}, {"mode", batch_norm_mode},
     {"bnOps", batch_norm_fusion}, {"alphaDataDiff"}, {"betaDataDiff", beta}, {"alphaParamDiff"},
     {"betaParamDiff", weight_beta}, {"xDesc", tensor_descriptor}, {"xData", input}, {"yDesc"},
     {"yData", read}, {"dyDesc", tensor_descriptor}, {"dyData", output_gradient}, {"dzDesc"},
     {"dzData", read_and_written}, {"dxDesc", tensor_descriptor}, {"dxData", input_gradient},
     {"dBnScaleBiasDesc", tensor_descriptor}, {"bnScaleData", weights}, {"bnBiasData", read},
     {"dBnScaleData", weight_gradient}, {"dBnBiasData", read_and_written}, {"epsilon", double_value},
     {"savedMean", read}, {"savedInvVariance", inverse_deviation}, {"activationDesc"},
     {"workSpace", read_and_written}, {"workSpaceSizeInBytes"}, {"reserveSpace", read_and_written},
     {"reserveSpaceSizeInBytes"}}},
  {"cudnnActivationForward", {{"handle", handle}, {"activationDesc", activation_descriptor}, {"alpha"},
     {"xDesc", tensor_descriptor}, {"x", input}, {"beta", beta}, {"yDesc", tensor_descriptor},
     {"y", output}}},
  {"cudnnActivationBackward", {{"handle", handle}, {"activationDesc", activation_descriptor}, {"alpha"},
     {"yDesc", tensor_descriptor}, {"y", output}, {"dyDesc", tensor_descriptor}, {"dy", output_gradient},
     {"xDesc", tensor_descriptor}, {"x", input}, {"beta", beta}, {"dxDesc", tensor_descriptor},
     {"dx", input_gradient}}},
  {"cudnnPoolingForward", {{"handle", handle}, {"poolingDesc", pooling_descriptor}, {"alpha"},
     {"xDesc", tensor_descriptor}, {"x", input}, {"beta", beta}, {"yDesc", tensor_descriptor},
     {"y", output}}},
  {"cudnnPoolingBackward", {{"handle", handle}, {"poolingDesc", pooling_descriptor}, {"alpha"},
     {"yDesc", tensor_descriptor}, {"y", output}, {"dyDesc", tensor_descriptor}, {"dy", output_gradient},
     {"xDesc", tensor_descriptor}, {"x", input}, {"beta", beta}, {"dxDesc", tensor_descriptor},
     {"dx", input_gradient}}},

  // cuDNN's backend API.
  {"cudnnBackendCreateDescriptor", {{"descriptorType"}, {"descriptor"}}},
  {"cudnnBackendDestroyDescriptor", {{"descriptor"}}},
  {"cudnnBackendSetAttribute", {{"descriptor"}, {"attributeName"}, {"attributeType"}, {"elementCount"},
     {"arrayOfElements"}}},
  {"cudnnBackendGetAttribute", {{"descriptor"}, {"attributeName"}, {"attributeType"},
     {"requestedElementCount"}, {"elementCount"}, {"arrayOfElements"}}},
  {"cudnnBackendExecute", {{"handle", handle}, {"executionPlan"}, {"variantPack"}}},
};
// clang-format on

constexpr std::span<const Parameter> find_parameters(std::string_view function) {
  for (const Signature& signature : signatures) {
    if (signature.function != function) continue;
    const auto has_name = [](const Parameter& parameter) { return parameter.name != nullptr; };
    return {signature.parameters, std::ranges::partition_point(signature.parameters, has_name)};
  }
  return {};
}

constexpr auto parameters_by_hook = [] {
  std::array<std::span<const Parameter>, hooks.size()> found;
  std::ranges::transform(hooks, found.begin(), find_parameters, &Hook::name);
  return found;
}();

constexpr bool has_what_it_needs(const Hook& hook) {
  const bool ignores_arguments = hook.kind == Kind::lookup || hook.kind == Kind::start ||
                                 hook.kind == Kind::peer || hook.kind == Kind::stop;
  return ignores_arguments || !find_parameters(hook.name).empty();
}
static_assert(std::ranges::all_of(hooks, has_what_it_needs), "a hook has no row in `signatures`");

}  // namespace

std::span<const Parameter> parameters_of(std::size_t index) { return parameters_by_hook[index]; }

}  // namespace comet::tap
