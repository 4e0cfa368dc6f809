#include "profiler/lines.hpp"

#include <cmath>

#include "profiler/json.hpp"
#include "profiler/json_text.hpp"
#include "profiler/names.hpp"

namespace comet {
namespace {

double to_microsecond(double seconds) { return std::round(seconds * 1e6) / 1e6; }

/// Names come from the user's program, and may be of any length.
std::string clipped(const std::string& text) { return text.substr(0, 512); }

template <class Event>
void put_codec_times(JsonText& json, const Event& event) {
  json.set("encode_seconds", to_microsecond(event.encode_seconds));
  json.set("decode_seconds", to_microsecond(event.decode_seconds));
}

template <class Event>
void put_totals(JsonText& json, const Event& event, const Progress& progress) {
  json.set("seconds", to_microsecond(progress.seconds));
  put_codec_times(json, event);
  json.set("sampling_seconds", to_microsecond(event.sampling_seconds));
  json.set("recompute_seconds", to_microsecond(event.recompute_seconds));
  json.set("peak_bytes", progress.peak_bytes);
  json.set("total_saved_bytes", progress.total_saved_bytes);
  json.set("total_stored_bytes", progress.total_stored_bytes);
}

JsonText place_object(const PlaceEvent& place) {
  JsonText json = JsonText::object();
  json.set("id", place.id);
  json.set("module", clipped(place.module));
  json.set("source", clipped(place.source));
  json.set("op", clipped(place.op));
  json.set("field", clipped(place.field));
  json.set("role", place.role);
  json.set("shape", place.shape);
  json.set("type", place.type);
  json.set("encoding", place.encoding);
  json.set("relative_bound", place.relative_bound);
  json.set("absolute_bound", place.absolute_bound);
  json.set("largest_error", place.largest_error);
  json.set("noise_share", place.noise_share);
  json.set("tensors", place.tensors);
  json.set("saved_bytes", place.saved_bytes);
  json.set("stored_bytes", place.stored_bytes);
  json.set("estimated_bytes", place.estimated_bytes);
  if (place.reason) json.set("reason", name_of(*place.reason));
  JsonText kernels = JsonText::array();
  for (const std::string& name : place.kernels) kernels.add(clipped(name));
  if (!place.kernels.empty()) json.set("kernels", kernels);
  put_codec_times(json, place);
  JsonText figures = JsonText::object();
  for (const auto& [name, value] : place.figures) figures.set(name, value);
  if (!place.figures.empty()) json.set("figures", figures);
  return json;
}

JsonText kernels_object(const KernelLog& kernels) {
  JsonText names = JsonText::array();
  JsonText order = JsonText::array();
  for (const std::string& name : kernels.names) names.add(clipped(name));
  for (const auto& [name, seconds] : kernels.order)
    order.add(JsonText::array().add(name).add(to_microsecond(seconds)));
  JsonText json = JsonText::object();
  json.set("source", kernels.source).set("launches", kernels.launches).set("period", kernels.period);
  return json.set("names", names).set("order", order);
}

}  // namespace

Json place_json(const PlaceEvent& place) { return Json::parse(place_object(place).text()); }

std::string start_line(const Process& process, const RunInfo& info, const Settings& settings) {
  JsonText json = JsonText::object();
  json.set("event", "start");
  json.set("format", report_format);
  json.set("version", report_version);
  json.set("library", LIBCOMET_VERSION);
  json.set("run", process.run);
  json.set("host", process.host);
  json.set("pid", process.pid);
  json.set("rank", process.rank);
  json.set("world_size", process.world_size);
  json.set("started", to_microsecond(process.started));
  json.set("command", process.command);
  json.set("tap", info.tap);
  json.set("framework", info.framework);
  json.set("simd_target", info.simd_target);
  json.set("policy", settings.source);
  json.set("method", name_of(settings.method));
  json.set("gradient_noise", settings.gradient_noise);
  json.set("min_tensor_size", settings.min_tensor_size);
  json.set("min_ratio", settings.min_ratio);
  json.set("recomputes_blocks", settings.recompute == Recompute::all);
  return json.text();
}

std::string step_line(const StepEvent& event, const Progress& progress) {
  JsonText json = JsonText::object();
  json.set("event", "step");
  json.set("step", event.step);
  json.set("saved_bytes", event.saved_bytes);
  json.set("stored_bytes", event.stored_bytes);
  json.set("estimated_bytes", event.estimated_bytes);
  JsonText uncompressed = JsonText::object();
  for (std::size_t i = 0; i < reason_count; ++i) {
    if (event.uncompressed[i] != 0) uncompressed.set(reason_names[i], event.uncompressed[i]);
  }
  json.set("uncompressed", uncompressed);
  json.set("in_use_bytes", event.in_use_bytes);
  json.set("recomputed_bytes", event.recomputed_bytes);
  json.set("moved_bytes", event.moved_bytes);
  put_totals(json, event, progress);
  json.set("device_peak_bytes", event.device_peak_bytes);
  return json.text();
}

std::string detail_line(const DetailEvent& event, bool thinned) {
  JsonText json = JsonText::object();
  json.set("event", "detail");
  json.set("step", event.step);
  if (thinned) json.set("thinned", true);
  JsonText places = JsonText::array();
  JsonText timeline = JsonText::array();
  for (const PlaceEvent& place : event.places) places.add(place_object(place));
  for (const Moment& m : event.timeline) {
    JsonText moment = JsonText::array();
    moment.add(name_of(m.kind)).add(to_microsecond(m.seconds)).add(to_microsecond(m.duration));
    timeline.add(moment.add(m.tensor).add(m.place).add(m.bytes).add(m.plain_bytes).add(m.held_bytes));
  }
  json.set("places", places);
  if (event.largest_in_use) json.set("largest_in_use", place_object(*event.largest_in_use));
  json.set("timeline", timeline);
  if (event.kernels) json.set("kernels", kernels_object(*event.kernels));
  return json.text();
}

std::string memory_line(const MemoryEvent& event) {
  JsonText json = JsonText::object();
  json.set("event", "memory");
  json.set("step", event.peak.step).set("phase", name_of(event.peak.phase));
  json.set("op", clipped(event.peak.op)).set("module", clipped(event.peak.module));
  json.set("on_device", event.on_device).set("capacity_bytes", event.capacity);
  json.set("peak_before_training_bytes", event.peak_before_training);
  json.set("rest_before_training_bytes", event.rest_before_training);
  json.set("float32_weight_bytes", event.model.float32_weight_bytes);
  json.set("optimizer", clipped(event.model.optimizer)).set("optimizer_values", event.model.optimizer_values);
  json.set("fused", event.model.is_fused).set("sharded", event.model.is_sharded);
  JsonText names = JsonText::array();
  JsonText course = JsonText::array();
  for (const PartNames& part : part_names) names.add(part.key);
  for (const Footprint& footprint : event.course) {
    JsonText row = JsonText::array();
    row.add(to_microsecond(footprint.seconds)).add(footprint.plain_saved_bytes);
    for (const std::uint64_t bytes : footprint.parts) row.add(bytes);
    course.add(row);
  }
  return json.set("parts", names).set("course", course).text();
}

std::string sample_line(const SampleEvent& event) {
  JsonText json = JsonText::object();
  json.set("event", "sample");
  json.set("step", event.step);
  json.set("cause", event.cause);
  json.set("measured_noise", event.measured_noise);
  json.set("planned_noise", event.planned_noise);
  if (!event.action.empty()) json.set("action", clipped(event.action));
  return json.text();
}

std::string warning_line(const std::string& topic, const std::string& message, std::uint64_t step) {
  JsonText json = JsonText::object();
  json.set("event", "warning");
  json.set("step", step);
  json.set("topic", clipped(topic));
  json.set("message", message.substr(0, 4096));
  return json.text();
}

std::string exit_line(const ExitEvent& event, const Progress& progress) {
  JsonText json = JsonText::object();
  json.set("event", "exit");
  json.set("tensors_stored", event.tensors_stored);
  json.set("steps", event.steps);
  put_totals(json, event, progress);
  return json.text();
}

}  // namespace comet
