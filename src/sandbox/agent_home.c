/* Gives an agent's home the user's instructions, skills and settings, without their credentials. */
#include <stdlib.h>
#include <string.h>

#include "audit/event.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "clients/clients.h"
#include "sandbox/agent.h"
#include "sandbox/environment.h"
#include "sandbox/homes.h"
#include "sandbox/uplink.h"

#define SEED_BYTES_MAX (32 * MIB)
#define SEED_FILES_MAX 4000
#define KEY_END_LEN 20

static char *resolve_own(const struct project *project, const struct state *state, const char *path)
{
    if (!file_exists(AT_FDCWD, path) ||
        environment_check_untouched(state, project->workspace,
                                    policy_list(&project->policy, KEY_WRITE), path,
                                    &(struct error){0}) < 0)
        return NULL;
    return realpath(path, NULL);
}

char *agent_find_own(const struct project *project, const struct state *state, const char *file)
{
    AUTO_FREE char *path = client_file_path(&(struct client_file){.path = file}, state->home, "/");

    return resolve_own(project, state, path);
}

static int parse(const char *file, const struct buf *text, json_t **settings, struct error *err)
{
    AUTO_DOCUMENT document = {0};

    TRY(document_read(&document, document_format_of(file), buf_text(text), text->len, err));
    *settings = json_incref(document.root);
    return 0;
}

int agent_read_settings(const struct project *project, const struct state *state, const char *file,
                        json_t **settings, struct error *err)
{
    AUTO_FREE char *path = agent_find_own(project, state, file);
    AUTO_BUF text = {0};

    if (path && file_read(AT_FDCWD, path, DOCUMENT_SIZE_MAX, &text) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    return parse(file, &text, settings, err) < 0 ? WRAP(err, "%s", path) : 0;
}

struct seeding {
    struct layout *layout;
    const char *below; /* in the home */
    size_t files;
    uint64_t bytes;
};

/* A secret that berm holds becomes its placeholder, as it does in the environment. */
static struct jail_mask *add_file(struct layout *layout, const char *file,
                                  const struct buf *content)
{
    AUTO_FREE char *path = path_join(layout->inner_home, file);
    struct jail_mask *mask = jail_plan_mask(&layout->plan, MASK_REPLACE, path);
    AUTO_STRV entry = {0};

    if (memchr(buf_text(content), '\0', content->len)) {
        buf_add(&mask->content, content->data, content->len);
        return mask;
    }
    strv_printf(&entry, "=%s", buf_text(content));
    uplink_hide_values(layout->uplink, &entry);
    buf_add_text(&mask->content, entry.items[0] + 1);
    return mask;
}

static bool copy_file(struct seeding *seeding, int dir, const char *name, const char *file)
{
    AUTO_BUF content = {0};
    struct stat st;

    if (seeding->files++ >= SEED_FILES_MAX)
        return false;
    if (file_read(dir, name, SEED_BYTES_MAX - seeding->bytes, &content) < 0 ||
        fstatat(dir, name, &st, 0) < 0)
        return errno != EFBIG;
    seeding->bytes += content.len;
    add_file(seeding->layout, file, &content)->executable = st.st_mode & S_IXUSR;
    return true;
}

static void copy_tree(struct seeding *seeding, const char *path, const char *below);

/* People link skills in from elsewhere. A skill is a stranger's work, so its own links stay behind.
 */
static void follow_link(struct seeding *seeding, const struct walk_entry *entry, const char *file)
{
    const struct layout *layout = seeding->layout;
    AUTO_FREE char *dir = path_resolve(fd_name(entry->dir).text);
    AUTO_FREE char *link = path_join(dir, entry->name);
    AUTO_FREE char *real = resolve_own(layout->project, layout->sandbox->state, link);
    AUTO_FREE char *marker = real ? path_join(real, "SKILL.md") : NULL;

    if (real && text_ends(real, ".md"))
        copy_file(seeding, AT_FDCWD, real, file);
    else if (marker && file_exists(AT_FDCWD, marker))
        copy_tree(seeding, real, file);
}

static enum walk_step copy_entry(const struct walk_entry *entry, void *context)
{
    struct seeding *seeding = context;
    AUTO_FREE char *file = path_join(seeding->below, entry->path);

    if (entry->name[0] == '.' || secrets_is_likely(entry->name) ||
        words_have(WORDS("node_modules", "__pycache__"), entry->name))
        return WALK_SKIP;
    if (S_ISLNK(entry->st.st_mode) && entry->depth == 0 && client_file_of(file) &&
        text_equal(client_file_of(file)->path, seeding->below))
        follow_link(seeding, entry, file);
    if (S_ISREG(entry->st.st_mode) && !copy_file(seeding, entry->dir, entry->name, file)) {
        strv_printf(&seeding->layout->warnings,
                    "~/%s is given only in part: the limit is %d files and 32M", seeding->below,
                    SEED_FILES_MAX);
        return WALK_STOP;
    }
    return WALK_ON;
}

static void copy_tree(struct seeding *seeding, const char *path, const char *below)
{
    AUTO_FD dir = dir_open(path);
    const char *outer = seeding->below;

    seeding->below = below;
    if (dir < 0)
        copy_file(seeding, AT_FDCWD, path, below);
    else
        dir_walk(dir, copy_entry, seeding);
    seeding->below = outer;
}

/* Copies the values at `paths`, whose keys are parted by slashes. */
static void pick(const struct layout *layout, json_t *from, const json_t *rule, const char *list,
                 json_t *to)
{
    AUTO_STRV paths = {0};

    json_stored_list(rule, list, &paths);
    STRV_EACH (path, &paths) {
        AUTO_STRV keys = {0};
        json_t *value = from;

        strv_split(&keys, path, "/");
        for (size_t i = 0; i < keys.count; i++) {
            if (text_equal(keys.items[i], "$WORKSPACE"))
                text_replace(&keys.items[i], layout->sandbox->workspace);
            value = json_object_get(value, keys.items[i]);
        }
        AUTO_JSON *wrapped = json_deep_copy(value);
        for (size_t i = keys.count; wrapped && i-- > 0;)
            wrapped = json_pack("{so}", keys.items[i], wrapped);
        json_object_update_recursive(to, wrapped);
    }
}

/* What the agent wrote in its last run. It is hostile, and only the keys to keep are taken. */
static json_t *read_last(const struct layout *layout, const char *file)
{
    AUTO_FREE char *parent = path_parent(file);
    AUTO_STRV layers = {0};
    AUTO_STACK home = {0};
    AUTO_STACK dir = {0};
    AUTO_BUF text = {0};
    json_t *settings = NULL;
    struct error ignored;
    struct stat st;

    strv_add_owned(&layers, path_join(layout->sandbox->path, SANDBOX_HOME_LAYER));
    if (homes_lower_paths(layout->sandbox, &layers, &ignored) < 0 ||
        stack_open(&layers, &home) < 0 || stack_enter(&home, parent, &dir) < 0)
        return NULL;
    const struct stack_dir *holder = stack_find(&dir, path_name(file), &st);
    if (holder && file_read_beneath(holder->dir, path_name(file), DOCUMENT_SIZE_MAX, &text) == 0)
        parse(file, &text, &settings, &ignored);
    return settings;
}

static const char *placeholder_of_key(const struct layout *layout)
{
    const char *name =
        json_string_value(json_array_get(json_object_get(layout->project->agent, "held"), 0));
    const struct gateway_setup *setup = &layout->uplink->setup;

    for (size_t i = 0; i < setup->placeholders.count; i++)
        if (text_equal(setup->egress.secrets.items[i].name, name))
            return setup->placeholders.items[i];
    return NULL;
}

static void fill_in(json_t *value, const char *key, const char *address)
{
    const char *text = json_string_value(value);
    const char *name;
    json_t *item;
    size_t index;

    json_object_foreach (value, name, item)
        fill_in(item, key, address);
    json_array_foreach (value, index, item)
        fill_in(item, key, address);
    if (text_equal(text, "$ADDRESS"))
        json_string_set(value, address);
    else if (key && text && text_starts(text, "$KEY"))
        json_string_set(value,
                        key + (text_equal(text, "$KEY_END") ? strlen(key) - KEY_END_LEN : 0));
}

static int read_users(struct layout *layout, json_t *rule, json_t *settings, struct error *err)
{
    const char *file = event_text(rule, "file");
    AUTO_JSON *last = json_object_get(rule, "keep") ? read_last(layout, file) : NULL;
    AUTO_JSON *taken = json_object();
    AUTO_JSON *own = NULL;
    AUTO_STRV dropped = {0};
    AUTO_STRV secrets = {0};

    TRY(agent_read_settings(layout->project, layout->sandbox->state, file, &own, err));
    json_stored_list(rule, "drop", &dropped);
    STRV_EACH (key, &dropped)
        json_object_del(own, key);
    if (json_object_get(rule, "take"))
        pick(layout, own, rule, "take", taken);
    else
        json_object_update(taken, own);
    agent_wire_servers(layout, taken, json_string_value(json_object_get(rule, "servers")));
    agent_scrub_settings(taken, &secrets);
    AUTO_FREE char *names = strv_join(&secrets, ", ");
    if (*names)
        strv_printf(&layout->warnings,
                    "~/%s is given without %.200s; for an MCP server, see `berm mcp install`", file,
                    names);
    pick(layout, last, rule, "keep", settings);
    return json_object_update_recursive(settings, taken);
}

static int apply_rule(struct layout *layout, json_t *rule, json_t *files, struct error *err)
{
    const char *address = event_text(layout->project->agent, "address");
    const char *key = placeholder_of_key(layout);
    const char *with = event_text(rule, "with");
    const char *file = event_text(rule, "file");
    json_error_t problem;

    TRY(json_check_keys(rule, WORDS("file", "with", "take", "drop", "keep", "servers", "set"),
                        err));
    AUTO_JSON *set =
        json_loads(json_string_value(json_object_get(rule, "set")) ?: "{}", 0, &problem);
    if (!path_is_plain(file) || !json_is_object(set))
        return FAIL(err, "a preset's settings need a file in the home, and a JSON object to set");
    if ((text_equal(with, "key") && !key) || (text_equal(with, "address") && !*address))
        return 0;
    if (!json_object_get(files, file))
        json_object_set_new(files, file, json_object());
    if (!*with)
        TRY(read_users(layout, rule, json_object_get(files, file), err));
    fill_in(set, key, address);
    return json_object_update_recursive(json_object_get(files, file), set);
}

/* With a link in the place of its directory, the agent would get a file of its own making. */
static void clear_way(const struct layout *layout, const char *file)
{
    AUTO_FD dir = dir_open_beneath(layout->sandbox->dir, SANDBOX_HOME_LAYER);
    AUTO_STRV steps = {0};
    struct stat st;

    strv_split(&steps, file, "/");
    for (size_t i = 0; dir >= 0 && i + 1 < steps.count; i++) {
        AUTO_FD outer = fd_take(&dir);

        dir = dir_open_beneath(outer, steps.items[i]);
        /* A whiteout is the agent's deletion, and stands. */
        if (dir < 0 && fstatat(outer, steps.items[i], &st, AT_SYMLINK_NOFOLLOW) == 0 &&
            !S_ISCHR(st.st_mode))
            unlinkat(outer, steps.items[i], 0);
    }
}

static void remove_own(const struct layout *layout, const char *file)
{
    AUTO_FD home = dir_open_beneath(layout->sandbox->dir, SANDBOX_HOME_LAYER);
    AUTO_FD parent = path_is_plain(file) ? dir_open_parent(home, file) : -1;

    if (parent >= 0)
        dir_remove(parent, path_name(file));
}

static int write_settings(struct layout *layout, const char *file, json_t *settings,
                          struct error *err)
{
    AUTO_DOCUMENT document = {0};
    const char *key;
    json_t *value;

    TRY(document_read(&document, document_format_of(file), "", 0, err));
    json_object_foreach (settings, key, value)
        TRY(document_set(&document, WORDS(key), value, err));
    TRY(document_apply(&document, err));
    /* Even with nothing to say it is written, or else the agent's own would be in force. */
    if (document.text.len == 0 && document.format == DOCUMENT_JSONC)
        buf_add_text(&document.text, "{}\n");
    add_file(layout, file, &document.text);
    /* In a sandbox that is carried on, its own copy would lie above this one. */
    remove_own(layout, file);
    return 0;
}

int agent_seed_home(struct layout *layout, struct error *err)
{
    const struct project *project = layout->project;
    struct seeding seeding = {layout};
    const char *file;
    json_t *value;
    size_t index;

    if (!project->agent || !layout->uplink)
        return 0;
    for (const struct client_file *own = client_files; own->path; own++) {
        bool is_wanted =
            !own->in_project && own->holds & (HOLDS_INSTRUCTIONS | HOLDS_SKILLS) &&
            text_equal(clients[own->client].name, event_text(project->agent, "client"));
        AUTO_FREE char *path =
            is_wanted ? agent_find_own(project, layout->sandbox->state, own->path) : NULL;

        if (path)
            copy_tree(&seeding, path, own->path);
    }
    AUTO_JSON *files = json_object();
    json_array_foreach (json_object_get(project->agent, "settings"), index, value)
        TRY(apply_rule(layout, value, files, err));
    json_object_foreach (files, file, value)
        if (write_settings(layout, file, value, err) < 0)
            return WRAP(err, "cannot write the agent's %s", file);
    return 0;
}

void agent_tidy_home(const struct layout *layout)
{
    AUTO_STRV fleeting = {0};
    size_t index;
    json_t *rule;

    json_array_foreach (json_object_get(layout->project->agent, "settings"), index, rule)
        clear_way(layout, event_text(rule, "file"));
    json_stored_list(layout->project->agent, "fleeting", &fleeting);
    STRV_EACH (file, &fleeting)
        remove_own(layout, file);
}

bool agent_rewrites(const struct layout *layout, const char *file)
{
    AUTO_FREE char *inside = path_join(layout->inner_home, file);
    size_t index;
    json_t *rule;

    json_array_foreach (json_object_get(layout->project->agent, "settings"), index, rule)
        if (text_equal(event_text(rule, "file"), file))
            return jail_plan_find_mask(&layout->plan, MASK_REPLACE, inside);
    return false;
}
