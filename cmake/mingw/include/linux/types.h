/* The kernel's integer types, which rdma-core's headers use. */
#pragma once

typedef unsigned char __u8;
typedef unsigned short __u16, __be16;
typedef unsigned int __u32, __be32;
typedef unsigned long long __u64, __be64;
typedef signed char __s8;
typedef short __s16;
typedef int __s32;
typedef long long __s64;
#define __aligned_u64 __u64
