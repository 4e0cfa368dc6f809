// The one table of operators, for autograd's nodes, compiled graphs and cuDNN's calls alike.
//
// To teach libcomet an operator, add a row here and nothing else. operator.hpp explains each column and
// trait, and policy/place.hpp each role. Variants of one operator, such as its 2D and 3D forms, share a row.
// What an operator with no row saves stays exact.
#include "policy/operators/operator.hpp"

namespace comet {
namespace {

using enum Cost;
using enum Role;
using namespace trait;

// It takes any finite value, so a sample can tell what error it bears.
constexpr SavedFields measure_all{"*", unknown};
constexpr SavedFields keep_all_exact{"*", delicate};
constexpr SavedFields scale_and_bias{"weight bias", weight};
constexpr SavedFields attention_fields{"query key value output out", attention};

}  // namespace

// clang-format off
std::span<const Operator> operators() {
static const std::initializer_list<Operator> rows = {
  // Layers and products.
  {.autograd = "Convolution", .fx = "convolution convolution_backward", .cudnn = "cudnnConvolution",
   .saved = {{"input x", convolution}, scale_and_bias}, .traits = layer, .weight = 1,
   .layer_arguments = "stride padding dilation transposed output_padding groups",
   .replay = "convolution.default @input @weight +bias stride padding dilation transposed output_padding groups",
   .cost = high},
  {.autograd = "Mm", .fx = "mm", .saved = {{"self", linear}, {"mat2", weight}},
   .traits = layer | matrix_product | bilinear, .weight = 1, .replay = "mm.default @self @mat2", .cost = high,
   .operand = linear},
  {.autograd = "Addmm", .fx = "addmm", .saved = {{"mat1", linear}, {"mat2", weight}},
   .traits = layer | matrix_product, .weight = 2, .layer_arguments = "alpha",
   .replay = "addmm.default +self @mat1 @mat2 beta= alpha=", .cost = high, .operand = linear},
  {.autograd = "Bmm", .fx = "bmm", .saved = {{"self mat2", product}}, .traits = layer | matrix_product | bilinear,
   .replay = "bmm.default @self @mat2", .cost = high, .operand = product},
  {.autograd = "GroupedMm", .saved = {{"self", linear}, {"mat2", weight}}, .traits = layer | matrix_product},
  {.autograd = "Baddbmm Addbmm", .saved = {{"batch1 batch2", product}}, .traits = layer | matrix_product},
  // Attention with dropout of its own is never replayed, since it would draw new numbers.
  {.autograd = "ScaledDotProductFlashAttentionForCpu", .saved = {attention_fields}, .traits = layer,
   .settings = "scale dropout_p",
   .replay = "_scaled_dot_product_flash_attention_for_cpu.default @query @key @value #zero is_causal @attn_mask= "
             "scale=", .cost = high},
  {.autograd = "ScaledDotProductFlashAttention", .saved = {attention_fields}, .traits = layer,
   .settings = "scale dropout_p",
   .replay = "_scaled_dot_product_flash_attention.default @query @key @value #zero is_causal scale=",
   .cost = high},
  {.autograd = "ScaledDotProductEfficientAttention", .saved = {attention_fields}, .traits = layer,
   .settings = "scale dropout_p",
   .replay = "_scaled_dot_product_efficient_attention.default @query @key @value @attn_bias #true #zero is_causal "
             "scale=", .cost = high},
  {.autograd = "ScaledDotProductCudnnAttention", .saved = {attention_fields}, .traits = layer,
   .settings = "scale dropout_p",
   .replay = "_scaled_dot_product_cudnn_attention.default @query @key @value @attn_bias #true #zero is_causal "
             "scale=", .cost = high},
  {.autograd = "FlashAttention EfficientAttention CudnnAttention", .fx = "_scaled_dot_product*",
   .saved = {attention_fields}, .traits = layer, .settings = "scale", .operand = attention},
  {.autograd = "Mv Addmv", .saved = {measure_all}, .traits = layer | matrix_product},
  {.autograd = "Dot", .saved = {measure_all}, .traits = layer | matrix_product},
  {.autograd = "Addr", .saved = {measure_all}},
  {.autograd = "Trilinear", .saved = {measure_all}, .traits = layer},
  {.autograd = "Linear Matmul", .saved = {measure_all}, .traits = layer},
  {.autograd = "ConvTbc MkldnnConvolution CudnnConvolution CudnnConvolutionTranspose", .saved = {measure_all},
   .traits = layer},
  {.autograd = "ThnnFusedLstmCell ThnnFusedGruCell", .saved = {measure_all}},
  {.autograd = "CudnnRnn MiopenRnn", .fx = "miopen_rnn_backward", .traits = layer | writes_saved | runs_once},
  // Its workspace is nine tenths of what it saves, in a private layout on which no bound can be put.
  {.autograd = "MkldnnRnnLayer", .fx = "mkldnn_rnn_layer mkldnn_rnn_layer_backward",
   .traits = layer | writes_saved | runs_once, .computed_again = "result3"},
  {.autograd = "Embedding", .fx = "embedding", .traits = layer | continuous},
  {.autograd = "EmbeddingBag", .traits = layer | writes_saved | runs_once},
  {.autograd = "WeightNormInterface", .traits = runs_once},
  {.autograd = "NativeDropout", .traits = continuous | by_rows,
   .replay = "native_dropout_backward.default @input @result1 #keep_scale"},
  // Outside a kernel, Inductor's own random operators ignore their seed, and draw from the generator.
  {.fx = "inductor_rand*", .traits = runs_once},

  // Normalisations.
  {.autograd = "NativeBatchNorm", .saved = {{"input", batch_norm}, scale_and_bias}, .traits = layer, .weight = 1,
   .statistics = "result1 result2", .layer_arguments = "eps",
   .replay = "native_batch_norm.default @input @weight +bias &running_mean &running_var training #zero eps",
   .cost = moderate},
  {.autograd = "NativeBatchNormLegit NativeBatchNormLegitNoTraining BatchNormWithUpdate BatchNormNoUpdate",
   .saved = {{"input", batch_norm}, scale_and_bias}, .traits = layer, .weight = 1, .statistics = "result1 result2",
   .layer_arguments = "eps"},
  {.autograd = "CudnnBatchNorm", .cudnn = "CUDNN_BATCHNORM_SPATIAL CUDNN_BATCHNORM_SPATIAL_PERSISTENT",
   .saved = {{"input x", batch_norm}, scale_and_bias}, .traits = layer, .weight = 1,
   .statistics = "result1 result2", .layer_arguments = "epsilon",
   .replay = "cudnn_batch_norm.default @input @weight +bias &running_mean &running_var training #zero epsilon",
   .cost = moderate},
  {.autograd = "NativeLayerNorm", .saved = {{"input", layer_norm}, scale_and_bias}, .traits = layer | by_rows,
   .weight = 1, .statistics = "result1 result2",
   .replay = "native_layer_norm.default @input normalized_shape @weight @bias ?"},
  {.autograd = "NativeGroupNorm", .saved = {{"input", layer_norm}, scale_and_bias},
   .traits = layer | scales_channels, .weight = 1, .statistics = "result1 result2",
   .replay = "native_group_norm.default @input @weight @bias N C HxW group ?"},
  {.autograd = "FusedRmsNorm", .saved = {{"input", layer_norm}, scale_and_bias}, .traits = layer | by_rows,
   .weight = 1, .statistics = "result1", .replay = "_fused_rms_norm.default @input normalized_shape @weight ?"},
  {.autograd = "Softmax SafeSoftmax", .saved = {{"result", pointwise}},
   .traits = positive | saturates | spreads | by_rows, .replay = "softmax.int @self dim"},
  {.autograd = "LogSoftmax", .saved = {keep_all_exact}},

  // Activations.
  // cuDNN is also given x, and how it tests x is not known. So x stays exact, unless y has replaced it.
  {.autograd = "Relu", .fx = "relu threshold_backward", .cudnn = "CUDNN_ACTIVATION_RELU",
   .saved = {{"self result y", interval}}, .traits = kink, .replay = "relu.default @input", .cost = moderate},
  {.autograd = "LeakyRelu", .saved = {{"self result", interval}}, .traits = kink,
   .replay = "leaky_relu.default @input negative_slope", .cost = moderate},
  {.autograd = "Hardtanh", .saved = {{"self result", interval}}, .traits = kink | copies_input_in_place,
   .settings = "min_val max_val", .replay = "hardtanh.default @input min_val max_val", .cost = moderate},
  {.autograd = "Gelu", .saved = {{"self", smooth}}, .traits = by_rows, .replay = "gelu.default @self approximate="},
  {.autograd = "Silu", .saved = {{"self", smooth}}, .traits = copies_input_in_place | by_rows,
   .replay = "silu.default @self"},
  {.autograd = "Mish", .saved = {{"self", smooth}}, .traits = copies_input_in_place | by_rows,
   .replay = "mish.default @self"},
  {.autograd = "Softplus", .saved = {{"self", smooth}}, .traits = positive | by_rows,
   .replay = "softplus.default @self beta threshold"},
  {.autograd = "Glu", .saved = {{"self", smooth}}, .replay = "glu.default @self dim"},
  {.autograd = "Sigmoid", .fx = "sigmoid", .cudnn = "CUDNN_ACTIVATION_SIGMOID", .saved = {{"result x y", smooth}},
   .traits = saturates | positive | by_rows, .replay = "sigmoid.default @self", .operand = smooth},
  {.autograd = "Tanh", .fx = "tanh", .cudnn = "CUDNN_ACTIVATION_TANH", .saved = {{"result x y", smooth}},
   .traits = saturates | delicate_after_product | by_rows, .replay = "tanh.default @self", .operand = smooth},
  {.autograd = "Elu", .saved = {measure_all}, .traits = continuous},
  {.autograd = "Celu", .saved = {measure_all}},
  {.autograd = "Hardswish", .saved = {measure_all}, .traits = by_rows, .replay = "hardswish.default @self"},
  {.autograd = "LogSigmoid", .saved = {measure_all}},
  {.autograd = "PreluKernel", .saved = {measure_all}},
  {.autograd = "Hardsigmoid", .saved = {keep_all_exact}},
  {.autograd = "Threshold", .saved = {keep_all_exact}},
  {.autograd = "Hardshrink Softshrink", .saved = {keep_all_exact}},

  // Arithmetic.
  {.autograd = "Add", .fx = "add", .traits = value_by_value | keeps_positive | adds | by_rows,
   .replay = "add.Tensor @self @other alpha=", .operand = smooth},
  {.autograd = "Sub", .fx = "sub", .traits = value_by_value | subtracts | by_rows,
   .replay = "sub.Tensor @self @other alpha=", .operand = smooth},
  {.autograd = "Rsub", .traits = value_by_value | subtracts | by_rows, .replay = "rsub.Scalar @self ? alpha"},
  {.autograd = "Neg", .fx = "neg", .traits = value_by_value | scales | negates | by_rows,
   .replay = "neg.default @self", .operand = smooth},
  {.autograd = "Mul", .fx = "mul", .saved = {{"self other", product}},
   .traits = value_by_value | keeps_positive | multiplies | scales | by_rows, .replay = "mul.Tensor @self @other",
   .operand = smooth},
  {.fx = "fma", .operand = smooth},
  {.autograd = "Addcmul", .saved = {{"tensor1 tensor2", product}}},
  // Only a compiled graph saves its result, which is how a softmax ends there.
  {.autograd = "Div", .fx = "div", .saved = {{"self", product}, {"other result", pointwise}},
   .traits = value_by_value | keeps_positive | scales | spreads | by_rows, .pole = 1,
   .replay = "div.Tensor @self @other", .operand = smooth},
  {.autograd = "Pow", .fx = "pow", .saved = {{"self result", smooth}},
   .traits = value_by_value | power | spreads | by_rows, .pole = 0, .settings = "exponent",
   .replay = "pow.Tensor_Scalar @self exponent", .operand = smooth},
  {.autograd = "Reciprocal", .fx = "reciprocal", .saved = {{"result", pointwise}}, .traits = keeps_positive | spreads,
   .pole = 0},
  {.autograd = "Sqrt", .fx = "sqrt", .saved = {{"result", pointwise}}, .traits = positive, .pole = 0},
  {.autograd = "Rsqrt", .fx = "rsqrt", .saved = {{"result", pointwise}}, .traits = positive | spreads, .pole = 0},
  {.autograd = "Exp Exp2", .fx = "exp exp2", .saved = {{"result", pointwise}},
   .traits = positive | spreads | softmax_part},
  {.autograd = "Log Log2 Log10", .fx = "log log2 log10", .saved = {{"self", pointwise}}, .pole = 0},
  {.autograd = "Log1P", .fx = "log1p", .saved = {keep_all_exact}, .pole = 0, .operand = delicate},
  {.autograd = "Logit", .fx = "logit", .saved = {keep_all_exact}, .pole = 0, .operand = delicate},
  {.autograd = "Xlogy", .fx = "xlogy", .saved = {keep_all_exact}, .pole = 1, .operand = delicate},
  {.autograd = "Atanh", .fx = "atanh", .pole = 0, .operand = delicate},
  {.autograd = "Acos Asin Acosh Tan Angle Erfinv Digamma Lgamma SpecialEntr SpecialNdtri", .saved = {keep_all_exact},
   .pole = 0},
  {.autograd = "Atan2 SpecialXlog1Py", .saved = {keep_all_exact}, .pole = 1},
  {.autograd = "Addcdiv", .saved = {keep_all_exact}, .pole = 2},
  {.autograd = "FftR2C", .saved = {{"self", shape}}},
  {.autograd = "Logaddexp", .saved = {keep_all_exact}},
  {.autograd = "Expm1", .saved = {measure_all}},
  {.autograd = "Sin Cos", .saved = {measure_all}, .traits = continuous},
  {.autograd = "Sinh Cosh", .saved = {measure_all}},
  {.autograd = "Atan", .saved = {measure_all}},
  {.autograd = "Asinh", .saved = {measure_all}},
  {.autograd = "Sinc", .saved = {measure_all}},
  {.autograd = "Erf", .fx = "erf", .saved = {measure_all}, .traits = continuous | by_rows,
   .replay = "erf.default @self", .operand = smooth},
  {.autograd = "Erfc", .saved = {measure_all}},
  {.autograd = "Lerp", .saved = {measure_all}},
  {.autograd = "Fmod Remainder", .saved = {keep_all_exact}},
  {.autograd = "LinalgVectorNorm Norm", .saved = {keep_all_exact}, .traits = positive | reduces_squares},
  // An inverse, a determinant or a decomposition has a pole at every singular matrix.
  {.autograd = "Linalg*", .saved = {keep_all_exact}, .pole = 0},

  // Values that are compared with a threshold, or with each other.
  {.autograd = "Abs", .fx = "abs", .saved = {keep_all_exact}, .traits = value_by_value | positive},
  {.autograd = "Sgn", .fx = "sgn sign", .saved = {keep_all_exact}, .traits = compares, .operand = delicate},
  // With zero, these two make ReLU's test.
  {.fx = "le gt", .traits = compares, .operand = interval},
  {.fx = "lt ge eq ne", .traits = compares, .operand = delicate},
  {.fx = "isnan isinf isneginf", .traits = compares, .operand = delicate},
  {.autograd = "Clamp ClampMin ClampMax", .saved = {keep_all_exact}, .traits = value_by_value},
  {.autograd = "NanToNum", .saved = {keep_all_exact}},
  {.autograd = "Maximum Minimum Fmax Fmin", .saved = {keep_all_exact}},
  {.autograd = "Max Min Amax Amin Aminmax", .fx = "amax", .saved = {keep_all_exact}, .traits = softmax_part},
  {.autograd = "Topk Sort Kthvalue Mode", .saved = {keep_all_exact}, .traits = value_by_value},
  {.autograd = "Median Nanmedian", .saved = {keep_all_exact}},
  {.autograd = "Where", .fx = "where", .traits = value_by_value | continuous | selects, .operand = smooth},
  {.autograd = "MaskedFill", .traits = value_by_value | continuous},

  // Reductions.
  {.autograd = "Sum", .fx = "sum", .traits = keeps_positive | sums | reduces},
  {.autograd = "Mean", .fx = "mean", .traits = keeps_positive | reduces},
  {.autograd = "Var", .fx = "var", .saved = {measure_all}, .traits = positive | continuous | reduces_squares},
  {.autograd = "Std StdMean", .saved = {keep_all_exact}, .traits = reduces_squares},
  {.autograd = "VarMean", .fx = "var_mean", .saved = {measure_all}, .traits = first_result_positive | reduces_squares},
  {.autograd = "Nansum", .saved = {keep_all_exact}},
  {.autograd = "Prod Cumprod", .saved = {keep_all_exact}},
  {.autograd = "Logsumexp Logcumsumexp", .saved = {keep_all_exact}},
  {.autograd = "Dist Cdist Pdist EuclideanDist", .saved = {keep_all_exact}},
  {.autograd = "ScatterReduce IndexReduce SegmentReduce", .saved = {keep_all_exact}},

  // Pooling, padding and resampling.
  {.autograd = "MaxPool2DWithIndices", .fx = "max_pool2d_with_indices_backward",
   .saved = {{"result1", window_index}, {"self", shape}}, .traits = kink,
   .settings = "kernel_size stride padding dilation",
   .replay = "max_pool2d_with_indices.default @self kernel_size stride padding dilation ceil_mode", .cost = moderate},
  {.autograd = "MaxPool3DWithIndices", .fx = "max_pool3d_with_indices_backward", .saved = {{"self", shape}},
   .traits = kink},
  {.autograd = "AdaptiveMaxPool2D AdaptiveMaxPool3D",
   .fx = "adaptive_max_pool2d_backward adaptive_max_pool3d_backward", .saved = {{"self", shape}}, .traits = kink},
  {.autograd = "FractionalMaxPool2D FractionalMaxPool3D",
   .fx = "fractional_max_pool2d_backward fractional_max_pool3d_backward", .saved = {{"self", shape}}, .traits = kink},
  // With no indices, backward finds each maximum again.
  {.autograd = "MaxPool2D", .cudnn = "CUDNN_POOLING_MAX CUDNN_POOLING_MAX_DETERMINISTIC",
   .saved = {keep_all_exact}, .traits = kink},
  {.autograd = "AvgPool2D", .fx = "avg_pool2d_backward",
   .cudnn = "CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING",
   .saved = {{"self x y", shape}},
   .replay = "avg_pool2d.default @self kernel_size stride padding ceil_mode count_include_pad divisor_override",
   .cost = moderate},
  {.autograd = "AvgPool3D", .fx = "avg_pool3d_backward", .saved = {{"self", shape}}},
  {.autograd = "AdaptiveAvgPool2D AdaptiveAvgPool3D",
   .fx = "_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward", .saved = {{"self", shape}}},
  {.autograd = "ReflectionPad1D ReflectionPad2D ReflectionPad3D", .saved = {{"self", shape}}},
  {.autograd = "ReplicationPad1D ReplicationPad2D ReplicationPad3D", .saved = {{"self", shape}}},
  {.autograd = "UpsampleNearest2D UpsampleBilinear2D", .traits = value_by_value},
  {.autograd = "GridSampler2D GridSampler3D CudnnGridSampler", .saved = {keep_all_exact}},

  // Losses.
  {.autograd = "NllLoss NllLoss2D", .saved = {{"self", shape}}},
  {.autograd = "MseLoss", .saved = {keep_all_exact}},
  {.autograd = "SmoothL1Loss HuberLoss", .saved = {keep_all_exact}},
  {.autograd = "BinaryCrossEntropy", .saved = {keep_all_exact}, .pole = 0},
  {.autograd = "BinaryCrossEntropyWithLogits", .saved = {keep_all_exact}},
  {.autograd = "CtcLoss CudnnCtcLoss", .saved = {keep_all_exact}},

  // Views, copies and indexing.
  {.autograd = "View UnsafeView", .fx = "view _unsafe_view", .traits = rearranges | keeps_positive | reshapes,
   .replay = "reshape.default @self #shape"},
  // It may read any part of its input's storage.
  {.fx = "as_strided", .operand = delicate},
  {.fx = "sym_*", .operand = shape},
  {.autograd = "T", .fx = "t", .traits = rearranges | keeps_positive, .replay = "t.default @self"},
  {.autograd = "Transpose", .fx = "transpose", .traits = rearranges | keeps_positive,
   .replay = "transpose.int @self dim0 dim1"},
  {.autograd = "Permute", .fx = "permute", .traits = rearranges | keeps_positive,
   .replay = "permute.default @self dims"},
  {.autograd = "Alias", .fx = "alias", .traits = rearranges | keeps_positive | by_rows,
   .replay = "alias.default @self"},
  {.autograd = "Clone", .fx = "clone", .traits = rearranges | keeps_positive | by_rows,
   .replay = "alias.default @self"},
  {.autograd = "ToCopy", .fx = "_to_copy convert_element_type", .traits = casts | keeps_positive | by_rows,
   .replay = "_to_copy.default @self #dtype"},
  {.autograd = "Squeeze Unsqueeze", .traits = value_by_value | keeps_positive,
   .replay = "reshape.default @self #shape"},
  {.autograd = "Expand", .traits = value_by_value | keeps_positive, .replay = "expand.default @self #shape"},
  {.autograd = "Select", .traits = value_by_value, .replay = "select.int @self dim index"},
  {.autograd = "Slice", .traits = value_by_value, .replay = "slice.Tensor @self dim start end step"},
  {.autograd = "Split", .traits = value_by_value, .replay = "split.Tensor @self split_size dim"},
  {.autograd = "SplitWithSizes", .traits = value_by_value,
   .replay = "split_with_sizes.default @self split_sizes dim"},
  {.autograd = "Unbind", .traits = value_by_value, .replay = "unbind.int @self dim"},
  {.autograd = "Cat", .traits = value_by_value, .replay = "cat.default @* dim"},
  {.autograd = "Stack", .traits = value_by_value, .replay = "stack.default @* dim"},
  {.autograd = "Index IndexSelect MaskedSelect", .traits = value_by_value},
  {.autograd = "Gather Take", .saved = {{"self", shape}}, .traits = value_by_value},
  {.autograd = "IndexAdd IndexCopy", .saved = {{"source", shape}}, .traits = value_by_value},
  {.autograd = "IndexPut IndexPutImpl IndexFill UnsafeIndex UnsafeIndexPut", .saved = {keep_all_exact},
   .traits = value_by_value},
  {.autograd = "Scatter ScatterAdd MaskedScatter", .saved = {keep_all_exact}, .traits = value_by_value},
  // It stands for an in-place operator on a view, and holds that operator's node.
  {.autograd = "CopySlices", .traits = writes_saved | runs_once},

  // The other modes of cuDNN's layers, whose noise no formula gives. Among them is a batch norm with a fused
  // activation, which works that activation's input out again from its own. The first row that fits counts.
  {.cudnn = "CUDNN_*", .saved = {keep_all_exact}},
};
return rows;
}
// clang-format on

}  // namespace comet
