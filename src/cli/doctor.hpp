// `verbena doctor`: tries each fast path, and says how to get those that this machine denies.
#pragma once

namespace verbena::cli {

// False if the device cannot work here at all.
bool run_doctor();

}  // namespace verbena::cli
