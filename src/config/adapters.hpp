#pragma once

#include "config/adapter_listing.hpp"

namespace verbena::config {

// The adapter that --like names: one that is built in, FILE, FILE:DEVICE, or a condensed listing.
Result<AdapterListing> find_adapter(std::string_view name);

}  // namespace verbena::config
