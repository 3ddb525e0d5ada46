#include "sandbox/presets.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"

#define SYSTEM_PRESETS "/etc/berm/presets"

static const enum key_id list_keys[] = {
    [LIST_ALLOW] = KEY_ALLOW, [LIST_ASK] = KEY_ASK, [LIST_DENY] = KEY_DENY};

/* Without a `state`, the user's own are left out. */
static int list_dirs(const struct state *state, struct strv *dirs, struct error *err)
{
    AUTO_FREE char *helper = NULL;

    TRY(process_find_helper("berm-gateway", &helper, err));
    strv_add(dirs, SYSTEM_PRESETS);
    if (state)
        strv_add_owned(dirs, path_join(state->config_dir, "presets"));
    strv_add_owned(dirs, path_absolute(helper, "../presets"));
    return 0;
}

static int no_such_preset(const char *kind, const char *wanted, const struct strv *dirs,
                          struct error *err)
{
    const char *mark = *kind ? "" : "@";
    AUTO_FREE char *preset = text_format("%s%s", mark, wanted);
    AUTO_STRV known = {0};

    STRV_EACH (path, dirs) {
        AUTO_FREE char *below = path_join(path, kind);
        AUTO_FD dir = dir_open(below);
        AUTO_STRV names = {0};

        dir_list(dir, 1000, &names);
        STRV_EACH (name, &names)
            if (text_ends(name, ".yaml"))
                strv_printf(&known, "%s%.*s", mark, (int)(strlen(name) - strlen(".yaml")), name);
    }
    strv_sort(&known);
    if (known.count == 0)
        return FAIL(err, "no presets are installed beside berm");
    const char *closest = text_closest(preset, strv_words(&known));
    AUTO_FREE char *all = strv_join(&known, " ");
    return closest ? FAIL(err, "there is no such preset; did you mean %s?", closest)
                   : FAIL(err, "there is no such preset; there are %s", all);
}

bool presets_have(const struct state *state, const char *file)
{
    AUTO_STRV dirs = {0};

    list_dirs(state, &dirs, &(struct error){0});
    STRV_EACH (dir, &dirs) {
        AUTO_FREE char *path = path_join(dir, file);

        if (file_exists(AT_FDCWD, path))
            return true;
    }
    return false;
}

int presets_read(const struct state *state, const char *kind, const char *name, char **path,
                 struct buf *text, struct error *err)
{
    AUTO_STRV dirs = {0};

    TRY(list_dirs(state, &dirs, err));
    STRV_EACH (dir, &dirs) {
        free(*path);
        *path = text_format("%s/%s%s%s.yaml", dir, kind, *kind ? "/" : "", name);
        if (file_read(AT_FDCWD, *path, POLICY_FILE_MAX, text) == 0)
            return 0;
        if (errno != ENOENT && errno != ENOTDIR)
            return FAIL_ERRNO(err, "cannot read %s", *path);
    }
    return no_such_preset(kind, name, &dirs, err);
}

static int add_rules(const char *preset, const char *path, const struct buf *text, bool is_ceiling,
                     struct egress *egress, struct error *err)
{
    AUTO_LAYER layer = {0};

    TRY(policy_layer_parse(&layer, path, text, &(struct policy_places){"/", "/"}, err));
    for (enum key_id id = 0; id < KEY_COUNT; id++)
        if (layer.settings[id].origin && id != KEY_ALLOW && id != KEY_ASK && id != KEY_DENY)
            return FAIL(err, "%s: a preset has only network.allow, ask and deny",
                        layer.settings[id].origin);
    for (enum rule_list list = 0; list < (is_ceiling ? 1 : COUNT(list_keys)); list++) {
        STRV_EACH (rule, &layer.settings[list_keys[list]].list) {
            if (rule[0] == '@')
                return FAIL(err, "%s: a preset cannot name another", path);
            TRY(rules_add(&egress->lists[is_ceiling ? LIST_CEILING : list], rule, preset, err));
        }
    }
    return 0;
}

/* The path is escaped, so that it stays one word in quotes and is no wildcard. */
static void fill_in(const char *text, const struct registry *registry, struct buf *out)
{
    for (const char *at = text; *at; at++) {
        if (text_starts(at, "$REGISTRY")) {
            buf_add_text(out, host_format(&registry->url.host, registry->url.port).text);
            at += strlen("REGISTRY");
        } else if (text_starts(at, "$BASE")) {
            url_encode(out, registry->url.path, "/%@+");
            at += strlen("BASE");
        } else {
            buf_add_char(out, *at);
        }
    }
}

int presets_add_allowed(const struct state *state, const char *workspace, const char *entry,
                        struct egress *egress, struct registries *registries, struct error *err)
{
    AUTO_FREE char *path = NULL;
    AUTO_BUF text = {0};
    size_t first = registries->count;

    AUTO_FREE char *marked = text_format("@%s", entry);
    if (!strpbrk(entry, "@./: ") && presets_read(state, "", entry, &path, &text, err) == 0)
        return FAIL(err, "the preset is written %s; for a host of that name, add its port", marked);
    if (entry[0] != '@')
        return rules_add(&egress->lists[LIST_ALLOW], entry, NULL, err);
    if (presets_read(state, "", entry + 1, &path, &text, err) < 0 ||
        (registries_have_manager(entry) ? registries_find(state, workspace, entry, registries, err)
                                        : add_rules(entry, path, &text, false, egress, err)) < 0)
        return WRAP(err, "%s", entry);
    for (size_t i = first; i < registries->count; i++) {
        AUTO_BUF filled = {0};

        fill_in(buf_text(&text), &registries->items[i], &filled);
        TRY(add_rules(entry, path, &filled, false, egress, err));
    }
    return 0;
}

static int add_to_ceiling(const char *entry, struct egress *egress, struct error *err)
{
    AUTO_FREE char *path = NULL;
    AUTO_BUF text = {0};

    if (entry[0] != '@')
        return rules_add(&egress->lists[LIST_CEILING], entry, NULL, err);
    if (registries_have_manager(entry))
        return FAIL(err, "%s would let each user choose the hosts; name the registry", entry);
    if (presets_read(NULL, "", entry + 1, &path, &text, err) < 0)
        return WRAP(err, "%s", entry);
    return add_rules(entry, path, &text, true, egress, err);
}

static int add_registry_secret(const struct registry *registry, struct egress *egress,
                               struct error *err)
{
    struct secret *secret = APPEND(&egress->secrets);
    AUTO_BUF host = {0};

    secret->name = text_format("the credential of %s", registry->preset);
    secret->place = registry->place;
    text_replace(&secret->field,
                 registry->place == PLACE_HEADER ? "Authorization" : registry->user);
    struct registry scope = {.url = registry->url};
    scope.url.path = registry->credential_path ? registry->credential_path : registry->url.path;
    fill_in("$REGISTRY $BASE/**", &scope, &host);
    return rules_add(&secret->hosts, host.data, NULL, err);
}

int presets_make_egress(const struct state *state, const struct project *project,
                        struct egress *egress, struct registries *registries, struct error *err)
{
    const struct policy *policy = &project->policy;

    STRV_EACH (entry, policy_list(policy, KEY_ALLOW))
        TRY(presets_add_allowed(state, project->workspace, entry, egress, registries, err));
    for (enum rule_list list = LIST_ASK; list < COUNT(list_keys); list++)
        STRV_EACH (rule, policy_list(policy, list_keys[list]))
            TRY(rules_add(&egress->lists[list], rule, NULL, err));
    egress->asks_unlisted = policy_number(policy, KEY_UNLISTED) == UNLISTED_ASK;
    egress->has_ceiling = policy->ceiling_allow.origin;
    STRV_EACH (entry, &policy->ceiling_allow.list)
        if (add_to_ceiling(entry, egress, err) < 0)
            return WRAP(err, "%s", policy->ceiling_allow.origin);
    STRV_EACH (entry, policy_list(policy, KEY_HOSTS))
        TRY(egress_parse_pin(entry, APPEND(&egress->pins), err));
    STRV_EACH (entry, policy_list(policy, KEY_SECRETS))
        TRY(secret_parse_entry(entry, APPEND(&egress->secrets), err));
    FOR_EACH (registry, registries)
        if (registry->credential)
            TRY(add_registry_secret(registry, egress, err));
    for (enum budget_kind kind = 0; kind < BUDGET_KINDS; kind++)
        egress->budgets[kind] = policy_number(policy, KEY_UPLOAD + kind);
    return 0;
}
