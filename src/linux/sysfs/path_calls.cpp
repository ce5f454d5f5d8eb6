// libc's calls that open or examine one file.
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "linux/sysfs/wrapping.hpp"

namespace verbena::sysfs {
namespace {

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

auto opening(int flags) {
  return [flags](const Place& place) { return open_node(place.node, flags); };
}
auto examining(struct stat* status) {
  return [status](const Place& place) { return stat_node(place.node, *status); };
}
auto accessing(int wanted) {
  return [wanted](const Place& place) { return access_node(place.node, wanted); };
}
auto refusing(int error) {
  return [error](const Place&) { return fail_with<ssize_t>(error); };
}

// The kernel has described a descriptor, which may stand for a node.
int correct(int outcome, struct stat* status) {
  const int node = outcome == 0 ? node_of(*status) : kNoNode;
  return node == kNoNode ? outcome : stat_node(node, *status);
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

FILE* open_stream(int node, const char* mode) {
  const bool writes = mode[0] != 'r' || std::strchr(mode, '+') != nullptr;
  const int file = open_node(node, (writes ? O_RDWR : O_RDONLY) | (std::strchr(mode, 'e') != nullptr ? O_CLOEXEC : 0));
  FILE* stream = file < 0 ? nullptr : fdopen(file, mode);
  if (file >= 0 && stream == nullptr) close(file);
  return stream;
}

}  // namespace

VERBENA_WRAP(int, open, (const char* path, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return dispatch(
      AT_FDCWD, path, [=](auto at) { return VERBENA_NEXT(open)(at, flags, mode); }, opening(flags));
}

VERBENA_WRAP(int, openat, (int folder, const char* path, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return dispatch(
      folder, path, [=](auto at) { return VERBENA_NEXT(openat)(folder, at, flags, mode); }, opening(flags));
}

VERBENA_WRAP(int, __open_2, (const char* path, int flags)) {
  return dispatch(
      AT_FDCWD, path, [=](auto at) { return VERBENA_NEXT(__open_2)(at, flags); }, opening(flags));
}

VERBENA_WRAP(int, __openat_2, (int folder, const char* path, int flags)) {
  return dispatch(
      folder, path, [=](auto at) { return VERBENA_NEXT(__openat_2)(folder, at, flags); }, opening(flags));
}

VERBENA_WRAP(FILE*, fopen, (const char* path, const char* mode)) {
  const auto in_view = [=](const Place& place) { return open_stream(place.node, mode); };
  return dispatch(
      AT_FDCWD, path, [=](auto at) { return VERBENA_NEXT(fopen)(at, mode); }, in_view);
}

VERBENA_WRAP(int, stat, (const char* path, struct stat* status)) {
  return dispatch(
      AT_FDCWD, path, [=](auto at) { return VERBENA_NEXT(stat)(at, status); }, examining(status));
}

VERBENA_WRAP(int, lstat, (const char* path, struct stat* status)) {
  return dispatch(
      AT_FDCWD, path, [=](auto at) { return VERBENA_NEXT(lstat)(at, status); }, examining(status));
}

VERBENA_WRAP(int, fstat, (int file, struct stat* status)) { return correct(VERBENA_NEXT(fstat)(file, status), status); }

VERBENA_WRAP(int, fstatat, (int folder, const char* path, struct stat* status, int flags)) {
  const auto real = [=](auto at) { return correct(VERBENA_NEXT(fstatat)(folder, at, status, flags), status); };
  return dispatch(folder, path, real, examining(status));
}

VERBENA_WRAP(int, statx, (int folder, const char* path, int flags, unsigned mask, struct statx* status)) {
  const auto real = [=](auto at) {
    const int outcome = VERBENA_NEXT(statx)(folder, at, flags, mask, status);
    const bool may_be_node = outcome == 0 && (flags & AT_EMPTY_PATH) != 0 && status->stx_nlink == 0;
    const int node = may_be_node ? node_of(folder) : kNoNode;
    return node == kNoNode ? outcome : statx_node(node, status);
  };
  return dispatch(folder, path, real, [=](const Place& place) { return statx_node(place.node, status); });
}

// What programs built against glibc before 2.33 call.
VERBENA_WRAP(int, __xstat, (int, const char* path, struct stat* status)) { return wrapped_stat(path, status); }
VERBENA_WRAP(int, __lxstat, (int, const char* path, struct stat* status)) { return wrapped_lstat(path, status); }
VERBENA_WRAP(int, __fxstat, (int, int file, struct stat* status)) { return wrapped_fstat(file, status); }
VERBENA_WRAP(int, __fxstatat, (int, int folder, const char* path, struct stat* status, int flags)) {
  return wrapped_fstatat(folder, path, status, flags);
}

VERBENA_WRAP(int, access, (const char* path, int wanted)) {
  return dispatch(
      AT_FDCWD, path, [=](auto at) { return VERBENA_NEXT(access)(at, wanted); }, accessing(wanted));
}

VERBENA_WRAP(int, euidaccess, (const char* path, int wanted)) {
  return dispatch(
      AT_FDCWD, path, [=](auto at) { return VERBENA_NEXT(euidaccess)(at, wanted); }, accessing(wanted));
}

VERBENA_WRAP(int, faccessat, (int folder, const char* path, int wanted, int flags)) {
  const auto real = [=](auto at) { return VERBENA_NEXT(faccessat)(folder, at, wanted, flags); };
  return dispatch(folder, path, real, accessing(wanted));
}

VERBENA_WRAP(ssize_t, readlink, (const char* path, char* target, size_t size)) {
  return dispatch(
      AT_FDCWD, path, [=](auto at) { return VERBENA_NEXT(readlink)(at, target, size); }, refusing(EINVAL));
}

VERBENA_WRAP(ssize_t, readlinkat, (int folder, const char* path, char* target, size_t size)) {
  const auto real = [=](auto at) { return VERBENA_NEXT(readlinkat)(folder, at, target, size); };
  return dispatch(folder, path, real, refusing(EINVAL));
}

VERBENA_WRAP(char*, realpath, (const char* path, char* resolved)) {
  // Before glibc 2.36 dlsym finds the oldest realpath, which refuses a null buffer.
  const auto real = [=](auto at) {
    return resolved != nullptr ? VERBENA_NEXT(realpath)(at, resolved) : canonicalize_file_name(at);
  };
  const auto in_view = [=](const Place& place) {
    const char* found = place.path.data();
    return resolved != nullptr ? static_cast<char*>(std::memcpy(resolved, found, std::strlen(found) + 1))
                               : strdup(found);
  };
  return dispatch(AT_FDCWD, path, real, in_view);
}

VERBENA_WRAP(char*, __realpath_chk, (const char* path, char* resolved, size_t size)) {
  return size >= PATH_MAX ? wrapped_realpath(path, resolved) : VERBENA_NEXT(__realpath_chk)(path, resolved, size);
}

VERBENA_WRAP(ssize_t, getxattr, (const char* path, const char* name, void* value, size_t size)) {
  const auto real = [=](auto at) { return VERBENA_NEXT(getxattr)(at, name, value, size); };
  return dispatch(AT_FDCWD, path, real, refusing(ENODATA));
}

VERBENA_WRAP(ssize_t, lgetxattr, (const char* path, const char* name, void* value, size_t size)) {
  const auto real = [=](auto at) { return VERBENA_NEXT(lgetxattr)(at, name, value, size); };
  return dispatch(AT_FDCWD, path, real, refusing(ENODATA));
}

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
