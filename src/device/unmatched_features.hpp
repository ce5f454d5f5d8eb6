// Warns of the features of the adapter that --like names, if it names one, which the device cannot imitate.
#pragma once

#include "config/settings.hpp"

namespace verbena::device {

void report_unmatched_features(const config::Settings& settings);

}  // namespace verbena::device
