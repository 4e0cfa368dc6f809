#include "config/load.hpp"

#include <gmock/gmock.h>

#include "config/describe.hpp"
#include "config/keys.hpp"
#include "config/presets.hpp"
#include "config/text.hpp"

namespace comet {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

Settings parse(std::string_view text) { return parse_settings(text, "p.yaml"); }

template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const PolicyError& error) {
    return error.what();
  }
  return "accepted";
}

std::string refusal(std::string_view text) {
  return error_of([&] { parse(text); });
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  EXPECT_NE(text.find(from), std::string::npos) << from;
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

constexpr const char* every_key = R"(version: 1
method: fixed
gradient_noise: 0.007
format: fixed_rate
recompute: none
offload: always
offload_dir: /mnt/fast disk
memory_limit: 90%
memory_budget: 3GiB
min_tensor_size: 64MiB
min_ratio: 0
host_pool_size: 1500
verify: true
tap: cuda
fixed: {absolute_bound: 0.001}
comet:
  interval: 2000
  momentum_fraction: 0.5
  coefficient: 2
  spatial_correction: true
  lorenzo: false
  loss: largest
acgc: {e2: 0.25, interval: 7, window: 3, codec: autoquantz}
gist:
  precision: fp10
rules:
  - match: {module: "head.*", field: input}
    use: uncompressed
  - match: {op: Convolution}
    use: {relative_bound: 0.25}
)";

TEST(Policy, TheExampleOfEveryKeyLacksNone) {
  Settings settings;
  for (const Key& key : keys_of(settings)) EXPECT_THAT(every_key, HasSubstr(std::string(key.name) + ":"));
}

TEST(Policy, EveryKeyReachesItsField) {
  const Settings s = parse(every_key);
  EXPECT_EQ(s.source, "p.yaml");
  EXPECT_EQ(s.method, Method::fixed);
  EXPECT_EQ(s.gradient_noise, 0.007);
  EXPECT_EQ(s.format, Format::fixed_rate);
  EXPECT_EQ(s.recompute, Recompute::none);
  EXPECT_EQ(s.offload, Offload::always);
  EXPECT_EQ(s.offload_dir, "/mnt/fast disk");
  EXPECT_EQ(s.memory_limit.on(1000), 900);
  EXPECT_EQ(s.memory_budget.bytes, std::uint64_t{3} << 30);
  EXPECT_EQ(s.min_tensor_size, 64U << 20);
  EXPECT_EQ(s.min_ratio, 0);
  EXPECT_EQ(s.host_pool_size, 1500U);
  EXPECT_TRUE(s.verify);
  EXPECT_EQ(s.tap, TapChoice::cuda);
  EXPECT_EQ(s.fixed.kind, Treatment::Kind::absolute_bound);
  EXPECT_EQ(s.fixed.bound, 0.001);
  EXPECT_EQ(s.comet.interval, 2000U);
  EXPECT_EQ(s.comet.momentum_fraction, 0.5);
  EXPECT_EQ(s.comet.coefficient, 2);
  EXPECT_TRUE(s.comet.spatial_correction);
  EXPECT_FALSE(s.comet.lorenzo);
  EXPECT_EQ(s.acgc.e2, 0.25);
  EXPECT_EQ(s.acgc.interval, 7U);
  EXPECT_EQ(s.acgc.window, 3U);
  EXPECT_EQ(s.acgc.codec, AcgcSettings::Codec::autoquantz);
  EXPECT_EQ(s.gist.precision, GistSettings::Precision::fp10);
  ASSERT_EQ(s.rules.size(), 2U);
  EXPECT_EQ(s.rules[0].match.module, "head.*");
  EXPECT_EQ(s.rules[0].match.op, std::nullopt);
  EXPECT_EQ(s.rules[0].match.field, "input");
  EXPECT_EQ(s.rules[0].use.kind, Treatment::Kind::uncompressed);
  EXPECT_EQ(s.rules[1].match.op, "Convolution");
  EXPECT_EQ(s.rules[1].use.kind, Treatment::Kind::relative_bound);
  EXPECT_EQ(s.rules[1].use.bound, 0.25);
}

TEST(Policy, WhatIsShownParsesBack) {
  Settings settings = parse(every_key);
  settings.rules[0].match.module = "a\"b\\c: #ü";
  settings.rules[0].match.field = "„f";
  const Settings again = parse(to_yaml(settings));
  EXPECT_EQ(again.rules[0].match.field, "„f");
  EXPECT_EQ(again.rules[0].match.module, settings.rules[0].match.module);
  EXPECT_EQ(again.gradient_noise, 0.007);
  EXPECT_EQ(to_yaml(again), to_yaml(settings));
}

TEST(Policy, EachPresetIsTheDefaultsOfItsMethod) {
  ASSERT_EQ(presets().size(), 7U);
  for (const Preset& preset : presets()) {
    const std::string name(preset.name);
    EXPECT_EQ(name_of(load_settings(name).method), name);
    EXPECT_EQ(to_yaml(load_settings(name)), to_yaml(parse("method: " + name)));
  }
  EXPECT_EQ(load_settings("").method, Method::automatic);
  EXPECT_EQ(load_settings(" Lossless").method, Method::lossless);
}

TEST(Policy, OtherSpellingsMeanTheSame) {
  const std::string clean = to_yaml(parse(every_key));
  const std::vector<std::pair<const char*, const char*>> spellings{{"\n", "\r\n"},
                                                                   {"\n", "\r"},
                                                                   {"\n", " \t\n\n"},
                                                                   {"version", "\ufeffversion"},
                                                                   {"version", "---\nversion"},
                                                                   {": ", ":\u00a0"},
                                                                   {": ", "\uff1a\u3000"},
                                                                   {"fp10", "\uff26\uff50\uff11\uff10"},
                                                                   {"version", "```yaml\nversion"},
                                                                   {"64MiB", "64 MB"},
                                                                   {"64MiB", "64m"},
                                                                   {"64MiB", "0.0625 GiB"},
                                                                   {"64MiB", "67_108_864"},
                                                                   {"0.007", "7e-3"},
                                                                   {"0.007", "0.7%"},
                                                                   {"0.007", "\"0.7 %\""},
                                                                   {"0.007", ".007"},
                                                                   {"2000", "2e3"},
                                                                   {"true", "Yes"},
                                                                   {"method: fixed", "METHOD: Fixed"},
                                                                   {"min_ratio", "min-ratio"},
                                                                   {"fp10", "FP10"},
                                                                   {"Convolution", "ConvolutionBackward0"},
                                                                   {"version: 1", "version: 1.0"}};
  for (const auto& [from, to] : spellings) {
    EXPECT_EQ(to_yaml(parse(replaced(every_key, from, to))), clean) << to;
  }
}

TEST(Policy, Utf16MeansTheSame) {
  for (const bool big_endian : {false, true}) {
    for (const std::u16string mark : {u"", u"\ufeff"}) {
      std::string bytes;
      for (const char16_t unit : mark + u"rules:\r\n- {match: {module: é頭😀}, use: exact}\r\n") {
        bytes += {static_cast<char>(unit >> (big_endian ? 8 : 0)),
                  static_cast<char>(unit >> (big_endian ? 0 : 8))};
      }
      EXPECT_EQ(parse(bytes).rules.at(0).match.module, "é頭😀");
    }
  }
}

TEST(Policy, AnAliasStandsForItsAnchor) {
  const Settings s = parse("fixed: &b {relative_bound: 2}\nrules: [{match: {}, use: *b}]");
  EXPECT_EQ(s.rules.at(0).use.bound, 2);
}

TEST(Policy, AMistakeNamesItsLineItsCauseAndItsFix) {
  struct Case {
    const char* text;
    int line;
    const char* cause;
    const char* fix;
  };
  const std::vector<Case> cases{
      {"version: 1\ngradient_nosie: 1", 2, "unknown key 'gradient_nosie'", "Did you mean 'gradient_noise'?"},
      {"noise: 1", 1, "Allowed here: version, method", "Did you mean 'gradient_noise'?"},
      {"\nmethod: losless", 2, "auto, lossless, fixed", "Did you mean 'lossless'?"},
      {"interval: 5", 1, "unknown key", "belongs under comet or acgc"},
      {"gist:\n  verify: true", 2, "in gist", "top level"},
      {"gradient_noise: 2", 1, "above 0 and at most 1", "write 2%"},
      {"gradient_noise: 0", 1, "gradient_noise", "above 0"},
      {"gradient_noise: .nan", 1, "'.nan'", "a number"},
      {"gradient_noise: 1e999", 1, "'1e999'", "a number"},
      {"gradient_noise:", 1, "no value", "a number"},
      {"gradient_noise: 0,02", 1, "'0,02'", "decimal comma"},
      {"fixed: {relative_bound: 1,25}", 1, "'1,25'", "decimal comma"},
      {"comet:\n  interval: 1.000", 2, "comet.interval", "thousands separator"},
      {"acgc: {window: 2.5}", 1, "acgc.window", "a whole number"},
      {"min_tensor_size: 64 pages", 1, "min_tensor_size", "KiB"},
      {"min_tensor_size: -1", 1, "min_tensor_size", "from 0"},
      {"verify: ture", 1, "true or false", "Did you mean 'true'?"},
      {"verify: true\n\nVerify: false", 3, "duplicate key 'verify'", "first set on line 1"},
      {"comet:\n\tinterval: 5", 2, "tab", "Indent with spaces"},
      {"method:auto", 1, "'method:auto'", "a colon and a space"},
      {"new_key: 1\nversion: 2", 2, "version: expected 1", "newer libcomet"},
      {"# nothing\n", 1, "empty", "cometctl policy init"},
      {"method: auto\n---\nmethod: gist", 3, "second YAML document", "Remove"},
      {"method: auto\nrules: [", 2, "not valid YAML", "brackets"},
      {",", 1, "not valid YAML", "stray ','"},
      {"rules:\n- match: {module: *.attn}\n  use: exact", 2, "not valid YAML", "in quotes"},
      {"rules:\n- match: {module: “a”}\n  use: exact", 2, "rules[1].match.module", "curly quotes"},
      {"rules:\n- match: {module: [a, b]}\n  use: exact", 2, "a list", "one rule for each"},
      {"rules:\n- match: {modul: a}\n  use: exact", 2, "in rules[1].match", "Did you mean 'module'?"},
      {"rules:\n- match:\n  use: exact", 2, "no value", "{} to match everything"},
      {"rules:\n- match: {}", 2, "'use' is missing", "A rule has both"},
      {"rules:\n  match: {}", 1, "expected a list", "'- match:'"},
      {"fixed: 0.25", 1, "'0.25'", "{relative_bound: X}"},
      {"fixed: {relative_bound: 1, absolute_bound: 1}", 1, "fixed", "exactly one bound"},
      {"fixed: &a [*a]", 1, "alias", "contains it"},
      {"method: auto\n\x03", 2, "not a text file", "UTF-8"},
  };
  for (const Case& c : cases) {
    EXPECT_THAT(refusal(c.text), AllOf(StartsWith("p.yaml:" + std::to_string(c.line) + ": "),
                                       HasSubstr(c.cause), HasSubstr(c.fix)));
  }
}

TEST(Policy, AnOversizedOneIsRefused) {
  EXPECT_THAT(refusal("method: auto\n#" + std::string(1 << 20, ' ')), HasSubstr("1 MiB"));
  EXPECT_THAT(error_of([] { load_settings("/dev/zero"); }), HasSubstr("1 MiB"));
  EXPECT_THAT(refusal("rules: " + std::string(10000, '[')), HasSubstr("nested too deeply"));
  std::string bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 12; ++i) {
    const std::string below = "*a" + std::to_string(i - 1);
    bomb += "a" + std::to_string(i) + ": &a" + std::to_string(i) + " [" +
            replaced("x,x,x,x,x,x,x,x", "x", below + " ") + "]\n";
  }
  EXPECT_THAT(refusal(bomb), HasSubstr("aliases"));
}

TEST(Policy, AMissingFileListsThePresets) {
  EXPECT_THAT(
      error_of([] { load_settings("losless"); }),
      AllOf(HasSubstr("No such file"), HasSubstr("Did you mean 'lossless'?"), HasSubstr("observe or off")));
  EXPECT_THAT(error_of([] { load_settings("/"); }), HasSubstr("Is a directory"));
}

TEST(Text, NothingPrintableControlsATerminal) {
  EXPECT_EQ(printable("é\x1b[2J\n\xff\xc2\x9b\xe2\x80\xae\xe2\x80\xac\xc3"),
            R"(é\x1b[2J\x0a\xff\u009b\u202e\u202c\xc3)");
}

}  // namespace
}  // namespace comet
