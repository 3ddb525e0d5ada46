/* The commands of berm-scan, which alone links libyara. */
#pragma once

#include "cli/invocation.h"
#include "scan/scanner.h"

command_function scan_command, scan_batch_command;

/* The findings about the servers in an MCP configuration. */
settings_reader scan_servers;

/* SARIF 2.1.0. */
json_t *scan_sarif(const struct findings *findings);
