// The calls of the C library that open, examine, list or enter files and folders. Paths in the view are served from it.
#include <glob.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "linux/sysfs/view.hpp"
#include "os/fd.hpp"
#include "os/linux/interposing.hpp"

namespace verbena::sysfs {
namespace {

template <class T>
constexpr T failure() {
  if constexpr (std::is_pointer_v<T>) {
    return nullptr;
  } else {
    return -1;
  }
}

template <class T>
T fail_with(int error) {
  errno = error;
  return failure<T>();
}

// Separate from dispatch(), so that paths outside the view do not pay for its large stack frame.
template <class Real, class InView>
[[gnu::noinline, gnu::cold]] auto dispatch_in_view(int folder, const char* path, Real real, InView in_view) {
  ResolvedPath place;
  resolve_path(folder, path, place);
  if (place.error != 0) return fail_with<decltype(real(path))>(place.error);
  return place.node == kNoNode ? real(place.path.data()) : in_view(place);
}

// For a path that the kernel has not found, and that may enter the view on its way, as "infiniband" does in /sys/class.
template <class Real, class InView>
[[gnu::noinline, gnu::cold]] auto dispatch_into_view(int descriptor, const char* path, Real real, InView in_view) {
  ResolvedPath place;
  resolve_from_outside(descriptor, path, place);
  return place.node == kNoNode ? fail_with<decltype(real(path))>(ENOENT) : in_view(place);
}

// The node that a path starts from, if that is the working directory and lies in the view.
int start_of(const char* path) {
  return path != nullptr && path[0] != '/' && path[0] != '\0' ? working_node() : kNoNode;
}

// Calls `in_view` with the place that the path names, or else `real` with the path. A folder of the view is no folder
// to the kernel, so only a call that has failed with ENOTDIR needs a second look.
template <class Real, class InView>
auto dispatch(int descriptor, const char* path, Real real, InView in_view) {
  if (is_in_tree(path)) [[unlikely]]
    return dispatch_in_view(kNoNode, path, real, in_view);
  if (const int start = descriptor == AT_FDCWD ? start_of(path) : kNoNode; start != kNoNode) [[unlikely]]
    return dispatch_in_view(start, path, real, in_view);
  const auto outcome = real(path);
  if (outcome != failure<decltype(real(path))>() || path == nullptr) return outcome;
  if (errno == ENOENT && may_name_root(path)) return dispatch_into_view(descriptor, path, real, in_view);
  const int folder = errno != ENOTDIR || descriptor == AT_FDCWD || path[0] == '/' ? kNoNode : node_of(descriptor);
  return folder == kNoNode ? outcome : dispatch_in_view(folder, path, real, in_view);
}

FILE* open_stream(int node, const char* mode) {
  const bool writes = mode[0] != 'r' || std::strchr(mode, '+') != nullptr;
  const int file = open_node(node, (writes ? O_RDWR : O_RDONLY) | (std::strchr(mode, 'e') != nullptr ? O_CLOEXEC : 0));
  FILE* stream = file < 0 ? nullptr : fdopen(file, mode);
  if (file >= 0 && stream == nullptr) close(file);
  return stream;
}

auto opening_stream(const char* mode) {
  return [mode](const ResolvedPath& place) { return open_stream(place.node, mode); };
}
auto opening(int flags) {
  return [flags](const ResolvedPath& place) { return open_node(place.node_or_link((flags & O_NOFOLLOW) == 0), flags); };
}
int examined(const ResolvedPath& place, int flags) { return place.node_or_link((flags & AT_SYMLINK_NOFOLLOW) == 0); }
auto examining(struct stat* status, int flags) {
  return [=](const ResolvedPath& place) { return stat_node(examined(place, flags), *status); };
}
auto reading_link(char* target, size_t size) {
  return [=](const ResolvedPath& place) { return read_link(place.link, target, size); };
}
auto accessing(int wanted) {
  return [wanted](const ResolvedPath& place) { return access_node(place.node, wanted); };
}
auto refusing(int error) {
  return [error](const ResolvedPath&) { return fail_with<ssize_t>(error); };
}

// Corrects the result of fstat() if the descriptor is a memfd of the view.
int correct(int outcome, struct stat* status) {
  const int node = outcome == 0 ? node_of(*status) : kNoNode;
  return node == kNoNode ? outcome : stat_node(node, *status);
}

// Before glibc 2.33 there is only `__xstat`, which takes a version first. Since then dlsym finds only `stat`.
template <os::SymbolName Name, os::SymbolName OldName, class... Arguments>
int next_stat(Arguments... arguments) {
#if defined(__x86_64__)
  constexpr int kVersion = 1;
#else
  constexpr int kVersion = 0;
#endif
  void* next = os::found_at_load<Name>;
  if (next == nullptr && os::found_at_load<OldName> == nullptr) next = os::next_definition<Name>();
  if (next != nullptr) return reinterpret_cast<int (*)(Arguments...)>(next)(arguments...);
  return reinterpret_cast<int (*)(int, Arguments...)>(os::next_definition<OldName>())(kVersion, arguments...);
}

int statx_node(int node, struct statx* extended) {
  struct stat status {};
  if (stat_node(node, status) != 0) return -1;
  *extended = {.stx_mask = STATX_BASIC_STATS,
               .stx_blksize = static_cast<std::uint32_t>(status.st_blksize),
               .stx_nlink = static_cast<std::uint32_t>(status.st_nlink),
               .stx_mode = static_cast<std::uint16_t>(status.st_mode),
               .stx_ino = status.st_ino,
               .stx_size = static_cast<std::uint64_t>(status.st_size),
               .stx_rdev_major = major(status.st_rdev),
               .stx_rdev_minor = minor(status.st_rdev)};
  return 0;
}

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

// Wraps a call that has a parameter `path`, relative to `folder`. In `arguments`, `at` stands for the path.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define VERBENA_WRAP_PATH(type, name, parameters, folder, arguments, in_view) \
  VERBENA_WRAP(type, name, parameters) {                                      \
    const auto real = [=](auto at) { return VERBENA_NEXT(name) arguments; };  \
    return dispatch(folder, path, real, in_view);                             \
  }
// NOLINTEND(bugprone-macro-parentheses)

VERBENA_WRAP(int, open, (const char* path, int flags, ...)) {
  VERBENA_VARIADIC_ARGUMENT(mode_t, mode, flags, os::open_takes_mode(flags));
  return dispatch(
      AT_FDCWD, path, [=](auto at) { return VERBENA_NEXT(open)(at, flags, mode); }, opening(flags));
}

VERBENA_WRAP(int, openat, (int folder, const char* path, int flags, ...)) {
  VERBENA_VARIADIC_ARGUMENT(mode_t, mode, flags, os::open_takes_mode(flags));
  return dispatch(
      folder, path, [=](auto at) { return VERBENA_NEXT(openat)(folder, at, flags, mode); }, opening(flags));
}

VERBENA_WRAP_PATH(int, __open_2, (const char* path, int flags), AT_FDCWD, (at, flags), opening(flags))
VERBENA_WRAP_PATH(int, __openat_2, (int folder, const char* path, int flags), folder, (folder, at, flags),
                  opening(flags))
VERBENA_WRAP_PATH(FILE*, fopen, (const char* path, const char* mode), AT_FDCWD, (at, mode), opening_stream(mode))
VERBENA_WRAP(int, stat, (const char* path, struct stat* status)) {
  const auto real = [=](auto at) { return next_stat<"stat", "__xstat">(at, status); };
  return dispatch(AT_FDCWD, path, real, examining(status, 0));
}

VERBENA_WRAP(int, lstat, (const char* path, struct stat* status)) {
  const auto real = [=](auto at) { return next_stat<"lstat", "__lxstat">(at, status); };
  return dispatch(AT_FDCWD, path, real, examining(status, AT_SYMLINK_NOFOLLOW));
}

VERBENA_WRAP(int, fstat, (int file, struct stat* status)) {
  return correct(next_stat<"fstat", "__fxstat">(file, status), status);
}

VERBENA_WRAP(int, fstatat, (int folder, const char* path, struct stat* status, int flags)) {
  const auto real = [=](auto at) {
    return correct(next_stat<"fstatat", "__fxstatat">(folder, at, status, flags), status);
  };
  return dispatch(folder, path, real, examining(status, flags));
}

VERBENA_WRAP(int, statx, (int folder, const char* path, int flags, unsigned mask, struct statx* status)) {
  const auto real = [=](auto at) {
    const int outcome = VERBENA_NEXT(statx)(folder, at, flags, mask, status);
    const bool may_be_node = outcome == 0 && (flags & AT_EMPTY_PATH) != 0 && status->stx_nlink == 0;
    const int node = may_be_node ? node_of(folder) : kNoNode;
    return node == kNoNode ? outcome : statx_node(node, status);
  };
  return dispatch(folder, path, real,
                  [=](const ResolvedPath& place) { return statx_node(examined(place, flags), status); });
}

// What programs built against glibc before 2.33 call.
VERBENA_WRAP(int, __xstat, (int, const char* path, struct stat* status)) { return wrapped_stat(path, status); }
VERBENA_WRAP(int, __lxstat, (int, const char* path, struct stat* status)) { return wrapped_lstat(path, status); }
VERBENA_WRAP(int, __fxstat, (int, int file, struct stat* status)) { return wrapped_fstat(file, status); }
VERBENA_WRAP(int, __fxstatat, (int, int folder, const char* path, struct stat* status, int flags)) {
  return wrapped_fstatat(folder, path, status, flags);
}

VERBENA_WRAP_PATH(int, access, (const char* path, int wanted), AT_FDCWD, (at, wanted), accessing(wanted))
VERBENA_WRAP_PATH(int, euidaccess, (const char* path, int wanted), AT_FDCWD, (at, wanted), accessing(wanted))
VERBENA_WRAP_PATH(int, faccessat, (int folder, const char* path, int wanted, int flags), folder,
                  (folder, at, wanted, flags), accessing(wanted))
VERBENA_WRAP_PATH(ssize_t, readlink, (const char* path, char* target, size_t size), AT_FDCWD, (at, target, size),
                  reading_link(target, size))
VERBENA_WRAP_PATH(ssize_t, readlinkat, (int folder, const char* path, char* target, size_t size), folder,
                  (folder, at, target, size), reading_link(target, size))

VERBENA_WRAP(char*, realpath, (const char* path, char* resolved)) {
  const auto real = [=](auto at) { return VERBENA_NEXT(realpath)(at, resolved); };
  const auto in_view = [=](const ResolvedPath& place) {
    const char* found = place.path.data();
    return resolved != nullptr ? static_cast<char*>(std::memcpy(resolved, found, std::strlen(found) + 1))
                               : strdup(found);
  };
  return dispatch(AT_FDCWD, path, real, in_view);
}

VERBENA_WRAP(char*, __realpath_chk, (const char* path, char* resolved, size_t size)) {
  return size >= PATH_MAX ? wrapped_realpath(path, resolved) : VERBENA_NEXT(__realpath_chk)(path, resolved, size);
}

VERBENA_WRAP_PATH(ssize_t, getxattr, (const char* path, const char* name, void* value, size_t size), AT_FDCWD,
                  (at, name, value, size), refusing(ENODATA))
VERBENA_WRAP_PATH(ssize_t, lgetxattr, (const char* path, const char* name, void* value, size_t size), AT_FDCWD,
                  (at, name, value, size), refusing(ENODATA))

VERBENA_WRAP_PATH(ssize_t, listxattr, (const char* path, char* names, size_t size), AT_FDCWD, (at, names, size),
                  [](const ResolvedPath&) { return ssize_t{0}; })
VERBENA_WRAP_PATH(ssize_t, llistxattr, (const char* path, char* names, size_t size), AT_FDCWD, (at, names, size),
                  [](const ResolvedPath&) { return ssize_t{0}; })

VERBENA_WRAP_PATH(int, chdir, (const char* path), AT_FDCWD, (at),
                  [](const ResolvedPath& place) { return enter_node(place.node); })

VERBENA_WRAP(int, fchdir, (int folder)) {
  const int outcome = VERBENA_NEXT(fchdir)(folder);
  const int node = outcome != 0 && errno == ENOTDIR ? node_of(folder) : kNoNode;
  return node == kNoNode ? outcome : enter_node(node);
}

[[gnu::noinline, gnu::cold]] static char* copy_path_of(int node, char* buffer, size_t size) {
  ResolvedPath place;
  resolve_path(node, ".", place);
  if (place.error != 0) return fail_with<char*>(place.error);
  const size_t needed = std::strlen(place.path.data()) + 1;
  if (buffer == nullptr && size == 0) size = needed;
  if (size < needed) return fail_with<char*>(size == 0 ? EINVAL : ERANGE);
  if (buffer == nullptr) buffer = static_cast<char*>(std::malloc(size));
  return buffer == nullptr ? nullptr : static_cast<char*>(std::memcpy(buffer, place.path.data(), needed));
}

VERBENA_WRAP(char*, getcwd, (char* buffer, size_t size)) {
  const int node = working_node();
  return node == kNoNode ? VERBENA_NEXT(getcwd)(buffer, size) : copy_path_of(node, buffer, size);
}

VERBENA_WRAP(char*, __getcwd_chk, (char* buffer, size_t size, size_t room)) {
  return size <= room ? wrapped_getcwd(buffer, size) : VERBENA_NEXT(__getcwd_chk)(buffer, size, room);
}

VERBENA_WRAP(char*, get_current_dir_name, ()) {
  const int node = working_node();
  return node == kNoNode ? VERBENA_NEXT(get_current_dir_name)() : copy_path_of(node, nullptr, 0);
}

// A DIR over a folder of the view is libc's own, so closedir, dirfd and rewinddir need no wrapper.
VERBENA_WRAP(DIR*, fdopendir, (int folder)) {
  DIR* stream = VERBENA_NEXT(fdopendir)(folder);
  if (stream != nullptr || errno != ENOTDIR) return stream;
  struct stat status {};
  if (wrapped_fstat(folder, &status) != 0 || !S_ISDIR(status.st_mode)) return fail_with<DIR*>(ENOTDIR);
  // libc wants to see a real folder, so one takes the descriptor's number for a moment.
  const os::Fd kept{fcntl(folder, F_DUPFD_CLOEXEC, 0)};
  const os::Fd root{open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (!kept || !root || dup3(root.get(), folder, O_CLOEXEC) < 0) return nullptr;
  stream = VERBENA_NEXT(fdopendir)(folder);
  dup3(kept.get(), folder, O_CLOEXEC);
  return stream;
}

static DIR* open_folder(const ResolvedPath& place) {
  os::Fd folder{open_node(place.node, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  DIR* stream = folder ? wrapped_fdopendir(folder.get()) : nullptr;
  if (stream != nullptr) folder.release();
  return stream;
}

VERBENA_WRAP_PATH(DIR*, opendir, (const char* path), AT_FDCWD, (at), open_folder)

VERBENA_WRAP(dirent*, readdir, (DIR * stream)) {
  const int before = std::exchange(errno, 0);
  dirent* entry = VERBENA_NEXT(readdir)(stream);
  const int folder = entry == nullptr && errno == ENOTDIR ? node_of(dirfd(stream)) : kNoNode;
  if (errno == 0 || folder != kNoNode) errno = before;
  return folder == kNoNode ? entry : next_entry(folder, dirfd(stream));
}

VERBENA_WRAP_PATH(int, scandir, (const char* path, dirent*** result, Filter filter, Order order), AT_FDCWD,
                  (at, result, filter, order),
                  [=](const ResolvedPath& place) { return scan(place.node, result, filter, order); })

VERBENA_WRAP(int, glob, (const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* found)) {
  if ((is_in_tree(pattern) || start_of(pattern) != kNoNode) && (flags & GLOB_ALTDIRFUNC) == 0) {
    flags |= GLOB_ALTDIRFUNC;
    found->gl_opendir = [](const char* path) -> void* { return wrapped_opendir(path); };
    found->gl_readdir = [](void* stream) { return wrapped_readdir(static_cast<DIR*>(stream)); };
    found->gl_closedir = [](void* stream) { closedir(static_cast<DIR*>(stream)); };
    found->gl_stat = wrapped_stat;
    found->gl_lstat = wrapped_lstat;
  }
  return VERBENA_NEXT(glob)(pattern, flags, on_error, found);
}

VERBENA_ALIAS(readdir64, readdir);
VERBENA_ALIAS(scandir64, scandir);
VERBENA_ALIAS(glob64, glob);
VERBENA_ALIAS(open64, open);
VERBENA_ALIAS(openat64, openat);
VERBENA_ALIAS(__open64_2, __open_2);
VERBENA_ALIAS(__openat64_2, __openat_2);
VERBENA_ALIAS(fopen64, fopen);
VERBENA_ALIAS(stat64, stat);
VERBENA_ALIAS(lstat64, lstat);
VERBENA_ALIAS(fstat64, fstat);
VERBENA_ALIAS(fstatat64, fstatat);
VERBENA_ALIAS(__xstat64, __xstat);
VERBENA_ALIAS(__lxstat64, __lxstat);
VERBENA_ALIAS(__fxstat64, __fxstat);
VERBENA_ALIAS(__fxstatat64, __fxstatat);
VERBENA_ALIAS(eaccess, euidaccess);

}  // namespace verbena::sysfs
