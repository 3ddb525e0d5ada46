/* Any file that is read can be listed, and edited at any key, and the edit can be taken back. */
#pragma once

#include "assess/configs.h"
#include "base/text.h"
#include "fuzz.h"

static void judge_servers(const struct document *document)
{
    AUTO_CLIENT_SERVERS servers = {0};
    struct error err;

    client_servers_list(&servers, document, &err);
    FOR_EACH (server, &servers) {
        free(client_package(server->command, &server->args).spec);
        client_server_authenticates(server);
        STRV_EACH (arg, &server->args)
            free(config_mask(NULL, arg));
    }
}

static int fuzz_document(enum document_format format, const uint8_t *data, size_t size)
{
    AUTO_JSON *value = json_pack("[s{si}]", "a\"\\\n\x7f", "b c", 1);
    AUTO_DOCUMENT document = {0};
    AUTO_STRV path = {0};
    AUTO_BUF original = {0};
    struct error err;
    size_t choice = size;

    if (document_read(&document, format, (const char *)data, size, &err) < 0)
        return 0;
    judge_servers(&document);
    buf_add(&original, data, size);
    for (json_t *table = document.root; json_is_object(table); choice /= 2) {
        void *member = json_object_iter(table);

        for (size_t skip = choice % (json_object_size(table) + 1); skip; skip--)
            member = json_object_iter_next(table, member);
        strv_add(&path, member ? json_object_iter_key(member) : "a new key");
        table = choice % 5 ? json_object_iter_value(member) : NULL;
    }
    REQUIRE(document_set(&document, strv_words(&path), value, &err) == 0);
    REQUIRE(document_apply(&document, &err) == 0);
    REQUIRE(json_equal(document_get(&document, strv_words(&path)), value));
    /* Removing a key that JSON has twice is refused. */
    if (document_set(&document, strv_words(&path), NULL, &err) < 0 ||
        document_apply(&document, &err) < 0) {
        REQUIRE(format == DOCUMENT_JSONC);
        return 0;
    }
    REQUIRE(document_take_back(&document.text, &document.history));
    REQUIRE(buf_equal(&document.text, &original));
    return 0;
}
