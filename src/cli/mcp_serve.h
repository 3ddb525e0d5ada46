/* The command of berm-mcp. */
#pragma once

#include "cli/invocation.h"

command_function mcp_serve_command;
