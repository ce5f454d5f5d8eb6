#pragma once

#include "config/settings.hpp"

namespace verbena::device {

// Says what the device cannot imitate of the adapter that --like names, if it names one.
void report_imitation(const config::Settings& settings);

}  // namespace verbena::device
