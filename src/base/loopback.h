/* The places on a sandbox's loopback that its gateway, its bridge and its guest agree on. */
#pragma once

#define LOOPBACK_INDEX 1

/* The stub resolver, which is also the jail's second address: 127.255.255.254. */
#define LOOPBACK_RESOLVER 0x7ffffffe

/* The range whose addresses stand for names: 127.64.0.0/16. */
#define LOOPBACK_NAMES 0x7f400000
