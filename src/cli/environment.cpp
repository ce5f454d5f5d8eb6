#include "cli/environment.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

namespace verbena::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSysfsLibrary = "libverbena-sysfs.so";

Result<fs::path> library_folder() {
  std::error_code error;
  const fs::path self = fs::read_symlink("/proc/self/exe", error);
  if (error) return Error{error.value(), "/proc/self/exe cannot be read, so the libraries cannot be found"};
  const fs::path folder = self.parent_path().parent_path() / "lib" / "verbena";
  if (folder.native().find_first_of(":;") != std::string::npos) {
    return Error{EINVAL, "the loader cannot search a folder with ':' or ';' in its name: {}",
                 std::string_view{folder.native()}};
  }
  // Without this check a program would quietly load the system's libraries.
  for (const char* library : {kSysfsLibrary, "libibverbs.so.1", "librdmacm.so.1"}) {
    if (!fs::exists(folder / library, error)) {
      return Error{ENOENT, "{} is missing from {}", library, std::string_view{folder.native()}};
    }
  }
  return folder;
}

// Makes `item` the first of a list, and its only occurrence.
void put_first(Variables& variables, const char* name, const std::string& item) {
  const char* inherited = std::getenv(name);
  std::string& list = variables.try_emplace(name, inherited != nullptr ? inherited : "").first->second;
  std::string rest = list.empty() ? ":" : ':' + list + ':';
  for (std::size_t at = 0; (at = rest.find(':' + item + ':')) != std::string::npos;) rest.erase(at, item.size() + 1);
  rest.pop_back();
  list = item + rest;
}

void preload(Variables& variables, const fs::path& library) {
  // LD_PRELOAD splits at spaces, and a bare name is looked up in LD_LIBRARY_PATH.
  put_first(variables, "LD_PRELOAD", library.native().find(' ') == std::string::npos ? library : library.filename());
}

std::string shell_quoted(const std::string& text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string{R"('\'')"} : std::string{c};
  return quoted + "'";
}

}  // namespace

Result<Variables> loader_variables(Loading loading) {
  VERBENA_TRY_LET(folder, library_folder());
  Variables variables;
  put_first(variables, "LD_LIBRARY_PATH", folder);
  if (loading == Loading::by_preloading) {
    preload(variables, folder / "librdmacm.so.1");
    preload(variables, folder / "libibverbs.so.1");
  }
  preload(variables, folder / kSysfsLibrary);
  // AddressSanitizer refuses to start behind a preloaded library, though this one replaces nothing that it needs.
  put_first(variables, "ASAN_OPTIONS", "verify_asan_link_order=0");
  return variables;
}

std::string shell_exports(const Variables& variables) {
  std::string lines;
  for (const auto& [name, value] : variables) lines += fmt::format("export {}={}\n", name, shell_quoted(value));
  return lines;
}

}  // namespace verbena::cli
