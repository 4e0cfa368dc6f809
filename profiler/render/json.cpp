// A run as one JSON document, which is also what the HTML page draws.
#include "profiler/json.hpp"

#include "profiler/advice/advice.hpp"
#include "profiler/advice/what_if.hpp"
#include "profiler/names.hpp"
#include "profiler/reading/analysis.hpp"
#include "profiler/reading/layers.hpp"
#include "profiler/reading/whole_peak.hpp"
#include "profiler/render/render.hpp"

namespace comet {
namespace {

void put_sizes(Json& json, const Step& step) {
  json["step"] = step.step;
  json["saved_bytes"] = step.saved_bytes;
  json["stored_bytes"] = step.stored_bytes;
  json["ratio"] = step.stored_bytes == 0
                      ? Json()
                      : Json(static_cast<double>(step.saved_bytes) / static_cast<double>(step.stored_bytes));
  put(json, "estimated_bytes", step.estimated_bytes);
}

void put_rank(Json& json, const Rank& rank) {
  json["rank"] = rank.header.process.rank;
  json["host"] = rank.header.process.host;
  json["path"] = rank.path;
  json["ending"] = name_of(rank.ending);
  put_sizes(json, rank.last);
  put_sizes(json["largest"], rank.largest);
  json["peak_bytes"] = rank.peak_bytes;
  put(json, "device_peak_bytes", rank.last.device_peak_bytes);
  json["seconds"] = rank.seconds;
  json["library_seconds"] = rank.library_seconds;
  put(json, "tensors_stored", rank.tensors_stored);
  put(json, "measured_noise", rank.measured_noise);
  json["unmeasured_bytes"] = unmeasured_bytes(rank);
}

void put_header(Json& json, const Header& header) {
  json["format"] = "libcomet-summary";
  json["version"] = report_version;
  json["run"] = header.process.run;
  json["command"] = command_label(header.process);
  json["started"] = header.process.started;
  json["world_size"] = header.process.world_size;
  json["library"] = header.library;
  json["tap"] = header.tap;
  json["framework"] = header.framework;
  json["simd_target"] = header.simd_target;
  json["policy"] = header.policy;
  json["method"] = header.method;
  json["gradient_noise"] = header.gradient_noise;
}

/// An array with one object for each item, which `fill` writes.
template <class Items, class Fill>
Json array_of(const Items& items, const Fill& fill) {
  Json array = Json::array();
  for (const auto& item : items) fill(array.emplace_back(), item);
  return array;
}

Json uncompressed_json(const Step& step) {
  Json array = Json::array();
  for (std::size_t i = 0; i < reason_count; ++i) {
    if (step.uncompressed[i] == 0) continue;
    Json& item = array.emplace_back();
    item["reason"] = reason_names[i];
    item["bytes"] = step.uncompressed[i];
    item["explanation"] = explanation_of(static_cast<Reason>(i));
  }
  return array;
}

Json peak_json(const DetailEvent& detail) {
  const Peak peak = peak_of(detail);
  Json json;
  json["seconds"] = peak.seconds;
  json["held_bytes"] = peak.held_bytes;
  json["plain_bytes"] = peak.plain_bytes;
  json["holders"] = array_of(peak.holders, [](Json& item, const Holder& holder) {
    item["place"] = holder.place == nullptr ? Json() : Json(holder.place->id);
    item["bytes"] = holder.bytes;
  });
  return json;
}

void put_whole_peak(Json& json, const Rank& rank) {
  const WholePeak peak(rank);
  Json parts = Json::object();
  for (std::size_t index = 0; index < part_count; ++index) {
    const std::uint64_t bytes = peak.parts().parts[index];
    if (peak.is_split() || bytes > 0) parts[part_names[index].key] = bytes;
    json["part_labels"][part_names[index].key] = part_names[index].label;
  }
  if (peak.is_on_device()) json["peak_parts"]["rest"] = rank.peak_bytes;
  json[peak.is_on_device() ? "device_peak_parts" : "peak_parts"] = std::move(parts);
  json["peak_heading"] = peak_heading(peak);
  if (!peak.is_split()) return;
  const PeakMoment& moment = peak.step().peak;
  json["peak_moment"] = {
      {"step", moment.step}, {"phase", name_of(moment.phase)}, {"op", moment.op}, {"module", moment.module}};
  json["peak_cause"] = cause_of_peak(rank);
  json["rest_before_training_bytes"] = rank.memory.rest_before_training;
  json["peak_course"] = array_of(peak.step().course, [](Json& item, const CoursePoint& point) {
    item = {{"seconds", point.seconds},
            {"phase", name_of(point.phase)},
            {"parts", point.parts},
            {"plain_bytes", point.plain_total()}};
  });
}

Json what_if_json(const WhatIf& estimates) {
  Json json;
  json["without_libcomet_bytes"] = estimates.without_libcomet;
  if (estimates.least_limit > 0) json["least_limit_bytes"] = estimates.least_limit;
  put(json, "least_limit_with_offload_dir_bytes", estimates.least_limit_with_file);
  if (estimates.memory > 0) json["memory_bytes"] = estimates.memory;
  put(json, "batch", estimates.batch);
  for (const auto& [key, batch] :
       {std::pair("largest_batch", estimates.largest_batch),
        std::pair("largest_batch_without_libcomet", estimates.largest_plain_batch)}) {
    if (!batch) continue;
    json[key]["factor"] = batch->factor;
    put(json[key], "size", batch->size);
  }
  json["in_words"] = array_of(in_words(estimates), [](Json& item, const auto& row) {
    item = Json::array({row.first, row.second});
  });
  return json;
}

void put_advice(Json& item, const Advice& advice) {
  item["kind"] = advice.kind;
  item["text"] = advice.text;
  if (!advice.policy.empty()) item["policy"] = advice.policy;
  if (advice.saving_bytes == 0) return;
  item["headline"] = headline_of(advice);
  item["saving_bytes"] = advice.saving_bytes;
  item["peak_bytes"] = advice.peak_bytes;
  item["time"] = advice.time;
}

void put_detail(Json& json, const Rank& rank) {
  const DetailEvent& detail = rank.detail;
  json["detail_step"] = detail.step;
  json["detail_thinned"] = rank.detail_thinned;
  json["places"] =
      array_of(detail.places, [](Json& item, const PlaceEvent& place) { item = place_json(place); });
  json["layers"] = array_of(layer_rows(detail, true), [](Json& item, const LayerRow& row) {
    item = place_json(row);
    item["places"] = row.places;
  });
  if (detail.largest_in_use) json["largest_in_use"] = place_json(*detail.largest_in_use);
  json["peak"] = peak_json(detail);
  Json memory = Json::array();
  for (const Moment& moment : detail.timeline) {
    if (moment.kind == Moment::Kind::backward && !json.contains("backward_seconds"))
      json["backward_seconds"] = moment.seconds;
    if (moment.kind == Moment::Kind::idle) continue;
    memory.push_back(Json::array({moment.seconds + moment.duration, moment.plain_bytes, moment.held_bytes}));
  }
  json["memory"] = std::move(memory);
}

void put_history(Json& json, const Rank& rank) {
  json["history"] = array_of(rank.history.items(), put_sizes);
  json["bounds"] = array_of(rank.bounds.items(), [](Json& item, const Bounds& bounds) {
    item["step"] = bounds.step;
    item["relative"] = bounds.relative;
    item["absolute"] = bounds.absolute;
  });
  json["samples"] = array_of(rank.samples.items(), [](Json& item, const SampleEvent& sample) {
    item["step"] = sample.step;
    item["cause"] = sample.cause;
    put(item, "measured_noise", sample.measured_noise);
    put(item, "planned_noise", sample.planned_noise);
    if (!sample.action.empty()) item["action"] = sample.action;
  });
}

}  // namespace

std::string render_json(const Run& run, const Rank& shown, const ViewOptions& view, int indent) {
  Json json;
  put_header(json, shown.header);
  put_rank(json, shown);
  json["worst_rank"] = run.worst().header.process.rank;
  json["ranks"] = array_of(run.ranks, put_rank);
  json["notes"] = notes_on(run);
  put_whole_peak(json, shown);
  if (const auto estimates = what_if(shown, view.memory)) json["what_if"] = what_if_json(*estimates);
  json["remarks"] = array_of(remarks_on(shown), put_advice);
  json["advice"] = array_of(advice_for(shown), put_advice);
  json["uncompressed"] = uncompressed_json(shown.last);
  json["in_use_bytes"] = shown.last.in_use_bytes;
  json["recomputed_bytes"] = shown.last.recomputed_bytes;
  json["moved_bytes"] = shown.last.moved_bytes;
  json["recompute_seconds"] = shown.last.recompute_seconds;
  put_detail(json, shown);
  put_history(json, shown);
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

}  // namespace comet
