/* Patterns over relative paths, with the meaning that .gitignore gives them. */
#pragma once

#include "base/strv.h"

enum glob_flags {
    GLOB_ANY_CASE = 1,
    GLOB_AND_BELOW = 2, /* also matches what lies below a match */
    GLOB_LEADS_TO = 4,  /* also matches a directory that a match could lie below */
};

/*
 * Matches the whole of `path`. `*`, `?` and `[...]` stay within one component, and a component that
 * is `**` stands for any number of them. The cost is at most the product of the two lengths.
 */
bool glob_match(const char *pattern, const char *path, unsigned flags);
bool glob_match_any(const struct strv *patterns, const char *path, unsigned flags);

/* Spells a user's pattern for glob_match: one without a slash matches at any depth. */
char *glob_anchor(const char *pattern);

/* The pattern that matches `path` and nothing else. */
char *glob_quote(const char *path);

/* The length of the leading components of `pattern` that hold no wildcard. */
size_t glob_fixed_len(const char *pattern);
