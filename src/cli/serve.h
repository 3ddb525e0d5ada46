/* The commands of berm-serve. */
#pragma once

#include "base/units.h"
#include "cli/invocation.h"

command_function serve_command, ui_command;
command_function key_create_command, key_ls_command, key_revoke_command;

/* Leaves `*value` as it is without the flag. One out of range is wrong usage. */
int cli_amount(struct invocation *call, const char *flag, enum unit_kind unit, uint64_t least,
               uint64_t most, uint64_t *value, struct error *err);

/* For `mcp serve` too. `usual` is the address without --listen. */
struct server;
int serve_parse_address(struct invocation *call, const char *usual, struct server *server,
                        struct error *err);
void serve_free(struct server *server);
