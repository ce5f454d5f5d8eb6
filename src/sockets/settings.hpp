#pragma once

#include "stream/host.hpp"

namespace verbena::sockets {

// Read once, as the library loads: servers clear their environment, or write their title over it.
void read_settings();
// False before that, and unless VERBENA_SOCKETS asks for the switch. Nothing is then followed.
bool is_on();

// What a VERBENA_* variable was at that time. Null if it was not set.
char* variable_at_load(const char* name);

}  // namespace verbena::sockets
