/* What <infiniband/ib.h> needs. */
#pragma once

#define htobe32(value) __builtin_bswap32(value)
