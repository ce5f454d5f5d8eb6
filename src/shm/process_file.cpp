#include "shm/process_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "os/linux/descriptors.hpp"

namespace verbena::shm {

Result<os::Fd> create_sparse_file(const char* name, std::uint64_t size) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) {
    return Error{EFBIG, "the limit on file size is {} bytes, but shared memory is one sparse file of {}: see ulimit -f",
                 limit.rlim_cur, size};
  }
  VERBENA_TRY_LET(file, os::make_fd("memfd_create", memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (ftruncate(file.get(), static_cast<off_t>(size)) != 0) return Error::from_errno("ftruncate");
  // A file that shrank would raise SIGBUS in all who map it.
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) return Error::from_errno("fcntl");
  return std::move(file);
}

}  // namespace verbena::shm
