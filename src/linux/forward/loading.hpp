#pragma once

#include <cstdint>

namespace verbena::forward {

enum class Library : std::uint8_t { ibverbs, rdmacm };

// The handle of Verbena's library, which lies beside this one. Null, with the reason on stderr, if it cannot be loaded.
void* load(Library library);

}  // namespace verbena::forward
