// A shared library that asks for what the device lacks, as middleware does when it starts.
#pragma once

#include <infiniband/verbs.h>

// Returns how many of three probes were refused.
__attribute__((visibility("default"))) int probe_device(ibv_pd* pd, ibv_cq* cq);
