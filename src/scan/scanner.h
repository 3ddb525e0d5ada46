/*
 * Reads files with the rules, and gathers findings. All that it reads is hostile. What it cannot
 * read is a finding too, so that nothing gets past a gate by being too large or too odd.
 *
 *     scanner.c   one text: its kind, its findings, and what suppresses them
 *     match.c     YARA's matches, their lines and their excerpts
 *     tree.c      files and directories
 */
#pragma once

#include "scan/kind.h"
#include "scan/ruleset.h"

#define SCAN_SECONDS 10     /* for one file */
#define SCAN_LINES_MAX 1000 /* findings of one rule in one file; the last stands for the rest */
#define SCAN_FINDINGS_MAX 200000 /* in all */

/* Adds findings that need a parser. They lack a path. */
typedef void settings_reader(const char *path, const struct buf *text, struct findings *findings);

struct scanner {
    struct ruleset rules;
    struct strv suppress;        /* "RULE" or "RULE GLOB", where the rule may be "*" */
    bool obeys_comments;         /* never for a gate or for diff */
    const char *cwd, *workspace; /* if paths are as a user typed them, and not of a workspace */
    settings_reader *read_settings;
    size_t piece; /* for the findings that come next */

    struct findings findings;
    size_t files, suppressed;
    bool overflowed;
    struct YR_SCAN_CONTEXT *context;
};

#define AUTO_SCANNER AUTO(scanner_free) struct scanner

/* Reads `bytes` as that kind of file, which the content may refine. */
void scanner_read(struct scanner *scanner, const char *path, enum file_kind kind, const char *bytes,
                  size_t len);

/* The same by the file's name, unless it is binary. */
void scanner_read_file(struct scanner *scanner, const char *path, bool in_skill, const char *bytes,
                       size_t len);

/* A file or a directory that the user named. No link below it is followed out of it. */
int scanner_read_path(struct scanner *scanner, const char *path, struct error *err);

/* Only what an agent would load: instructions, settings, and skills with all of their files. */
int scanner_read_workspace(struct scanner *scanner, const char *workspace, struct error *err);

/* Sorts the findings. It fails if there were too many to keep. */
int scanner_finish(struct scanner *scanner, struct error *err);
void scanner_free(struct scanner *scanner);

/* The rest is for this folder. */

/* The path by which its kind is told and globs are matched. */
char *scanner_place(const struct scanner *scanner, const char *path);
bool scanner_suppresses(const struct scanner *scanner, const char *rule, const char *place);
void scanner_note_unread(struct scanner *scanner, const char *path, enum severity severity,
                         const char *why);

/* Returns why it could not finish, or NULL. */
const char *match_text(struct scanner *scanner, enum file_kind kind, const struct buf *text,
                       struct findings *findings);
void match_close(struct scanner *scanner);
