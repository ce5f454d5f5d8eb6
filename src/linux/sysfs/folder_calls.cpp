// libc's calls that list a folder. A stream over a folder of the view is libc's own, so closedir, dirfd and rewinddir
// need no wrapper.
#include <glob.h>
#include <unistd.h>

#include <cstdlib>

#include "linux/sysfs/wrapping.hpp"
#include "os/fd.hpp"

namespace verbena::sysfs {

VERBENA_WRAP(DIR*, fdopendir, (int folder)) {
  DIR* stream = VERBENA_NEXT(fdopendir)(folder);
  if (stream != nullptr || errno != ENOTDIR) return stream;
  struct stat status {};
  if (fstat(folder, &status) != 0 || !S_ISDIR(status.st_mode)) return fail_with<DIR*>(ENOTDIR);
  // libc wants to see a real folder, so one takes the descriptor's number for a moment.
  const os::Fd kept{fcntl(folder, F_DUPFD_CLOEXEC, 0)};
  const os::Fd root{open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (!kept || !root || dup3(root.get(), folder, O_CLOEXEC) < 0) return nullptr;
  stream = VERBENA_NEXT(fdopendir)(folder);
  dup3(kept.get(), folder, O_CLOEXEC);
  return stream;
}

VERBENA_WRAP(DIR*, opendir, (const char* path)) {
  const auto in_view = [](const Place& place) {
    os::Fd folder{open_node(place.node, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    DIR* stream = folder ? wrapped_fdopendir(folder.get()) : nullptr;
    if (stream != nullptr) folder.release();
    return stream;
  };
  return dispatch(
      AT_FDCWD, path, [](auto at) { return VERBENA_NEXT(opendir)(at); }, in_view);
}

VERBENA_WRAP(dirent*, readdir, (DIR * stream)) {
  const int before = std::exchange(errno, 0);
  dirent* entry = VERBENA_NEXT(readdir)(stream);
  const int folder = entry == nullptr && errno == ENOTDIR ? node_of(dirfd(stream)) : kNoNode;
  if (errno == 0 || folder != kNoNode) errno = before;
  return folder == kNoNode ? entry : next_entry(folder, dirfd(stream));
}

namespace {

using Filter = int (*)(const dirent*);
using Order = int (*)(const dirent**, const dirent**);

bool append_copy(dirent**& list, int count, const dirent& entry) {
  auto* longer = static_cast<dirent**>(reallocarray(list, count + 1, sizeof(void*)));
  if (longer == nullptr) return false;
  list = longer;
  list[count] = static_cast<dirent*>(std::malloc(sizeof entry));
  if (list[count] != nullptr) *list[count] = entry;
  return list[count] != nullptr;
}

int scan(int node, dirent*** result, Filter filter, Order order) {
  const os::Fd folder{open_node(node, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (!folder) return -1;
  dirent** list = nullptr;
  int count = 0;
  while (const dirent* entry = next_entry(node, folder.get())) {
    if (filter != nullptr && filter(entry) == 0) continue;
    if (!append_copy(list, count, *entry)) {
      while (count > 0) std::free(list[--count]);
      std::free(list);
      return fail_with<int>(ENOMEM);
    }
    ++count;
  }
  if (order != nullptr && count > 1) std::qsort(list, count, sizeof(void*), reinterpret_cast<comparison_fn_t>(order));
  *result = list;
  return count;
}

}  // namespace

VERBENA_WRAP(int, scandir, (const char* path, dirent*** result, Filter filter, Order order)) {
  const auto in_view = [=](const Place& place) { return scan(place.node, result, filter, order); };
  return dispatch(
      AT_FDCWD, path, [=](auto at) { return VERBENA_NEXT(scandir)(at, result, filter, order); }, in_view);
}

VERBENA_WRAP(int, glob, (const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* found)) {
  if (is_in_view(pattern) && (flags & GLOB_ALTDIRFUNC) == 0) {
    flags |= GLOB_ALTDIRFUNC;
    found->gl_opendir = [](const char* path) -> void* { return wrapped_opendir(path); };
    found->gl_readdir = [](void* stream) { return wrapped_readdir(static_cast<DIR*>(stream)); };
    found->gl_closedir = [](void* stream) { closedir(static_cast<DIR*>(stream)); };
    found->gl_stat = stat;
    found->gl_lstat = lstat;
  }
  return VERBENA_NEXT(glob)(pattern, flags, on_error, found);
}

VERBENA_ALIAS(readdir64, readdir);
VERBENA_ALIAS(scandir64, scandir);
VERBENA_ALIAS(glob64, glob);

}  // namespace verbena::sysfs
