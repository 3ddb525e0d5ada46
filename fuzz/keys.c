/*
 * A file of keys is loaded, and a key is added to it. What is refused changes neither the server's
 * keys nor the file. After an addition the file loads, with the new key and all that it had.
 */
#include <sodium.h>

#include "parts.h"
#include "scratch.h"
#include "server/keys_file.h"

#define PATH SCRATCH_TOP "/keys.yaml"

static size_t count_keys(const struct state *state)
{
    AUTO_STRV ids = {0};

    api_keys_list(state, &ids);
    return ids.count;
}

static void check(const uint8_t *data, size_t size)
{
    AUTO_FD top = scratch_begin();
    struct state state = {.path = SCRATCH_TOP, .dir = top};
    AUTO_API_KEY key = {.label = text_copy("added")};
    AUTO_FREE char *secret = NULL;
    AUTO_BUF text = {0};
    struct error err;

    REQUIRE(sodium_init() >= 0 && file_create(top, "keys.yaml", data, size, 0600) == 0);
    if (keys_file_load(&state, PATH, &err) < 0)
        REQUIRE(count_keys(&state) == 0);
    size_t before = count_keys(&state);
    for (size_t i = 0; i < KEY_QUOTAS; i++)
        REQUIRE(api_key_set_quota(&key, &key_quotas[i], NULL, &err) == 0);
    if (keys_file_add(PATH, &key, &(struct buf){0}, &secret, &err) < 0) {
        REQUIRE(file_read(AT_FDCWD, PATH, size + 1, &text) == 0 && text.len == size);
        return;
    }
    REQUIRE(keys_file_load(&state, PATH, &err) == 0 && count_keys(&state) == before + 1);
    REQUIRE(api_key_find(&state, secret, &key));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check(data, size);
    scratch_end();
    return 0;
}
