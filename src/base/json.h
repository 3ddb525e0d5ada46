/*
 * JSON on top of jansson. File names are any bytes and JSON strings are UTF-8, so there are two
 * spellings: one that berm's own files use and can read back, and one for reports.
 */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/strv.h"

#define AUTO_JSON AUTO(json_release) json_t

void json_release(json_t **value);

/* For stored files: "%" and bytes that are not UTF-8 become %XX. NULL is null, both ways. */
json_t *json_store_text(const char *text);
json_t *json_store_list(const struct strv *list);
char *json_stored_text(const json_t *object, const char *key);
void json_stored_list(const json_t *object, const char *key, struct strv *list);
int64_t json_stored_number(const json_t *object, const char *key);

/* A stored count plus `more`. A damaged file may hold any number, so this stops at INT64_MAX. */
int64_t json_stored_sum(const json_t *object, const char *key, uint64_t more);

/* Reads an object whose "version" is at most `version`. A missing file leaves ENOENT in `err`. */
int json_read_file(int dir, const char *name, int version, json_t **object, struct error *err);
int json_write_file(int dir, const char *name, const json_t *object, bool durable,
                    struct error *err);

/* For mappings that people wrote. A switch that is missing stays as it is. */
int json_check_keys(json_t *mapping, const char *const *known, struct error *err);
int json_read_switch(json_t *mapping, const char *key, bool *value, struct error *err);

/* For reports: bytes that are not UTF-8 become U+FFFD. */
json_t *json_report_text(const char *text);
json_t *json_report_list(const struct strv *list);

/* Sets `key` as json_report_text does and, if that lost anything, `key`_hex to the exact bytes. */
void json_report_path(json_t *object, const char *key, const char *path);

/* Writes a report to standard output, in ASCII so that it is safe on a terminal. */
void json_print(const json_t *value);
