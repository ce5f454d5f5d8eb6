// Whether this process has pinned memory, an io_uring or a context for Linux's native asynchronous I/O. The kernel may
// then be using its pages, and would go on using them after they had been replaced.
#pragma once

namespace verbena::memory {

bool may_have_pinned_pages();

}  // namespace verbena::memory
