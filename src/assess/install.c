#include "assess/install.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "assess/wrap.h"
#include "base/base64.h"
#include "base/dir.h"
#include "base/sha256.h"
#include "base/text.h"
#include "policy/server.h"

#define RECORD_VERSION 1

static json_t *hash_of(const struct buf *text)
{
    AUTO_FREE char *hex = sha256_hex(buf_text(text), text->len);

    return json_string(hex);
}

/* Two entries may share a name, and so a pin, only if this is the same. */
static json_t *identity_of(const struct installer *installer, const struct config *config,
                           const struct client_server *server)
{
    struct client_package package = client_package(server->command, &server->args);
    AUTO_FREE char *spec = package.spec;
    AUTO_BUF text = {0};

    buf_printf(&text, "%s\n", server->command ? server->command : server->url ? server->url : "");
    STRV_EACH (arg, &server->args)
        buf_printf(&text, "%s\n", arg);
    /* `node server.js` is another program in each directory. */
    if (server->command && !spec)
        buf_printf(&text, "%s\n%s", server->cwd ? server->cwd : "",
                   server->project            ? server->project
                   : config->file->in_project ? installer->workspace
                                              : "");
    return hash_of(&text);
}

void installer_survey(struct installer *installer, const struct configs *configs)
{
    AUTO_FD dir = dir_open_beneath(installer->state->dir, INSTALL_DIR);
    AUTO_STRV files = {0};

    installer->names = json_object();
    if (dir >= 0)
        dir_list(dir, SIZE_MAX, &files);
    STRV_EACH (file, &files) {
        AUTO_JSON *record = NULL;
        struct error ignored;
        const char *key;
        json_t *memo;

        if (json_read_file(dir, file, RECORD_VERSION, &record, &ignored) < 0)
            continue;
        json_object_foreach (json_object_get(record, "servers"), key, memo)
            json_object_set(installer->names, json_string_value(json_object_get(memo, "name")),
                            json_object_get(memo, "identity"));
    }
    FOR_EACH (config, configs)
        FOR_EACH (server, &config->servers)
            if (server->guard_name)
                json_object_set_new(installer->names, server->guard_name,
                                    identity_of(installer, config, server));
}

static char *choose_name(const struct installer *installer, const char *given, json_t *identity)
{
    while (*given && !isalnum((unsigned char)*given))
        given++;
    char *name = text_format("%.*s", SERVER_NAME_MAX, *given ? given : "server");

    for (char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("-_.", *c))
            *c = '-';
    json_t *taken = json_object_get(installer->names, name);
    if (!taken || json_equal(taken, identity))
        return name;
    AUTO_FREE char *plain = name;
    return text_format("%.*s-%.8s", SERVER_NAME_MAX - 9, plain, json_string_value(identity));
}

/* Of a mapping, such as the environment, only the names and bare references are shown. */
static json_t *masked(json_t *value)
{
    const char *before = NULL, *key;
    json_t *item;
    size_t index;

    if (json_is_string(value)) {
        AUTO_FREE char *text = config_mask(NULL, json_string_value(value));
        return json_report_text(text);
    }
    json_t *copy = json_copy(value);
    json_object_foreach (value, key, item) {
        const char *text = json_is_string(item) ? json_string_value(item) : "";

        if (!text_starts(text, "${") || !text_equal(strchr(text, '}'), "}") || strstr(text, ":-"))
            json_object_set_new(copy, key, json_string("***"));
    }
    bool is_guards = text_equal(json_string_value(json_array_get(value, 1)), "guard") ||
                     text_equal(json_string_value(json_array_get(value, 2)), "guard");
    json_array_foreach (value, index, item) {
        const char *word = json_is_string(item) ? json_string_value(item) : "";
        AUTO_FREE char *text = config_mask(before, word);

        /* The guard's own flags name variables, and never hold their values. */
        is_guards = is_guards && !text_equal(word, "--");
        if (!text_equal(text, word) &&
            !(is_guards && before && words_have(WORDS("--token", "--header", "--name"), before)))
            json_array_set_new(copy, index, json_report_text(text));
        before = word;
    }
    return copy;
}

static void add_differing(json_t *diff, char sign, json_t *entry, const json_t *other)
{
    const char *key;
    json_t *value;

    json_object_foreach (entry, key, value) {
        AUTO_JSON *shown = json_equal(value, json_object_get(other, key)) ? NULL : masked(value);
        AUTO_FREE char *text = shown ? json_dumps(shown, JSON_ENCODE_ANY) : NULL;

        if (text)
            json_array_append_new(diff, json_sprintf("%c  %s: %s", sign, key, text));
    }
}

/* One key of every entry at a time, so that the file is read again for each key and not each entry.
 */
static int write_entries(struct install_plan *plan, const json_t *wanted, struct error *err)
{
    const struct client_servers *servers = &plan->config->servers;

    for (const char *const *key =
             WORDS("type", "command", "args", "url", "httpUrl", "env_vars", "env", "environment",
                   "headers", "http_headers", "env_http_headers", "bearer_token_env_var", "oauth");
         *key; key++) {
        for (size_t i = 0; i < servers->count; i++) {
            const json_t *entry = json_array_get(wanted, i);
            AUTO_STRV path = {0};

            strv_add_words(&path, strv_words(&servers->items[i].path));
            strv_add(&path, *key);
            if (json_is_object(entry))
                TRY(document_set(&plan->document, strv_words(&path), json_object_get(entry, *key),
                                 err));
        }
        TRY(document_apply(&plan->document, err));
    }
    return 0;
}

static int read_record(const struct installer *installer, struct install_plan *plan,
                       struct error *err)
{
    AUTO_FREE char *key = state_key(plan->config->path);
    AUTO_FREE char *name = text_format(INSTALL_DIR "/%s", key);
    AUTO_JSON *hash = hash_of(&plan->config->document.text);

    if (json_read_file(installer->state->dir, name, RECORD_VERSION, &plan->record, err) < 0) {
        if (err->code != ENOENT)
            return -1;
        plan->record = json_pack("{sis{}}", "version", RECORD_VERSION, "servers");
    }
    if (!json_equal(hash, json_object_get(plan->record, "hash")))
        json_object_set_new(plan->record, "history", json_array());
    return 0;
}

static void take_back(json_t *stored, struct buf *text)
{
    AUTO(splices_free) struct splices history = {0};
    json_t *item;
    size_t index;

    json_array_foreach (stored, index, item) {
        json_int_t start, removed;
        const char *encoded;
        AUTO_BUF old = {0};

        if (json_unpack(item, "[IIs]", &start, &removed, &encoded) < 0 ||
            !base64_decode(encoded, &old))
            return;
        *APPEND(&history) = (struct splice){(size_t)start, (size_t)removed, buf_take(&old), 0};
    }
    AUTO_BUF earlier = {0};
    buf_add(&earlier, buf_text(text), text->len);
    if (document_take_back(&earlier, &history)) {
        buf_free(text);
        buf_add(text, buf_text(&earlier), earlier.len);
    }
    json_array_clear(stored);
}

/* Returns the entry as it is to be, or NULL if it stays. */
static json_t *plan_server(struct installer *installer, struct install_plan *plan,
                           const struct client_server *server, json_t *report)
{
    AUTO_FREE char *key = strv_join(&server->path, "\n");
    AUTO_JSON *identity = identity_of(installer, plan->config, server);
    AUTO_FREE char *name = choose_name(installer, server->name, identity);
    json_t *memos = json_object_get(plan->record, "servers");
    struct wrapping wrapping = {
        plan->config,
        server,
        plan->config->file->in_project ? "berm" : installer->berm,
        name,
        installer->state->home,
        installer->workspace,
        json_deep_copy(server->entry),
        json_deep_copy(installer->undo ? json_object_get(memos, key) : NULL)};
    const char *reason = (installer->undo ? unwrap_entry : wrap_entry)(&wrapping);
    AUTO_JSON *entry = wrapping.entry, *memo = wrapping.memo;
    AUTO_STRV notes = wrapping.notes;

    json_object_set_new(report, "status",
                        json_string(reason            ? "skipped"
                                    : installer->undo ? "restored"
                                                      : "wrapped"));
    if (reason) {
        json_object_set_new(report, "reason", json_string(reason));
        return NULL;
    }
    json_object_set_new(report, "notes", json_report_list(&notes));
    json_object_del(memos, key);
    if (!installer->undo) {
        json_object_set_new(report, "guard_name", json_string(name));
        json_object_set_new(memo, "name", json_string(name));
        json_object_set(memo, "identity", identity);
        json_object_set(installer->names, name, identity);
        json_object_set(memos, key, memo);
    }
    plan->changed++;
    return TAKE(entry);
}

int install_plan_make(struct installer *installer, struct install_plan *plan, struct error *err)
{
    const struct document *now = &plan->config->document;
    AUTO_JSON *wanted = json_array();
    AUTO_BUF text = {0};

    plan->servers = json_array();
    TRY(read_record(installer, plan, err));
    json_t *history = json_object_get(plan->record, "history");
    buf_add(&text, buf_text(&now->text), now->text.len);
    if (installer->undo && installer->only.count == 0)
        take_back(history, &text);
    TRY(document_read(&plan->document, now->format, buf_text(&text), text.len, err));

    FOR_EACH (server, &plan->config->servers) {
        json_t *report = json_pack("{sssiss?ssss?s[]}", "name", server->name, "line",
                                   (int)server->line, "project", server->project, "status",
                                   server->guarded ? "guarded" : "unguarded", "guard_name",
                                   server->guard_name, "diff");
        bool is_chosen = installer->only.count == 0 || strv_has(&installer->only, server->name);
        json_t *entry = is_chosen && server->guarded == installer->undo
                            ? plan_server(installer, plan, server, report)
                            : NULL;
        json_t *earlier = document_get(&plan->document, strv_words(&server->path));

        /* The history knows better what an entry was. */
        if (entry && !json_equal(earlier, server->entry)) {
            json_decref(entry);
            entry = json_deep_copy(earlier);
        }
        if (entry) {
            add_differing(json_object_get(report, "diff"), '-', server->entry, entry);
            add_differing(json_object_get(report, "diff"), '+', entry, server->entry);
        }
        json_array_append_new(wanted, entry ? entry : json_null());
        json_array_append_new(plan->servers, report);
    }
    TRY(write_entries(plan, wanted, err));

    /* Bytes from before an undo would bring the guard back. */
    if (installer->undo)
        json_array_clear(history);
    else
        FOR_EACH (splice, &plan->document.history) {
            AUTO_FREE char *old = base64_encode(splice->text, strlen(splice->text));

            json_array_append_new(history, json_pack("[IIs]", (json_int_t)splice->start,
                                                     (json_int_t)splice->removed, old));
        }
    return json_object_set_new(plan->record, "hash", hash_of(&plan->document.text));
}

/* In either direction, the record is there for as long as the file has wrapped entries. */
int install_plan_apply(const struct installer *installer, const struct install_plan *plan,
                       struct error *err)
{
    AUTO_FD dir = state_subdir(installer->state, INSTALL_DIR, err);
    AUTO_FREE char *key = state_key(plan->config->path);

    TRY(dir);
    if (installer->undo)
        TRY(config_write(plan->config, &plan->document.text, err));
    if (json_object_size(json_object_get(plan->record, "servers")) == 0)
        unlinkat(dir, key, 0);
    else
        TRY(json_write_file(dir, key, plan->record, true, err));
    return installer->undo ? 0 : config_write(plan->config, &plan->document.text, err);
}

void install_plan_free(struct install_plan *plan)
{
    document_free(&plan->document);
    json_decref(plan->record);
    json_decref(plan->servers);
}
