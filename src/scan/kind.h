/* What a file is to an agent, which decides the rules that it is read with. */
#pragma once

#include "base/buf.h"

enum file_kind {
    KIND_SKILL = 1 << 0,        /* the prose of a skill; its scripts are code */
    KIND_INSTRUCTIONS = 1 << 1, /* AGENTS.md and its like */
    KIND_MCP = 1 << 2,          /* MCP servers, and an agent's other settings */
    KIND_TOOLS = 1 << 3,        /* a saved answer to tools/list */
    KIND_CODE = 1 << 4,
    KIND_TEXT = 1 << 5, /* other prose */
    KIND_ANY = (1 << 6) - 1,
};

/* Of a list such as "skill tools". 0 if a word names no kind. */
unsigned kinds_parse(const char *names);

/* Whether an agent loads it by itself. All that is in an agent's own directory is. */
bool kind_is_loaded(const char *path);

enum file_kind kind_by_name(const char *path, bool in_skill);

/* JSON of any name may turn out to hold servers or tools. `text` is without its escapes. */
enum file_kind kind_by_content(enum file_kind kind, const struct buf *text);

/* A few NULs do not make it so, and none do in a script or in what an agent reads. */
bool kind_is_binary(const char *path, enum file_kind kind, const char *start, size_t len);

/* Whether its strings are written with backslash escapes throughout. */
bool kind_has_escapes(const char *path, enum file_kind kind);
