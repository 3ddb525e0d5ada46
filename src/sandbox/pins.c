#include "sandbox/pins.h"

#include <string.h>

#include "base/dir.h"
#include "base/text.h"

#define PIN_VERSION 1
#define SUFFIX ".json"

void pins_list(const struct state *state, struct strv *names)
{
    AUTO_FD dir = dir_open_beneath(state->dir, STATE_PINS);
    AUTO_STRV files = {0};

    if (dir >= 0)
        dir_list(dir, SIZE_MAX, &files);
    STRV_EACH (file, &files)
        if (text_ends(file, SUFFIX))
            strv_add_owned(names, text_slice(file, strlen(file) - strlen(SUFFIX)));
    strv_sort(names);
}

int pin_read(const struct state *state, const char *name, json_t **pin, struct error *err)
{
    AUTO_FREE char *path = text_format(STATE_PINS "/%s" SUFFIX, name);

    if (json_read_file(state->dir, path, PIN_VERSION, pin, err) == 0)
        return 0;
    if (err->code != ENOENT)
        return HINT(err, "to start afresh: berm mcp pin %s --forget", name);
    *pin = json_pack("{si}", "version", PIN_VERSION);
    return 0;
}

int pin_take(const struct state *state, const char *name, json_t **pin, struct error *err)
{
    AUTO_FD turn = state_take_turn(state, "mcp.lock", err);

    TRY(turn);
    TRY(pin_read(state, name, pin, err));
    return fd_take(&turn);
}

int pin_write(const struct state *state, const char *name, json_t *pin, struct error *err)
{
    AUTO_FREE char *file = text_format("%s" SUFFIX, name);
    AUTO_FD dir = state_subdir(state, STATE_PINS, err);

    TRY(dir);
    return json_write_file(dir, file, pin, true, err);
}

int pin_remove(const struct state *state, const char *name, struct error *err)
{
    AUTO_FREE char *path = text_format(STATE_PINS "/%s" SUFFIX, name);

    return unlinkat(state->dir, path, 0) < 0 ? FAIL_ERRNO(err, "cannot forget %s", name) : 0;
}
