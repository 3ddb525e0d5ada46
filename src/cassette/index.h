/* The exchanges of a cassette, found by their requests. Bodies stay in the file. */
#pragma once

#include "cassette/aliases.h"
#include "cassette/file.h"
#include "cassette/normal.h"

#define INDEX_EXCHANGES_MAX 500000

enum ending {
    ENDING_NONE, /* the recording stops before its reply is whole */
    ENDING_WHOLE,
    ENDING_FAILED,
    ENDING_LEFT, /* the client did not wait for the rest */
};

enum likeness {
    LIKE_IN_ALL, /* its ids and ignored parts too */
    LIKE_IN_FORM,
    LIKENESSES
};

struct recorded {
    int64_t id;
    size_t line;
    char *place; /* the scheme, host and port */
    uint64_t url_hash;
    bool is_safe; /* its method has no side effect */
    struct cassette_span request, response, done;
    struct {
        struct cassette_span *items;
        size_t count;
    } chunks;
    enum ending ending;
    bool turned_away; /* it did not reach its server, or that said to come back later */
    bool server_error;
    bool settled; /* it went well, or the run got over it: a later request went well */
    bool used;
    size_t next[LIKENESSES]; /* the next of its like, counted from 1 */
};

struct cassette_index {
    int fd;
    const struct normal_rules *rules;
    struct recorded *items; /* in the order of their ids */
    size_t count;
    json_t *firsts;     /* for a hash, the first of that like which may be unused */
    json_t *versions;   /* for each place, the highest version of HTTP that it spoke */
    json_t *unrecorded; /* its keys are the hosts and ports that spoke something else */
    struct aliases aliases;
};

/* Set `fd` and `rules`, and zero the rest. */
int index_load(struct cassette_index *index, struct error *err);

/* The first unused exchange that is like `sent` in all, or else in form, or NULL. */
struct recorded *index_find(struct cassette_index *index, const struct normal *sent);

/* Marks it, and takes the ids of `sent` as the aliases of its own. */
void index_use(struct cassette_index *index, struct recorded *recorded, const struct normal *sent);

/*
 * A run that has crashed may end in several tries at one request. These are about `first` and the
 * tries after it: whether none can have had an effect, and marking them for a new try.
 */
bool index_tries_are_harmless(const struct cassette_index *index, const struct recorded *first);
void index_drop_tries(const struct cassette_index *index, struct recorded *first);

/* Adds lines about the nearest recorded request, and how it differs. */
void index_explain(const struct cassette_index *index, const struct normal *sent,
                   struct strv *lines);

/* The first unused one to `place` that has a side effect, or NULL. */
const struct recorded *index_effect_left(const struct cassette_index *index, const char *place);

bool index_method_is_safe(const char *method);
void index_free(struct cassette_index *index);
