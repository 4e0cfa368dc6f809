#include "policy/policy.hpp"

#include <gtest/gtest.h>

#include <utility>
#include <vector>

namespace comet {
namespace {

const Place relu{.module = "body.act", .op = "Relu", .role = Role::interval};
const Place pool{.module = "body.pool", .op = "MaxPool2DWithIndices", .role = Role::shape};
const Place convolution{.module = "body.conv", .op = "Convolution", .role = Role::convolution};
const Place head{.module = "head.fc", .op = "Addmm", .role = Role::linear};
const Place log_softmax{.module = "head.out", .op = "LogSoftmax", .role = Role::delicate};

Choice choice_for(const std::vector<Place>& places, std::vector<Rule> rules = {},
                  DType type = DType::float32) {
  Policy policy({.method = Method::fixed, .rules = std::move(rules)});
  std::vector<Reader> readers;
  readers.reserve(places.size());
  for (const Place& place : places) readers.push_back({policy.add(place), place.role});
  return policy.choose(type, 1000, readers, 1);
}

constexpr Treatment relative(double bound) { return {Treatment::Kind::relative_bound, bound}; }

TEST(Policy, SignsAndShapesTakeAMask) { EXPECT_EQ(choice_for({relu, pool}).spec.encoding, Encoding::mask); }

TEST(Policy, AReluOutputThatIsAlsoAnInputStaysPositive) {
  const Spec spec = choice_for({relu, convolution}).spec;
  EXPECT_EQ(spec.encoding, Encoding::bounded);
  EXPECT_TRUE(spec.keep_positive);
  EXPECT_FALSE(choice_for({convolution}).spec.keep_positive);
}

TEST(Policy, OneReaderThatNeedsEveryBitDecides) {
  for (const Role role : {Role::opaque, Role::unknown, Role::delicate, Role::weight}) {
    EXPECT_EQ(choice_for({convolution, {.role = role}}).spec.encoding, Encoding::exact) << name_of(role);
  }
  EXPECT_EQ(choice_for({convolution}, {}, DType::bits64).spec.encoding, Encoding::exact);
}

TEST(Policy, TheFirstRuleThatMatchesWins) {
  const std::vector<Rule> rules{{{.module = "head.*"}, {Treatment::Kind::exact}}, {{}, relative(0.5)}};
  EXPECT_EQ(choice_for({head}, rules).spec.encoding, Encoding::exact);
  EXPECT_EQ(choice_for({convolution}, rules).spec.bound, 0.5F);
  EXPECT_EQ(choice_for({convolution, head}, rules).spec.encoding, Encoding::exact);
}

TEST(Policy, TheStrictestReaderSetsTheBound) {
  EXPECT_EQ(choice_for({convolution, head}, {{{.op = "Addmm"}, relative(0.5)}}).spec.bound, 0.125F);
  EXPECT_EQ(choice_for({convolution, head}, {{{.op = "Addmm"}, relative(0.0625)}}).spec.bound, 0.0625F);
}

TEST(Policy, ABoundReachesADelicateTensorOnlyThroughItsOperatorsName) {
  EXPECT_EQ(choice_for({log_softmax}, {{{.module = "head.*"}, relative(0.5)}}).spec.encoding,
            Encoding::exact);
  EXPECT_EQ(choice_for({log_softmax}, {{{.op = "LogSoftmax"}, relative(0.5)}}).spec.bound, 0.5F);
}

Choice choice_under(const Settings& settings, Role role, Traits traits, DType type = DType::float32) {
  Policy policy(settings);
  const std::vector<Reader> readers{{policy.add({.role = role}), role}};
  return policy.choose(type, 1000, readers, 1, traits);
}

TEST(Policy, TokensGetBoundsByBlockAndMapsDoNot) {
  const auto by_block = [](Role role, const char* op, std::vector<std::int64_t> shape) {
    Policy policy({.method = Method::automatic});
    const std::vector<Reader> readers{{policy.add({.op = op, .role = role}), role}};
    return policy.choose(DType::float32, 1000, readers, 1, {.shape = shape}).spec.bound_kind ==
           BoundKind::by_block;
  };
  EXPECT_TRUE(by_block(Role::linear, "Mm", {512, 768}));
  EXPECT_TRUE(by_block(Role::product, "Mul", {4, 768, 768}));
  EXPECT_TRUE(by_block(Role::attention, "FlashAttention", {4, 12, 64, 64}));
  EXPECT_TRUE(by_block(Role::layer_norm, "NativeLayerNorm", {4, 56, 56, 96}));
  EXPECT_FALSE(by_block(Role::layer_norm, "NativeGroupNorm", {4, 96, 56, 56}));
  EXPECT_FALSE(by_block(Role::smooth, "Silu", {4, 96, 48, 64}));
  EXPECT_FALSE(by_block(Role::batch_norm, "NativeBatchNorm", {512, 768}));
  EXPECT_FALSE(by_block(Role::product, "Bmm", {48, 128, 256}));
}

constexpr Traits on_gpu{.is_queued = true};

TEST(Format, AutoMeansFixedRateOnAGpuAlone) {
  for (const Method method : {Method::automatic, Method::fixed}) {
    const auto width = [&](Format format, Traits traits) {
      return choice_under({.method = method, .format = format}, Role::linear, traits).spec.width;
    };
    EXPECT_EQ(width(Format::automatic, {}), 0);
    EXPECT_GT(width(Format::automatic, on_gpu), 0);
    EXPECT_EQ(width(Format::entropy, on_gpu), 0);
    EXPECT_GT(width(Format::fixed_rate, {}), 0);
  }
}

TEST(Format, AProbeHasTheWidthOfWhatIsStored) {
  for (const Role role : {Role::convolution, Role::attention, Role::pointwise}) {
    const Choice choice = choice_under({}, role, on_gpu);
    EXPECT_GT(choice.spec.width, 0);
    EXPECT_EQ(choice.probe.value_or(Spec{}).width, choice.spec.width);
  }
}

TEST(Format, PublishedMethodsAndAbsoluteBoundsKeepTheirCodecs) {
  for (const Method method : {Method::comet, Method::acgc, Method::gist, Method::fixed}) {
    const Settings settings{
        .method = method, .format = Format::fixed_rate, .fixed = {Treatment::Kind::absolute_bound, 0.5}};
    const Choice choice = choice_under(settings, Role::convolution, on_gpu);
    EXPECT_NE(choice.spec.encoding, Encoding::exact);
    EXPECT_EQ(choice.spec.width, 0);
  }
}

TEST(Format, AnExactTensorIsNotWorthAWaitUnlessAllAreExact) {
  EXPECT_TRUE(choice_under({}, Role::weight, on_gpu).would_wait);
  EXPECT_FALSE(choice_under({.format = Format::fixed_rate}, Role::weight, {}).would_wait);
  EXPECT_FALSE(choice_under({.method = Method::lossless}, Role::linear, on_gpu).would_wait);
}

TEST(Format, BooleansTakeABitUnlessARuleOrTheScriptsOwnCodeMayWantTheirBytes) {
  const auto width = [](const Place& place, const std::vector<Rule>& rules, bool is_boolean) {
    Policy policy({.rules = rules});
    const std::vector<Reader> readers{{policy.add(place), place.role}};
    return policy.choose(DType::bits8, 1000, readers, 1, {true, is_boolean}).spec.width;
  };
  const Place dropout{.op = "NativeDropout", .field = "result1"};
  EXPECT_EQ(width(dropout, {}, true), 1);
  EXPECT_EQ(width(dropout, {}, false), 0);
  EXPECT_EQ(width(dropout, {{{}, {Treatment::Kind::exact}}}, true), 0);
  EXPECT_EQ(width({.op = "ScriptsFunction"}, {}, true), 0);
}

}  // namespace
}  // namespace comet
