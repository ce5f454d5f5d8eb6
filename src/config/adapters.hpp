// Finds the adapter that --like names.
#pragma once

#include "config/adapter_listing.hpp"

namespace verbena::config {

// `name` is that of a built-in adapter, FILE, FILE:DEVICE, or a condensed listing.
Result<AdapterListing> find_adapter(std::string_view name);

// The contents of a file or pipe, or ENOENT. It is no cancellation point. Each system has its own.
Result<std::string> read_listing_file(const std::string& path);

}  // namespace verbena::config
