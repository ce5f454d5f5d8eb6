// How the preloaded libverbena-memory.so tells the device that the program may have changed who can debug it.
#pragma once

// `listener` is called after each call that sets user or group ids, or PR_SET_DUMPABLE. Null unless that library is
// loaded.
extern "C" [[gnu::weak, gnu::visibility("default")]] void verbena_set_credentials_listener(void (*listener)());
