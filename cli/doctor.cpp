// cometctl doctor
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <map>
#include <sstream>

#include "cli/child.hpp"
#include "cli/commands.hpp"
#include "cli/preload.hpp"
#include "config/load.hpp"
#include "config/text.hpp"
#include "profiler/reading/catalog.hpp"
#include "profiler/render/table.hpp"
#include "profiler/report.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

namespace fs = std::filesystem;

constexpr const char* probe_script =
#include "cli/probe.inc"
    ;

/// Prints each finding at once, since the trial takes seconds.
class Findings {
 public:
  static void say(std::string name, const std::string& text) {
    name.resize(13, ' ');
    print_paragraph(std::cout, name, text);
    std::cout.flush();
  }
  void problem(const std::string& name, const std::string& text) {
    say(name, "PROBLEM: " + text);
    ++problems_;
  }
  [[nodiscard]] std::uint64_t problems() const { return problems_; }

 private:
  std::uint64_t problems_ = 0;
};

class TemporaryDirectory {
 public:
  TemporaryDirectory() : path_(fs::temp_directory_path() / "cometctl-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::system_error(errno, std::generic_category(), path_);
  }
  ~TemporaryDirectory() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// Null on failure, with the cause in dlerror(). The library stays loaded until exit.
template <class Function>
Function* load(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  return handle == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(handle, name));
}

void check_core(Findings& findings, const fs::path& preload) {
  Findings::say("Library",
                preload.string() + ", version " LIBCOMET_VERSION ", on glibc " + gnu_get_libc_version());
  if (auto* simd_target =
          load<const char*()>(preload.parent_path() / "libcomet_core.so", "comet_simd_target")) {
    Findings::say("SIMD target", simd_target());
  } else {
    findings.problem("Core", dlerror());
  }
}

void check_settings(Findings& findings) {
  try {
    const Settings settings = settings_for(nullptr);
    Findings::say("Policy",
                  settings.source + (settings.method == Method::off ? ", which turns the library off" : ""));
  } catch (const PolicyError& error) {
    findings.problem("Policy", error.what());
  }

  const std::string directory = report_directory();
  fs::path existing = directory;
  std::error_code ignored;
  while (existing.has_relative_path() && !fs::exists(existing, ignored)) existing = existing.parent_path();
  if (directory.empty() || (fs::is_directory(existing, ignored) && access(existing.c_str(), W_OK) == 0)) {
    Findings::say("Reports", directory.empty() ? "none: LIBCOMET_REPORT_DIR is empty" : directory);
  } else {
    findings.problem("Reports", directory + " cannot be written. Name another in LIBCOMET_REPORT_DIR.");
  }
}

std::string cuda_label(int version) {
  return "CUDA " + std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string kernels() {
#ifdef LIBCOMET_CUDA_VERSION
  return "built with " + cuda_label(LIBCOMET_CUDA_VERSION);
#else
  return "not built, so CUDA tensors stay uncompressed. Build again with nvcc on PATH.";
#endif
}

std::string driver() {
  auto* get_version = load<int(int*)>("libcuda.so.1", "cuDriverGetVersion");
  int version = 0;
  if (get_version == nullptr || get_version(&version) != 0) return "none found";
  return "for " + cuda_label(version);
}

std::string system_cupti() {
  for (const char* name : {"libcupti.so.13", "libcupti.so.12", "libcupti.so"}) {
    Dl_info found{};
    void* symbol = reinterpret_cast<void*>(load<void()>(name, "cuptiGetVersion"));
    if (symbol != nullptr && dladdr(symbol, &found) != 0) return found.dli_fname;
  }
  return "none found";
}

std::string default_python(const fs::path& preload) {
  // A checkout's own environment, unless the user has chosen another.
  const fs::path in_checkout = preload.parent_path().parent_path() / ".venv/bin/python";
  const bool chosen = std::getenv("VIRTUAL_ENV") != nullptr || std::getenv("CONDA_PREFIX") != nullptr;
  if (!chosen && fs::exists(in_checkout)) return in_checkout;
  return run_and_capture({"python", "--version"}).output.starts_with("Python 3") ? "python" : "python3";
}

struct Probe {
  bool succeeded = false;
  std::map<std::string, std::string> facts;
  std::string last_words;
};

Probe run_probe(const std::string& python, const fs::path& preload, const std::string& report_directory) {
  add_to_preload(preload);
  setenv("LIBCOMET_POLICY", "auto", 1);
  setenv("LIBCOMET_LOG", "warning", 1);
  setenv("LIBCOMET_REPORT_DIR", report_directory.c_str(), 1);
  const Finished finished = run_and_capture({python, "-c", probe_script});
  Probe probe{.succeeded = finished.succeeded};
  std::istringstream lines(finished.output);
  for (std::string line; std::getline(lines, line);) {
    constexpr std::string_view prefix = "probe ";
    if (const auto space = line.find(' ', prefix.size());
        line.starts_with(prefix) && space != std::string::npos) {
      probe.facts[line.substr(prefix.size(), space - prefix.size())] = line.substr(space + 1);
    } else if (!trimmed(line).empty()) {
      probe.last_words = line;
    }
  }
  return probe;
}

void check_training(Findings& findings, const std::string& python, const fs::path& preload) {
  const TemporaryDirectory reports;
  Probe probe = run_probe(python, preload, reports.path());
  auto& facts = probe.facts;
  Findings::say("CUDA kernels", kernels());
  Findings::say("CUDA driver", driver());
  Findings::say("CUPTI", facts.contains("cupti") ? facts["cupti"] : system_cupti());
  if (!facts.contains("python")) {
    findings.problem("Python", python + " does not run: " + probe.last_words + ". Name one with --python.");
    return;
  }
  Findings::say("Python", facts["python"]);
  if (!facts.contains("torch")) {
    findings.problem("PyTorch", probe.last_words + ". Install it, or name another Python with --python.");
    return;
  }
  Findings::say("PyTorch", facts["torch"]);

  Catalog catalog = find_runs(reports.path());
  if (!probe.succeeded || catalog.runs.empty()) {
    findings.problem(
        "Tap", std::string(probe.succeeded ? "none started. " : "a trial step failed. ") + probe.last_words);
    return;
  }
  const Rank trial = read_run(catalog.runs.back()).ranks.front();
  const std::string outcome = trial.header.tap + ". A trial step on " + facts["device"] + " stored " +
                              format_bytes(trial.last.saved_bytes) + " in " +
                              format_bytes(trial.last.stored_bytes) + ".";
  if (trial.last.stored_bytes < trial.last.saved_bytes) {
    Findings::say("Tap", outcome);
  } else {
    findings.problem("Tap", outcome + " Nothing was compressed. " + probe.last_words);
  }
}

}  // namespace

int doctor_command(const std::optional<std::string>& python) {
  Findings findings;
  const fs::path preload = find_preload();
  check_core(findings, preload);
  check_settings(findings);
  check_training(findings, python ? *python : default_python(preload), preload);
  if (findings.problems() == 0) {
    std::cout << "\nReady: cometctl run -- python train.py\n";
    return 0;
  }
  std::cout << '\n' << format_count(findings.problems(), "problem") << ".\n";
  return exit_failure;
}

}  // namespace comet
