#include "profiler/reading/parse_line.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "config/text.hpp"
#include "profiler/names.hpp"

namespace comet {
namespace {

using Json = nlohmann::json;

constexpr std::size_t max_warnings = 64;
constexpr std::size_t max_roles = 64;
constexpr std::size_t max_watched_steps = 8;
constexpr std::size_t max_course_points = 4096;

/// A key that is absent or null leaves `to` as it is. One of the wrong type throws.
template <class T>
void get(const Json& json, const char* key, T& to);

void convert(const Json& json, std::string& to) { json.get_to(to); }
void convert(const Json& json, bool& to) { json.get_to(to); }
void convert(const Json& json, double& to) { json.get_to(to); }

template <std::integral T>
void convert(const Json& json, T& to) {
  if (!(std::is_signed_v<T> ? json.is_number_integer() : json.is_number_unsigned())) {
    throw ReportError("expected a whole number");
  }
  json.get_to(to);
}

void convert(const Json& json, PlaceEvent& place);
void convert(const Json& json, KernelLog& kernels);

void convert(const Json& json, KernelLog::Launch& launch) {
  convert(json.at(0), launch.name);
  convert(json.at(1), launch.seconds);
}

template <class T>
void convert(const Json& json, std::optional<T>& to) {
  convert(json, to.emplace());
}

template <class Names>
std::optional<std::size_t> index_of(const Names& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional<std::size_t>(found - names.begin());
}

template <class T>
void convert(const Json& json, std::vector<T>& to) {
  for (const Json& item : json.get_ref<const Json::array_t&>()) convert(item, to.emplace_back());
}

template <class T>
void get(const Json& json, const char* key, T& to) {
  const auto found = json.find(key);
  if (found != json.end() && !found->is_null()) convert(*found, to);
}

const Json::object_t& object_at(const Json& json, const char* key) {
  static const Json::object_t none;
  const auto found = json.find(key);
  return found == json.end() ? none : found->get_ref<const Json::object_t&>();
}

void convert(const Json& json, PlaceEvent& place) {
  get(json, "id", place.id);
  get(json, "module", place.module);
  get(json, "source", place.source);
  get(json, "op", place.op);
  get(json, "field", place.field);
  get(json, "role", place.role);
  get(json, "shape", place.shape);
  get(json, "type", place.type);
  get(json, "encoding", place.encoding);
  get(json, "relative_bound", place.relative_bound);
  get(json, "absolute_bound", place.absolute_bound);
  get(json, "largest_error", place.largest_error);
  get(json, "noise_share", place.noise_share);
  get(json, "tensors", place.tensors);
  get(json, "saved_bytes", place.saved_bytes);
  get(json, "stored_bytes", place.stored_bytes);
  get(json, "estimated_bytes", place.estimated_bytes);
  get(json, "encode_seconds", place.encode_seconds);
  get(json, "decode_seconds", place.decode_seconds);
  get(json, "kernels", place.kernels);
  std::string reason;
  get(json, "reason", reason);
  if (const auto index = index_of(reason_names, reason)) place.reason = static_cast<Reason>(*index);
  for (const auto& [name, value] : object_at(json, "figures")) {
    if (value.is_number()) place.figures[name] = value.get<double>();
  }
}

void convert(const Json& json, KernelLog& kernels) {
  get(json, "source", kernels.source);
  get(json, "launches", kernels.launches);
  get(json, "period", kernels.period);
  get(json, "names", kernels.names);
  get(json, "order", kernels.order);
  for (const KernelLog::Launch& launch : kernels.order) {
    if (launch.name >= kernels.names.size()) throw ReportError("no such kernel");
  }
}

std::vector<Moment> timeline_of(const Json& json) {
  std::vector<Moment> timeline;
  if (!json.contains("timeline")) return timeline;
  for (const Json& row : json["timeline"].get_ref<const Json::array_t&>()) {
    const auto kind = index_of(moment_names, row.at(0).get_ref<const std::string&>());
    if (!kind) continue;
    Moment& moment = timeline.emplace_back(Moment{.kind = static_cast<Moment::Kind>(*kind)});
    convert(row.at(1), moment.seconds);
    convert(row.at(2), moment.duration);
    convert(row.at(3), moment.tensor);
    convert(row.at(4), moment.place);
    convert(row.at(5), moment.bytes);
    convert(row.at(6), moment.plain_bytes);
    convert(row.at(7), moment.held_bytes);
  }
  return timeline;
}

std::map<std::string, double> typical_bounds(const DetailEvent& detail,
                                             std::optional<double> PlaceEvent::*member) {
  std::map<std::string, double> sums, weights;
  for (const PlaceEvent& place : detail.places) {
    const double bound = (place.*member).value_or(0);
    if (bound <= 0 || place.saved_bytes == 0 || sums.size() == max_roles) continue;
    sums[place.role] += static_cast<double>(place.saved_bytes) * std::log(bound);
    weights[place.role] += static_cast<double>(place.saved_bytes);
  }
  for (auto& [role, sum] : sums) sum = std::exp(sum / weights[role]);
  return sums;
}

/// The figures that step and exit lines share.
Step totals_of(const Json& json) {
  Step step;
  get(json, "seconds", step.seconds);
  get(json, "peak_bytes", step.peak_bytes);
  get(json, "encode_seconds", step.encode_seconds);
  get(json, "decode_seconds", step.decode_seconds);
  get(json, "sampling_seconds", step.sampling_seconds);
  get(json, "recompute_seconds", step.recompute_seconds);
  return step;
}

void take_totals(const Step& step, Rank& rank) {
  rank.seconds = std::max(rank.seconds, step.seconds);
  rank.library_seconds = std::max(rank.library_seconds, step.encode_seconds + step.decode_seconds +
                                                            step.sampling_seconds + step.recompute_seconds);
  rank.peak_bytes = std::max(rank.peak_bytes, step.peak_bytes);
}

void take_step(const Json& json, Rank& rank) {
  Step step = totals_of(json);
  convert(json.at("step"), step.step);
  convert(json.at("saved_bytes"), step.saved_bytes);
  convert(json.at("stored_bytes"), step.stored_bytes);
  get(json, "estimated_bytes", step.estimated_bytes);
  get(json, "in_use_bytes", step.in_use_bytes);
  get(json, "recomputed_bytes", step.recomputed_bytes);
  get(json, "moved_bytes", step.moved_bytes);
  get(json, "device_peak_bytes", step.device_peak_bytes);
  for (const auto& [name, bytes] : object_at(json, "uncompressed")) {
    if (const auto index = index_of(reason_names, name)) convert(bytes, step.uncompressed.at(*index));
  }
  if (step.step <= rank.last.step) return;
  rank.last = step;
  if (step.stored_bytes >= rank.largest.stored_bytes) rank.largest = step;
  rank.history.add(step);
  take_totals(step, rank);
}

void take_detail(const Json& json, Rank& rank) {
  DetailEvent detail{.timeline = timeline_of(json)};
  bool thinned = false;
  get(json, "step", detail.step);
  get(json, "places", detail.places);
  get(json, "largest_in_use", detail.largest_in_use);
  get(json, "kernels", detail.kernels);
  get(json, "thinned", thinned);
  if (detail.places.empty() && !rank.detail.places.empty()) return;
  rank.bounds.add({detail.step, typical_bounds(detail, &PlaceEvent::relative_bound),
                   typical_bounds(detail, &PlaceEvent::absolute_bound)});
  rank.detail = std::move(detail);
  rank.detail_thinned = thinned;
}

/// A part that a later version has added counts toward the rest.
std::vector<Footprint> course_of(const Json& json) {
  std::vector<std::size_t> columns;
  for (const Json& name : json.at("parts").get_ref<const Json::array_t&>()) {
    const auto found = std::ranges::find(part_names, name.get_ref<const std::string&>(), &PartNames::key);
    columns.push_back(std::min(static_cast<std::size_t>(found - part_names.begin()), part_count - 1));
  }
  std::vector<Footprint> course;
  for (const Json& row : json.at("course").get_ref<const Json::array_t&>()) {
    Footprint& footprint = course.emplace_back();
    convert(row.at(0), footprint.seconds);
    convert(row.at(1), footprint.plain_saved_bytes);
    for (std::size_t column = 0; column < columns.size(); ++column) {
      std::uint64_t bytes = 0;
      convert(row.at(2 + column), bytes);
      footprint.parts.at(columns[column]) += bytes;
    }
  }
  return course;
}

WatchedStep& watched_step(Rank& rank, std::uint64_t step) {
  std::vector<WatchedStep>& watched = rank.watched;
  if (!watched.empty() && watched.back().peak.step == step) return watched.back();
  if (watched.size() == max_watched_steps)
    watched.erase(
        std::ranges::min_element(watched, {}, [](const auto& each) { return each.highest.total(); }));
  return watched.emplace_back(WatchedStep{.peak = {.step = step}});
}

void take_memory(const Json& json, Rank& rank) {
  MemoryEvent event;
  const auto phase = index_of(phase_names, json.at("phase").get_ref<const std::string&>());
  event.peak.phase = phase ? static_cast<StepPhase>(*phase) : StepPhase::unwatched;
  convert(json.at("step"), event.peak.step);
  get(json, "op", event.peak.op);
  get(json, "module", event.peak.module);
  get(json, "on_device", event.on_device);
  get(json, "capacity_bytes", event.capacity);
  get(json, "peak_before_training_bytes", event.peak_before_training);
  get(json, "rest_before_training_bytes", event.rest_before_training);
  get(json, "float32_weight_bytes", event.model.float32_weight_bytes);
  get(json, "optimizer", event.model.optimizer);
  get(json, "optimizer_values", event.model.optimizer_values);
  get(json, "fused", event.model.is_fused);
  get(json, "sharded", event.model.is_sharded);
  const std::vector<Footprint> course = course_of(json);
  if (course.empty()) return;

  if (event.on_device != rank.memory.on_device) rank.watched.clear();
  WatchedStep& step = watched_step(rank, event.peak.step);
  for (const Footprint& footprint : course) {
    const bool is_highest = footprint.total() > step.highest.total();
    if (is_highest) {
      step.highest = footprint;
      step.peak = event.peak;
    }
    if (step.course.size() == max_course_points) {
      if (!is_highest) continue;
      step.course.erase(step.course.begin());
    }
    step.course.push_back({footprint, event.peak.phase});
  }
  if (!event.on_device)  // A process that is killed in its first step writes no other figure.
    rank.peak_bytes = std::max({rank.peak_bytes, step.highest.total(), event.peak_before_training});
  // The script may have freed its model by the last one.
  if (event.model.optimizer.empty() && !rank.memory.model.optimizer.empty()) event.model = rank.memory.model;
  rank.memory = std::move(event);
}

void take_sample(const Json& json, Rank& rank) {
  SampleEvent sample;
  get(json, "step", sample.step);
  get(json, "cause", sample.cause);
  get(json, "measured_noise", sample.measured_noise);
  get(json, "planned_noise", sample.planned_noise);
  get(json, "action", sample.action);
  rank.samples.add(sample);
  if (sample.measured_noise) rank.measured_noise = sample.measured_noise;
  if (!sample.action.empty()) rank.last_alarm = std::move(sample);
}

}  // namespace

Header parse_header(std::string_view line, const std::string& path) {
  const std::string foreign = printable(path) + ": not a libcomet report. ";
  const Json json = Json::parse(line, nullptr, false);
  Header header;
  std::uint64_t version = 0;
  try {
    std::string format;
    get(json, "format", format);
    if (format != report_format) throw ReportError("another format");
    convert(json.at("version"), version);
    if (version <= report_version) {
      get(json, "run", header.process.run);
      get(json, "host", header.process.host);
      get(json, "pid", header.process.pid);
      get(json, "rank", header.process.rank);
      get(json, "world_size", header.process.world_size);
      get(json, "started", header.process.started);
      get(json, "command", header.process.command);
      get(json, "library", header.library);
      get(json, "tap", header.tap);
      get(json, "framework", header.framework);
      get(json, "simd_target", header.simd_target);
      get(json, "policy", header.policy);
      get(json, "method", header.method);
      get(json, "gradient_noise", header.gradient_noise);
      get(json, "min_tensor_size", header.min_tensor_size);
      get(json, "min_ratio", header.min_ratio);
      get(json, "recomputes_blocks", header.recomputes_blocks);
      return header;
    }
  } catch (const std::exception&) {
    throw ReportError(foreign + "Reports are the .jsonl files that training leaves in comet-reports/.");
  }
  throw ReportError(printable(path) + ": written by a newer libcomet, in format version " +
                    std::to_string(version) + "; this cometctl reads version " +
                    std::to_string(report_version) + ". Upgrade it.");
}

LineKind parse_line(std::string_view line, Rank& rank) {
  try {
    const Json json = Json::parse(line);
    const auto& event = json.at("event").get_ref<const std::string&>();
    if (event == "step") {
      take_step(json, rank);
      return LineKind::step;
    }
    if (event == "exit") {
      get(json, "tensors_stored", rank.tensors_stored);
      take_totals(totals_of(json), rank);
      return LineKind::exit;
    }
    if (event == "detail") take_detail(json, rank);
    if (event == "memory") take_memory(json, rank);
    if (event == "sample") take_sample(json, rank);
    if (event == "warning" && rank.warnings.size() < max_warnings) {
      rank.warnings.push_back(json.at("message").get<std::string>());
    }
    return LineKind::other;
  } catch (const Json::exception&) {
    return LineKind::damaged;
  } catch (const ReportError&) {
    return LineKind::damaged;
  }
}

}  // namespace comet
