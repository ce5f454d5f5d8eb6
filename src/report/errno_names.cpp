#include "report/errno_names.hpp"

#include <cerrno>

namespace verbena {

const char* name_of_errno(int code) {
  // clang-format off
#define X(name) case name: return #name;
  switch (code) {
    X(EACCES) X(EADDRINUSE) X(EADDRNOTAVAIL) X(EAFNOSUPPORT) X(EAGAIN) X(EALREADY) X(EBADF) X(EBADMSG) X(EBUSY)
    X(ECONNABORTED) X(ECONNREFUSED) X(ECONNRESET) X(EDEADLK) X(EEXIST) X(EFAULT) X(EFBIG) X(EHOSTUNREACH)
    X(EINPROGRESS) X(EINTR) X(EINVAL) X(EIO) X(EISCONN) X(EISDIR) X(ELOOP) X(EMFILE) X(EMSGSIZE) X(ENAMETOOLONG)
    X(ENETDOWN) X(ENETUNREACH) X(ENFILE) X(ENOBUFS) X(ENODATA) X(ENODEV) X(ENOENT) X(ENOEXEC) X(ENOLCK) X(ENOMEM)
    X(ENOPROTOOPT) X(ENOSPC) X(ENOSYS) X(ENOTCONN) X(ENOTDIR) X(ENXIO) X(EOPNOTSUPP) X(EOVERFLOW) X(EPERM) X(EPIPE)
    X(EPROTO) X(EPROTONOSUPPORT) X(ERANGE) X(EROFS) X(ESRCH) X(ETIMEDOUT) X(ETOOMANYREFS) X(EUSERS) X(EXDEV)
#if defined(ELIBACC)
    X(ELIBACC)
#endif
    default: return nullptr;
  }
#undef X
  // clang-format on
}

}  // namespace verbena
