// The variables that make the dynamic loader give a program Verbena's libraries.
#include <cstdlib>
#include <filesystem>

#include "cli/linux/search_path.hpp"
#include "cli/platform.hpp"
#include "os/linux/proc_file.hpp"

namespace verbena::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSysfsLibrary = "libverbena-sysfs.so";
constexpr const char* kMemoryLibrary = "libverbena-memory.so";
constexpr const char* kForwardingLibrary = "libverbena-forward.so";
constexpr const char* kDeviceLibraries[] = {kSysfsLibrary, kMemoryLibrary, kForwardingLibrary, "libibverbs.so.1",
                                            "librdmacm.so.1"};
constexpr const char* kSocketsLibrary = "libverbena-sockets.so";
constexpr const char* kToolsFolder = "bin";  // See rdma_tool.hpp.

// Without this check a program would quietly load the system's libraries.
Status check_present(const fs::path& folder, const char* library) {
  std::error_code error;
  if (fs::exists(folder / library, error)) return {};
  return Error{ENOENT, "{} is missing from {}", library, std::string_view{folder.native()}};
}

// Removes `item` from the colon-separated list in a variable, and returns the rest of the list.
std::string& take_out(Variables& variables, const char* name, const std::string& item) {
  const char* inherited = std::getenv(name);
  std::string& list = variables.try_emplace(name, inherited != nullptr ? inherited : "").first->second;
  list = ':' + list + ':';
  for (std::size_t at = 0; (at = list.find(':' + item + ':')) != std::string::npos;) list.erase(at, item.size() + 1);
  list.pop_back();
  return list.erase(0, 1);
}

// Makes `item` the first of a list, and its only occurrence.
void put_first(Variables& variables, const char* name, const std::string& item) {
  std::string& list = take_out(variables, name, item);
  list = list.empty() ? item : item + ':' + list;
}

// LD_PRELOAD splits at spaces, and a bare name is looked up in LD_LIBRARY_PATH.
std::string name_for_preloading(const fs::path& library) {
  return library.native().find(' ') == std::string::npos ? library : library.filename();
}

void preload(Variables& variables, const fs::path& library) {
  put_first(variables, "LD_PRELOAD", name_for_preloading(library));
}

Status add_device(Variables& variables, const fs::path& folder) {
  for (const char* library : kDeviceLibraries) VERBENA_TRY(check_present(folder, library));
  put_first(variables, "LD_LIBRARY_PATH", folder);
  if (std::getenv("PATH") == nullptr) variables["PATH"] = kDefaultPath;
  put_first(variables, "PATH", folder / kToolsFolder);
  // Last, because a library that the user has preloaded may wrap the verbs.
  const std::string forwarding = name_for_preloading(folder / kForwardingLibrary);
  std::string& preloaded = take_out(variables, "LD_PRELOAD", forwarding);
  preloaded += preloaded.empty() ? forwarding : ':' + forwarding;
  preload(variables, folder / kMemoryLibrary);
  preload(variables, folder / kSysfsLibrary);
  return {};
}

// An outer `verbena run` or `verbena env` may have added it.
Status remove_device(Variables& variables, const fs::path& folder) {
  if (folder.native().find(' ') != std::string::npos) {
    return Error{EINVAL, "--no-device cannot preload from a folder with a space in its name: {}",
                 std::string_view{folder.native()}};
  }
  take_out(variables, "LD_LIBRARY_PATH", folder);
  if (std::getenv("PATH") != nullptr) take_out(variables, "PATH", folder / kToolsFolder);
  for (const char* library : kDeviceLibraries) take_out(variables, "LD_PRELOAD", folder / library);
  return {};
}

}  // namespace

Result<fs::path> library_folder() {
  std::error_code error;
  const fs::path self = fs::read_symlink("/proc/self/exe", error);
  if (error) return Error{error.value(), "/proc/self/exe cannot be read, so the libraries cannot be found"};
  const fs::path folder = self.parent_path().parent_path() / "lib" / "verbena";
  if (folder.native().find_first_of(":;") != std::string::npos) {
    return Error{EINVAL, "the loader cannot search a folder with ':' or ';' in its name: {}",
                 std::string_view{folder.native()}};
  }
  return folder;
}

Result<Variables> loader_variables(Parts parts) {
  VERBENA_TRY_LET(folder, library_folder());
  Variables variables;
  VERBENA_TRY(parts.device ? add_device(variables, folder) : remove_device(variables, folder));
  if (parts.sockets) {
    VERBENA_TRY(check_present(folder, kSocketsLibrary));
    preload(variables, folder / kSocketsLibrary);
    // A seccomp filter that is added later may forbid the system calls of the socket switch.
    variables[config::kSocketsFiltersVariable] = std::to_string(os::seccomp_filter_count());
  }
  // AddressSanitizer refuses to start behind a preloaded library, though this one replaces nothing that it needs.
  put_first(variables, "ASAN_OPTIONS", "verify_asan_link_order=0");
  return variables;
}

}  // namespace verbena::cli
