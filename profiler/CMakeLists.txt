add_library(comet_profiler STATIC
  footprint.cpp kernel_order.cpp line_file.cpp lines.cpp log.cpp process.cpp report.cpp summary.cpp thinning.cpp units.cpp)
target_link_libraries(comet_profiler PUBLIC comet_config PRIVATE comet::spdlog nlohmann_json::nlohmann_json)
target_compile_definitions(comet_profiler PRIVATE LIBCOMET_VERSION="${PROJECT_VERSION}")
target_compile_options(comet_profiler PRIVATE ${COMET_COLD_CODE})

# The half that reads reports back. Only cometctl links it, so none of it is loaded into training.
add_library(comet_report_views STATIC
  reading/analysis.cpp reading/catalog.cpp reading/layers.cpp reading/parse_line.cpp reading/rank_reader.cpp
  reading/whole_peak.cpp
  advice/advice.cpp advice/on_policy.cpp advice/on_script.cpp advice/on_uncompressed.cpp advice/what_if.cpp
  render/comparison.cpp render/csv.cpp render/html.cpp render/json.cpp render/table.cpp render/text.cpp
  render/text_peak.cpp render/trace.cpp)
target_link_libraries(comet_report_views PUBLIC comet_profiler PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(comet_report_views PRIVATE ${COMET_COLD_CODE})

foreach(file page.html page.css widgets.js report.js)
  comet_read_as_literal(${file} ${CMAKE_CURRENT_SOURCE_DIR}/page/${file})
endforeach()
comet_generate_include(comet_report_views profiler/page.inc "\
constexpr const char* page_html = ${page.html};
constexpr const char* page_css = ${page.css};
constexpr const char* page_script = ${widgets.js} ${report.js};
")
