#pragma once

#include "base/result.hpp"
#include "fabric/process_file.hpp"
#include "os/event_loop.hpp"

namespace verbena::fabric {

// Starts a thread that blocks all signals and runs `loop` for the rest of the process's life. Returns once it holds
// `presence.life`.
Status start_service_thread(os::EventLoop& loop, Presence& presence);

}  // namespace verbena::fabric
