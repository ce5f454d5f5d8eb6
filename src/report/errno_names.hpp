// The names of errno values, such as "EINVAL". glibc has them only since 2.32, and they are part of messages' names.
#pragma once

namespace verbena {

const char* name_of_errno(int code);  // Null for one that no call of Verbena is known to give.

}  // namespace verbena
