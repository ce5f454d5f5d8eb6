#include "linux/sysfs/view.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "base/saved_errno.hpp"
#include "linux/sysfs/deleted_folder.hpp"
#include "os/linux/descriptors.hpp"
#include "report/c_boundary.hpp"

namespace verbena::sysfs {
namespace {

// What stands for a node has no name, and its mtime is this second of 1970. The nanoseconds are the node's index.
constexpr time_t kStampSeconds = 0x56'4252;
constexpr off_t kSysfsFileSize = 4096;

// A process can inherit its working directory. The flag is never cleared, since a child of vfork shares it.
std::atomic<bool> may_work_in_view = node_of(AT_FDCWD) != kNoNode;

Status stamp(const os::Fd& file, int node) {
  const std::array<timespec, 2> times{{{kStampSeconds, 0}, {kStampSeconds, node}}};
  if (futimens(file.get(), times.data()) != 0) return Error::from_errno("futimens");
  return {};
}

ino_t inode_of(std::size_t node) { return node + 1; }

dirent entry_of(std::string_view name, std::size_t node, mode_t mode) {
  dirent entry{.d_ino = inode_of(node), .d_reclen = sizeof entry, .d_type = static_cast<unsigned char>(IFTODT(mode))};
  name.copy(entry.d_name, sizeof entry.d_name - 1);
  return entry;
}

struct Tree {
  Tree() : nodes(describe_devices(count_devices())), listings(nodes.size()) {
    for (std::size_t node = 0; node < nodes.size(); ++node) {
      const std::string_view path = nodes[node].path;
      const std::size_t slash = path.rfind('/');
      const int parent = find(path.substr(0, slash));
      if (parent != kNoNode) listings[parent].push_back(entry_of(path.substr(slash + 1), node, nodes[node].mode));
      if (!S_ISDIR(nodes[node].mode)) continue;
      listings[node] = {entry_of(".", node, S_IFDIR), entry_of("..", parent != kNoNode ? parent : node, S_IFDIR)};
    }
  }

  int find(std::string_view path) const {
    const auto found = std::ranges::find(nodes, path, &Node::path);
    return found == nodes.end() ? kNoNode : static_cast<int>(found - nodes.begin());
  }

  std::vector<Node> nodes;
  std::vector<std::vector<dirent>> listings;
};

// Made on first use and kept. There is no lock, which a fork could leave held.
Tree& tree() {
  static std::atomic<Tree*> kept;
  if (kept == nullptr) {
    auto made = std::make_unique<Tree>();
    if (Tree* none = nullptr; kept.compare_exchange_strong(none, made.get())) return *made.release();
  }
  return *kept;
}

// Runs `body`, which returns a Result<int>, as a libc call.
template <class Body>
int value_or_minus_one(Body&& body) {
  const int saved_errno = errno;
  const Result<int> outcome = without_exceptions(body);
  errno = outcome ? saved_errno : outcome.error().code();
  return outcome ? *outcome : -1;
}

std::string follow(const Node& link) {
  std::string reached = link.path.substr(0, link.path.rfind('/'));
  std::string_view target = link.target;
  for (; target.starts_with("../"); target.remove_prefix(3)) reached.erase(reached.rfind('/'));
  return reached.append("/").append(target);
}

Result<std::string> walk(std::string reached, std::string_view rest, int& last_link) {
  for (bool is_last = false; !is_last;) {
    const std::string_view name = rest.substr(0, rest.find('/'));
    is_last = name.size() == rest.size();
    if (!is_last) rest.remove_prefix(name.size() + 1);
    if (name == "..") {
      reached.erase(std::min(reached.rfind('/'), reached.size()));
    } else if (!name.empty() && name != ".") {
      reached.append("/").append(name);
    }
    if (!is_in_tree(reached.c_str())) continue;
    const int node = tree().find(reached);
    if (node == kNoNode) return Error{ENOENT, "the device has no such file"};
    if (S_ISLNK(tree().nodes[node].mode)) {
      reached = follow(tree().nodes[node]);
      if (is_last) last_link = node;
    } else if (!is_last && !S_ISDIR(tree().nodes[node].mode)) {
      return Error{ENOTDIR, "a file is named as a folder"};
    }
  }
  return reached.empty() ? "/" : reached;
}

Status check_open(const Node& node, int flags) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY;
  if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) return Error{EEXIST, "the file exists"};
  if ((flags & O_DIRECTORY) != 0 && !S_ISDIR(node.mode)) return Error{ENOTDIR, "it is not a folder"};
  if (S_ISLNK(node.mode) && (flags & O_PATH) == 0) return Error{ELOOP, "it is a link"};
  if (writes && !S_ISCHR(node.mode)) return Error{S_ISDIR(node.mode) ? EISDIR : EACCES, "it cannot be written"};
  return {};
}

Result<int> make_file(int number, int flags) {
  const Node& node = tree().nodes.at(number);
  VERBENA_TRY(check_open(node, flags));
  const unsigned memfd_flags = MFD_ALLOW_SEALING | ((flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0);
  VERBENA_TRY_LET(file, os::adopt_fd(memfd_create(node.path.c_str(), memfd_flags), "memfd_create"));
  if (node.read && (flags & O_PATH) == 0) {
    VERBENA_TRY_LET(line, node.read());
    line += '\n';
    if (pwrite(file.get(), line.data(), line.size(), 0) < 0) return Error::from_errno("pwrite");
  }
  VERBENA_TRY(stamp(file, number));
  fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL);
  return file.release();
}

}  // namespace

void resolve_path(int folder, const char* path, ResolvedPath& place) {
  const int outcome = value_or_minus_one([&]() -> Result<int> {
    VERBENA_TRY_LET(reached, walk(path[0] == '/' ? "" : tree().nodes.at(folder).path, path, place.link));
    if (reached.size() >= place.path.size()) return Error{ENAMETOOLONG, "the path is too long"};
    place.path[reached.copy(place.path.data(), reached.size())] = '\0';
    place.node = tree().find(reached);
    return 0;
  });
  place.error = outcome == 0 ? 0 : errno;
}

void resolve_from_outside(int descriptor, const char* path, ResolvedPath& place) {
  value_or_minus_one([&]() -> Result<int> {
    std::string whole;
    if (path[0] != '/') {
      const std::string link =
          "/proc/thread-self/" + (descriptor == AT_FDCWD ? "cwd" : "fd/" + std::to_string(descriptor));
      const auto length = syscall(SYS_readlinkat, AT_FDCWD, link.c_str(), place.path.data(), place.path.size());
      if (length <= 0) return Error::from_errno("readlink");
      whole.assign(place.path.data(), length).append("/");
    }
    if (whole.append(path).starts_with('/')) resolve_path(kNoNode, whole.c_str(), place);
    return 0;
  });
}

int node_of(const struct stat& status) {
  const bool is_stamped = status.st_nlink == 0 && status.st_mtim.tv_sec == kStampSeconds;
  return is_stamped ? static_cast<int>(status.st_mtim.tv_nsec) : kNoNode;
}

int node_of(int descriptor) {
  const SavedErrno saved_errno;
  struct stat status {};
  const bool is_open = syscall(SYS_newfstatat, descriptor, "", &status, AT_EMPTY_PATH) == 0;  // libc's is wrapped.
  return is_open ? node_of(status) : kNoNode;
}

int enter_node(int node) {
  return value_or_minus_one([&]() -> Result<int> {
    const Node& folder = tree().nodes.at(node);
    VERBENA_TRY(check_open(folder, O_DIRECTORY));
    // As deep as the node, so that ".." leads to no real folder in a call that is not wrapped.
    VERBENA_TRY_LET(stand_in, make_deleted_folder(std::ranges::count(folder.path, '/')));
    VERBENA_TRY(stamp(stand_in, node));
    may_work_in_view = true;
    if (syscall(SYS_fchdir, stand_in.get()) != 0) return Error::from_errno("fchdir");
    return 0;
  });
}

int working_node() { return may_work_in_view.load(std::memory_order_relaxed) ? node_of(AT_FDCWD) : kNoNode; }

int open_node(int node, int flags) {
  return value_or_minus_one([&] { return make_file(node, flags); });
}

int stat_node(int node, struct stat& status) {
  return value_or_minus_one([&]() -> Result<int> {
    const Node& described = tree().nodes.at(node);
    status = {};
    status.st_ino = inode_of(node);
    status.st_nlink = 1;
    status.st_mode = described.mode;
    status.st_rdev = described.device;
    status.st_size = S_ISREG(described.mode) ? kSysfsFileSize : static_cast<off_t>(described.target.size());
    status.st_blksize = kSysfsFileSize;
    return 0;
  });
}

int access_node(int node, int wanted) {
  return value_or_minus_one([&]() -> Result<int> {
    if ((wanted & ~tree().nodes.at(node).mode & S_IRWXO) != 0) return Error{EACCES, "the file's mode forbids it"};
    return 0;
  });
}

ssize_t read_link(int link, char* target, std::size_t size) {
  return value_or_minus_one([&]() -> Result<int> {
    if (link == kNoNode || size == 0) return Error{EINVAL, "it is not a link, or there is no room"};
    return static_cast<int>(tree().nodes.at(link).target.copy(target, size));
  });
}

dirent* next_entry(int folder, int descriptor) {
  dirent* entry = nullptr;
  value_or_minus_one([&]() -> Result<int> {
    std::vector<dirent>& listing = tree().listings.at(folder);
    const auto position = static_cast<std::size_t>(lseek(descriptor, 1, SEEK_CUR) - 1);
    if (position < listing.size()) entry = &listing[position];
    return 0;
  });
  return entry;
}

}  // namespace verbena::sysfs
