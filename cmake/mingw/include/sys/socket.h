/* Winsock's socket addresses, under the names that rdma-core's headers use. */
#pragma once

#include <winsock2.h>
#include <ws2tcpip.h>

typedef ADDRESS_FAMILY sa_family_t;
