#pragma once

namespace verbena::test {

// Makes process_vm_readv and process_vm_writev fail with EPERM, as a container's seccomp profile does, in every thread
// of this process and in all that it starts. Requests that it initiates then take the third way to unmapped memory.
// False, with errno set, if the kernel refuses the filter.
[[nodiscard]] bool deny_cross_memory();

}  // namespace verbena::test
