// The switch's settings, from the environment as it was when the program started, and whether the switch is on.
#pragma once

#include <optional>

namespace verbena::sockets {

// Read once, as the library loads: servers clear their environment, or write their title over it.
void read_settings();
// False before that, and unless VERBENA_SOCKETS asks for the switch. No socket is followed then.
bool is_on();
// It is on, and the caller is not the switch's own code.
bool is_programs_call();
void set_off();
bool has_been_on();

// The switch has loaded the verbs, and the program has none of its own.
void note_device_is_own();
// The value that Verbena's libraries are to see for a variable, or null for none. Empty if the program's own will do.
std::optional<char*> variable_for_device(const char* name);

}  // namespace verbena::sockets
