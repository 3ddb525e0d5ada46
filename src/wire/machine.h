/* What berm-machine and the first process of its guest agree on. */
#pragma once

/* The argument with which that process starts. */
#define MACHINE_ARGUMENT "machine"

/* The ports of the guest's one serial device, by number. */
#define MACHINE_TUNNEL_PORT "1"
#define MACHINE_FILES_PORT "2"

/* In the initramfs. Their names sort in the order in which they load. */
#define MACHINE_MODULES "modules"

/*
 * Until a sandbox has the machine, the port for files is theirs. The guest says that it has booted
 * with MACHINE_READY, in 32 bits. After the byte MACHINE_REHEARSE from the host it sends FUSE
 * requests, and then MACHINE_READY again, where the length of the next would be.
 */
#define MACHINE_READY 0
#define MACHINE_REHEARSE 'W'
