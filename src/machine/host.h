/* What this computer has for running a virtual machine. Nothing here starts a program. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define HOST_ACCEL_VARIABLE "BERM_ACCEL"
#define HOST_KVM "/dev/kvm"

int host_find_qemu(char **path, struct error *err);

/* Whether the user has asked for emulation. */
bool host_emulates(void);

/* Refuses unless KVM works or the user has asked for emulation. */
int host_check_accelerator(struct error *err);

/* The part of that which decides on KVM, given the CPU's flags as /proc/cpuinfo lists them. */
int host_check_kvm(const char *flags, const char *device, struct error *err);

/* Appends what a saved guest has come to rely on in this CPU. */
void host_describe_cpu(bool emulated, struct buf *out);

/* How fast the CPU's cycle counter runs. Finding out takes a moment. */
uint64_t host_cycles_per_ms(void);
