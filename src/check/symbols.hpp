#pragma once

#include <cstdint>
#include <string>

namespace verbena::check {

// "send_reply at /home/me/server+0x12a4", whose last part is what addr2line takes. A stripped file gives no name.
std::string describe_call(std::uintptr_t address);

}  // namespace verbena::check
