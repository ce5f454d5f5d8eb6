#include "memory/linux/exported_files.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "os/linux/descriptors.hpp"
#include "os/linux/proc_file.hpp"

namespace verbena::memory {
namespace {

// Each exported file takes a descriptor here and one in the agent.
constexpr std::size_t kMostFiles = 128;

os::Fd find_file(const os::MappedArea& area) {
  if (area.name.starts_with("/dev/zero") || area.name.starts_with("/SYSV")) return {};  // No path or descriptor.
  os::Fd file = os::open_fd(area.name.c_str(), O_PATH);
  const auto is_found = [&] { return os::FileId::of(file.get()) == area.file; };
  if (is_found()) return file;
  os::scan_descriptors([&](int fd) {
    if (os::FileId::of(fd) != area.file) return false;
    file = os::reopen(fd, O_PATH);
    return is_found();  // Another thread may have reused the number.
  });
  return is_found() ? std::move(file) : os::Fd{};
}

// A file on a disk can fail under a mapping, and the signal would go to the peer.
bool is_memory(int fd) {
  struct statfs system {};
  return fstatfs(fd, &system) == 0 && (system.f_type == TMPFS_MAGIC || system.f_type == HUGETLBFS_MAGIC);
}

}  // namespace

class ExportedFiles::ExportedFile final : public BackingFile {
 public:
  ExportedFile(ExportedFiles& files, os::FileId id) : files_(files), id_(id), number_(++files.last_number_) {}
  ~ExportedFile() override {
    files_.by_id_.erase(id_);
    files_.session_.unshare_file(number_);
  }

  std::uint64_t file_number() const override { return number_; }

 private:
  ExportedFiles& files_;
  os::FileId id_;
  std::uint64_t number_;
};

std::shared_ptr<BackingFile> ExportedFiles::export_file(const os::MappedArea& area) {
  if (const auto known = by_id_.find(area.file); known != by_id_.end()) return known->second.lock();
  if (by_id_.size() >= kMostFiles) return nullptr;
  os::Fd file = find_file(area);
  if (!file || !is_memory(file.get())) return nullptr;
  auto exported = std::make_shared<ExportedFile>(*this, area.file);
  if (!session_.share_file(exported->file_number(), std::move(file), /*is_spare=*/false)) return nullptr;
  by_id_[area.file] = exported;
  return exported;
}

}  // namespace verbena::memory
