#include "cli/sysfs_folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <ranges>
#include <thread>

#include "config/identity.hpp"
#include "sysfs/linux/tree.hpp"

namespace verbena::cli {
namespace {

namespace fs = std::filesystem;

class SysfsFolder {
 public:
  explicit SysfsFolder(fs::path root) : root_(std::move(root)) {
    const std::size_t shown = sysfs::describe_devices(sysfs::count_devices()).size();
    for (sysfs::Node& node : sysfs::describe_devices(config::kMaxDevices))
      (nodes_.size() < shown ? nodes_ : absent_).push_back(std::move(node));
  }

  // An earlier run may have had more devices. Files that are not Verbena's stay.
  void remove_absent_devices() const {
    std::error_code ignored;
    for (const sysfs::Node& node : std::views::reverse(absent_)) {
      if (is_in_sys(node)) fs::remove(place_of(node), ignored);
    }
  }

  Status update() {
    for (const sysfs::Node& node : nodes_) {
      if (!is_in_sys(node)) continue;
      const std::error_code error = update(node, place_of(node));
      if (error) return Error{error.value(), "cannot write in {}: {}", root_.native(), ErrnoText{error.value()}};
    }
    return {};
  }

 private:
  static constexpr std::string_view kSys = "/sys/";

  static bool is_in_sys(const sysfs::Node& node) { return node.path.starts_with(kSys); }
  fs::path place_of(const sysfs::Node& node) const { return root_ / node.path.substr(kSys.size()); }

  std::error_code update(const sysfs::Node& node, const fs::path& place) {
    std::error_code error;
    if (S_ISDIR(node.mode)) {
      fs::create_directories(place, error);
    } else if (S_ISLNK(node.mode)) {
      if (!fs::is_symlink(place, error)) fs::create_directory_symlink(node.target, place, error);
    } else if (const auto line = node.read(); !line) {
      fs::remove(place, error);  // A real file cannot fail to be read, as that of a free GID's type does.
    } else if (first_line_of(place) != *line) {
      error = replace(place, *line);
    }
    return error;
  }

  static std::string first_line_of(const fs::path& file) {
    std::ifstream stream{file};
    std::string line;
    std::getline(stream, line);
    return line;
  }

  // A reader finds the old line or the new one, and never a strange file in a folder that it lists.
  std::error_code replace(const fs::path& file, const std::string& line) const {
    const fs::path draft = root_ / (".verbena-" + std::to_string(getpid()));
    std::error_code error, ignored;
    if (!(std::ofstream{draft, std::ios::trunc} << line << '\n' << std::flush))
      error = {errno, std::generic_category()};
    if (!error) fs::rename(draft, file, error);
    if (error) fs::remove(draft, ignored);
    return error;
  }

  const fs::path root_;
  std::vector<sysfs::Node> nodes_;
  std::vector<sysfs::Node> absent_;
};

}  // namespace

Status write_sysfs(const fs::path& root, bool watches) {
  if (root.empty()) return Error{EINVAL, "the folder's name is empty"};
  SysfsFolder folder{root};
  folder.remove_absent_devices();
  for (;; std::this_thread::sleep_for(std::chrono::seconds{1})) {
    VERBENA_TRY(folder.update());
    if (!watches) return {};
  }
}

}  // namespace verbena::cli
