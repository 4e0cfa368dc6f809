// The JSON Schema, from the table of keys.
#include <nlohmann/json.hpp>

#include "config/describe.hpp"
#include "config/keys.hpp"

namespace comet {
namespace {

using Json = nlohmann::ordered_json;

Json closed_object() {
  return {{"type", "object"}, {"additionalProperties", false}, {"properties", Json::object()}};
}

Json bounded(Json type, Range range) {
  return {{"type", std::move(type)},
          {range.includes_low ? "minimum" : "exclusiveMinimum", range.low},
          {"maximum", range.high}};
}

/// A string is allowed for `2%`, and for `2e-2`, which YAML 1.1 does not take for a number.
Json number(Range range) {
  Json schema = bounded(Json::array({"number", "string"}), range);
  schema["pattern"] = R"(^\+?[0-9_.]+([eE][-+]?[0-9]+)? ?[%x]?$)";
  return schema;
}

Json size() {
  Json schema = bounded(Json::array({"integer", "string"}), size_range);
  schema["pattern"] = R"(^\+?[0-9_.]+([eE][-+]?[0-9]+)? ?([kKmMgGtT][iI]?)?[bB]?$)";
  return schema;
}

Json amount() {
  Json schema = bounded(Json::array({"integer", "string"}), {1024, size_range.high});
  schema["pattern"] = R"(^(none|\+?[0-9_.]+([eE][-+]?[0-9]+)? ?(%|([kKmMgGtT][iI]?)?[bB]?))$)";
  return schema;
}

Json use() {
  Json words = Json::array(), bound = closed_object();
  bound["minProperties"] = bound["maxProperties"] = 1;
  for (std::size_t i = 0; i < use_names.size(); ++i) {
    const auto kind = static_cast<Treatment::Kind>(i);
    if (has_bound(kind)) {
      bound["properties"][std::string(use_names[i])] = number(range_of(kind));
    } else {
      words.push_back(use_names[i]);
    }
  }
  return {{"oneOf", Json::array({{{"enum", words}}, bound})}};
}

Json rules() {
  Json match = closed_object(), rule = closed_object();
  for (const MatchKey& key : match_keys) {
    match["properties"][std::string(key.name)] = {{"type", Json::array({"string", "number"})},
                                                  {"description", key.help}};
  }
  rule["properties"] = {{"match", match}, {"use", use()}};
  rule["required"] = Json::array({"match", "use"});
  return {{"type", Json::array({"array", "null"})}, {"items", rule}};
}

Json with_default(Json schema, Json value) {
  schema["default"] = std::move(value);
  return schema;
}

Json schema_of(const Key& key) {
  Json schema =
      std::visit(Overloaded{
                     [](const slot::Version&) {
                       return Json{{"const", policy_version}};
                     },
                     [](const slot::Number& s) { return with_default(number(s.range), *s.value); },
                     [](const slot::Count& s) { return with_default(bounded("integer", s.range), *s.value); },
                     [](const slot::Size& s) { return with_default(size(), size_literal(*s.value)); },
                     [](const slot::SizeOrShare&) { return with_default(amount(), "none"); },
                     [](const slot::Directory&) {
                       return with_default({{"type", "string"}}, "none");
                     },
                     [](const slot::Flag& s) {
                       return with_default({{"type", "boolean"}}, *s.value);
                     },
                     [](const slot::Choice& s) {
                       return with_default({{"enum", s.names}}, s.names[s.current]);
                     },
                     [](const slot::OneTreatment&) { return use(); },
                     [](const slot::Rules&) { return rules(); },
                 },
                 key.slot);
  schema["description"] = key.help;
  return schema;
}

}  // namespace

std::string json_schema() {
  Json schema{{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "libcomet policy"}};
  schema.update(closed_object());
  Settings defaults;
  for (const Key& key : keys_of(defaults)) {
    Json& parent = key.section.empty() ? schema : schema["properties"][std::string(key.section)];
    if (parent.is_null()) parent = closed_object();
    parent["properties"][std::string(key.name)] = schema_of(key);
  }
  return schema.dump(2) + "\n";
}

}  // namespace comet
