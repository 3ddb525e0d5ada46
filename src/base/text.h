/* Strings: making them, comparing them, and showing ones that a sandbox chose. */
#pragma once

#include "base/buf.h"

char *text_copy(const char *text) __attribute__((returns_nonnull));
char *text_slice(const char *text, size_t len) __attribute__((returns_nonnull));
char *text_format(const char *format, ...) PRINTF(1, 2) __attribute__((returns_nonnull));

/* Frees `*slot` and stores a copy of `text`, which may be NULL. */
void text_replace(char **slot, const char *text);

/* NULL equals only NULL. */
bool text_equal(const char *a, const char *b);

/* Whether a reader that ignores letter case, as Go's of JSON does, takes `text` for ASCII `word`.
 */
bool text_equal_folded(const char *text, const char *word);

bool text_starts(const char *text, const char *prefix);
bool text_ends(const char *text, const char *suffix);

/* Whether it has 1 to `len_max` letters, digits and `marks`, and starts with none of the last. */
bool text_is_name(const char *text, const char *marks, size_t len_max);

/* Cuts white space off both ends, in place. */
char *text_trim(char *text);

/* "" for one and "s" otherwise. */
const char *text_plural(size_t count);

/* The length of the valid UTF-8 character that starts `bytes`, or 0. */
size_t text_utf8_char(const char *bytes, size_t len, uint32_t *code_point);

/*
 * Appends `bytes` so that a terminal can only show them. Control characters, invalid UTF-8 and
 * characters that reorder or hide text become \xNN. Characters in `keep` pass as they are.
 */
void text_escape(struct buf *out, const char *bytes, size_t len, const char *keep);

/* Appends `path` as git writes it in a patch: in double quotes with C escapes, if it needs them. */
void text_quote_path(struct buf *out, const char *prefix, const char *path);

/* Returns `word` as it must be typed in a shell, for commands that messages suggest. */
char *text_shell_word(const char *word);

/* The candidate that `word` is most likely a misspelling of, or NULL. */
const char *text_closest(const char *word, const char *const *candidates);
