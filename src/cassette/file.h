/*
 * A cassette as a file: JSON Lines, only ever appended to. docs/replay.md lists the records. Each
 * line ends in a "sum" over itself and the sum before it, so an edit or a gap shows at its line.
 * That is no signature: whoever can write the file can make the sums.
 */
#pragma once

#include "base/json.h"
#include "base/units.h"

#define CASSETTE_VERSION 1
#define CASSETTE_SUM_LEN 16

/* Most of a cassette is lines that start so, and they are read by shortcuts. */
#define CASSETTE_CHUNK_OPENING "{\"type\":\"chunk\",\"id\":"

/* Of a request's body that is kept in one piece, and of the line that this can come to. */
#define CASSETTE_BODY_MAX (16 * MIB)
#define CASSETTE_LINE_MAX (100 * MIB)

struct cassette_span {
    uint64_t offset, len;
};

/* Set `fd`, and zero the rest. */
struct cassette_reader {
    int fd;
    size_t number;             /* of the line that was read last */
    struct cassette_span span; /* of that line, without its ending */
    const char *line;
    uint64_t offset; /* of the next one */
    bool cut;        /* the file ends in part of a line, which is not read */
    struct buf buffer;
    size_t used;
};

#define AUTO_CASSETTE_READER AUTO(cassette_reader_free) struct cassette_reader

/* Returns 1 for a line and 0 at the end. It passes over blank lines, CRs and a BOM. */
int cassette_next(struct cassette_reader *reader, struct error *err);
json_t *cassette_parse(const struct cassette_reader *reader, struct error *err);
void cassette_reader_free(struct cassette_reader *reader);

/* The record on a line that was seen before, or NULL. */
json_t *cassette_read_at(int fd, struct cassette_span span);

/* What can be told without parsing the exchanges. */
struct cassette_survey {
    json_t *starts; /* an array with the record of each run: the first, and those that resumed */
    json_t *end;    /* the last record, if that is the end of a run */
    size_t lines;
    bool cut;
    uint64_t whole; /* the size without the part of a line */
};

bool cassette_is_one(int fd);
int cassette_survey(int fd, bool check_sums, struct cassette_survey *survey, struct error *err);
void cassette_survey_free(struct cassette_survey *survey);

/* Set `fd`, which appends. The first write looks up the last sum, so processes can take turns. */
struct cassette_writer {
    int fd;
    bool linked;
    char sum[CASSETTE_SUM_LEN + 1];
};

/* Empties the file, and writes the line with the version. */
int cassette_begin(struct cassette_writer *writer, struct error *err);

/* Takes `record`. A `body` that is not empty is added as "text" if it is that, else as "base64". */
int cassette_write(struct cassette_writer *writer, json_t *record, const struct buf *body,
                   struct error *err);

/* Appends the body of a record. False if it is malformed. */
bool cassette_body(const json_t *record, struct buf *body);

/* "" if there is no such string. */
const char *cassette_text(const json_t *record, const char *key);
