#include "check/symbolizer.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <memory>
#include <utility>

#include "base/error.hpp"
#include "os/cancellation.hpp"
#include "os/checkers.hpp"
#include "os/descriptor_keeper.hpp"

#ifdef VERBENA_LIBBACKTRACE
#include <backtrace.h>
#endif

namespace verbena::check {
namespace {

// The main thread may have ended, but valgrind redirects only the name under /proc/self.
const char* own_program() { return is_under_valgrind() ? "/proc/self/exe" : "/proc/thread-self/exe"; }

std::string file_and_offset(std::uintptr_t address) {
  Dl_info symbol;
  link_map* file = nullptr;
  dladdr1(reinterpret_cast<void*>(address), &symbol, reinterpret_cast<void**>(&file), RTLD_DL_LINKMAP);
  if (file == nullptr) return Error{0, "{x}", address}.text();
  std::string path = file->l_name;
  if (path.empty()) {
    path.resize(PATH_MAX);
    path.resize(std::max<ssize_t>(readlink(own_program(), path.data(), path.size()), 0));
  }
  return path + Error{0, "+{x}", address - file->l_addr}.text();
}

}  // namespace

#ifndef VERBENA_LIBBACKTRACE
std::vector<Frame> Symbolizer::frames_at(std::uintptr_t address) { return {{"", file_and_offset(address)}}; }
#else
namespace {

std::string demangled(const char* name) {
  if (name == nullptr) return {};
  if (!std::string_view{name}.starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> plain{abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free};
  return plain ? plain.get() : name;
}

std::uint64_t count_loads() {
  std::uint64_t loads = 0;
  const auto note = [](dl_phdr_info* file, std::size_t, void* count) {
    *static_cast<std::uint64_t*>(count) = file->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(note, &loads);
  return loads;
}

void ignore_error(void* /*frames*/, const char* /*message*/, int /*code*/) {}

int add_frame(void* frames, std::uintptr_t /*address*/, const char* file, int line, const char* function) {
  if (file != nullptr)
    static_cast<std::vector<Frame>*>(frames)->push_back({demangled(function), file + (':' + std::to_string(line))});
  return 0;
}

void name_frame(void* frame, std::uintptr_t /*address*/, const char* symbol, std::uintptr_t, std::uintptr_t) {
  static_cast<Frame*>(frame)->function = demangled(symbol);
}

}  // namespace

std::vector<Frame> Symbolizer::frames_at(std::uintptr_t address) {
  const os::NoCancellation no_cancellation;
  const Opening opening;
  // A state reads the files that are loaded at its first use, and knows of no later ones. It cannot be freed.
  if (const std::uint64_t loads = count_loads(); std::exchange(loads_, loads) != loads)
    state_ = backtrace_create_state(own_program(), /*threaded=*/0, ignore_error, nullptr);
  std::vector<Frame> frames;
  if (state_ != nullptr) backtrace_pcinfo(state_, address, add_frame, ignore_error, &frames);
  if (!frames.empty()) return frames;
  Frame frame{"", file_and_offset(address)};
  if (state_ != nullptr) backtrace_syminfo(state_, address, name_frame, ignore_error, &frame);
  return {frame};
}
#endif

}  // namespace verbena::check
