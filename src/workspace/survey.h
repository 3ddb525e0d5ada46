/*
 * What a launch must know about the workspace's files. A small workspace is looked at every time.
 * For a large one the answer is cached, and renewed in the background, so that starting does not
 * take longer with more files.
 */
#pragma once

#include "base/error.h"
#include "base/strv.h"

struct survey {
    struct strv env_files; /* at the top */
    struct strv configs;   /* .npmrc and .git/config below the top */
    struct strv barred;    /* the user's own directories whose mode kept the survey out */
    struct strv databases; /* what may be SQLite files, going by their names */
    struct strv foreign;   /* of another owner or group, which a rootless overlay cannot change */
    bool mostly_foreign;   /* too many or too large to list */
    bool large;
    struct strv repositories; /* the directories below the top that have a .git */
    size_t sources;           /* entries outside .git and node_modules */
    int64_t top_changed;
};

#define AUTO_SURVEY AUTO(survey_free) struct survey

/* `cache` is a directory, and `key` the name of this workspace's file in it. */
int survey_get(int workspace, int cache, const char *key, struct survey *survey, struct error *err);

/* Looks again and updates the cache. Returns how many foreign files are new. */
size_t survey_renew(int workspace, int cache, const char *key);

void survey_free(struct survey *survey);
