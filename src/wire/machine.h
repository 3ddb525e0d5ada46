/* What berm-machine and the first process of its guest agree on. */
#pragma once

/* The argument with which that process starts. */
#define MACHINE_ARGUMENT "machine"

/* The ports of the guest's one serial device, by number. */
#define MACHINE_TUNNEL_PORT "1"
#define MACHINE_FILES_PORT "2"

/* In the initramfs. Their names sort in the order in which they load. */
#define MACHINE_MODULES "modules"

/* Single bytes on the port for files, which is idle until a sandbox has the machine. */
#define MACHINE_READY 'R'    /* from the guest: it has booted, or rehearsed */
#define MACHINE_REHEARSE 'W' /* from the host */
