#include "sandbox/uplink.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/utsname.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "gateway/proxy.h"
#include "policy/decide.h"
#include "sandbox/environment.h"
#include "sandbox/keeper.h"
#include "sandbox/presets.h"

static const char *first_set(const char *const *names)
{
    for (; *names; names++) {
        const char *value = getenv(*names);

        if (value && *value)
            return value;
    }
    return "";
}

/* A closed sandbox has no use for a proxy, so one that berm cannot use does not stop it. */
static int read_proxy(struct uplink *uplink, bool needed, struct error *err)
{
    struct strv *variables = &uplink->setup.proxy;
    AUTO(proxies_free) struct proxies parsed = {0};

    strv_add(variables, first_set(WORDS("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY")));
    strv_add(variables, first_set(WORDS("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")));
    strv_add(variables, first_set(WORDS("no_proxy", "NO_PROXY")));
    if (proxies_parse(variables, &parsed, err) == 0)
        return 0;
    if (needed)
        return HINT(err, "ALL_PROXY counts where that variable is not set");
    strv_free(variables);
    strv_add_words(variables, WORDS("", "", ""));
    return 0;
}

static int add_placeholder(struct uplink *uplink, struct error *err)
{
    uint8_t random[PLACEHOLDER_DIGITS / 2];

    if (getrandom(random, sizeof(random), 0) != sizeof(random))
        return FAIL_ERRNO(err, "cannot get random bytes");
    AUTO_FREE char *digits = hex_encode(random, sizeof(random));
    strv_printf(&uplink->setup.placeholders, PLACEHOLDER_PREFIX "%s", digits);
    return 0;
}

static void warn_if_unreachable(struct uplink *uplink, const struct secret *secret)
{
    const struct egress *egress = &uplink->setup.egress;

    FOR_EACH (rule, &secret->hosts)
        if (rule->target != TARGET_HOST ||
            decide(egress, &(struct request){rule->host}).ruling == RULING_ALLOW)
            return;
    strv_printf(&uplink->warnings,
                "%s is for %s, which no rule allows; a secret opens nothing by itself",
                secret->name, secret->hosts.items[0].host.name);
}

static int fetch_secrets(struct uplink *uplink, const struct sandbox *sandbox, size_t own_count,
                         struct error *err)
{
    struct gateway_setup *setup = &uplink->setup;
    const struct secrets own = {setup->egress.secrets.items, own_count};

    if (recording_replays(uplink->recording))
        keeper_stand_in(sandbox, &own, &setup->values);
    else
        TRY(keeper_start(sandbox, &own, &setup->values, &uplink->keeper, err));
    FOR_EACH (secret, &own) {
        TRY(add_placeholder(uplink, err));
        warn_if_unreachable(uplink, secret);
    }
    FOR_EACH (registry, &uplink->registries) {
        if (!registry->credential)
            continue;
        if (keeper_check_value(registry->credential, err) < 0)
            return WRAP(err, "the credential of %s for %s", registry->preset,
                        registry->url.host.name);
        TRY(add_placeholder(uplink, err));
        strv_add(&setup->values, registry->credential);
        registry->placeholder = text_copy(setup->placeholders.items[setup->values.count - 1]);
    }
    return 0;
}

static void describe_for_npm(const struct registry *registry, struct buf *settings)
{
    AUTO_FREE char *address = registry_address(registry);

    buf_printf(settings, "%s%sregistry=%s/\n", registry->scope ? registry->scope : "",
               registry->scope ? ":" : "", address);
    if (registry->placeholder)
        buf_printf(settings, "%s/:_authToken=%s\n", strstr(address, "//"), registry->placeholder);
}

static void describe_for_conda(const struct registry *registry, struct buf *channels,
                               struct buf *names)
{
    AUTO_FREE char *address = registry_address(registry);
    AUTO_FREE char *parent = path_parent(address);

    if (strpbrk(address, "\"\\"))
        return;
    buf_printf(channels, "%s  - \"%s\"\n", channels->len ? "" : "channels:\n", address);
    /* So that `-c NAME` leads to the same mirror. */
    AUTO_FREE char *key = text_format("  \"%s\": ", path_name(address));
    if (*registry->url.path && !strstr(buf_text(names), key))
        buf_printf(names, "%s%s\"%s\"\n", names->len ? "" : "custom_channels:\n", key, parent);
}

static int show_file(struct uplink *uplink, const struct sandbox *sandbox, const char *variable,
                     const char *name, const struct buf *content, struct error *err)
{
    if (content->len == 0)
        return 0;
    AUTO_FD dir = dir_make(sandbox->dir, UPLINK_SHOWN, 0755);
    if (dir < 0 || file_create(dir, name, content->data, content->len, 0644) < 0)
        return FAIL_ERRNO(err, "cannot write the sandbox's %s", name);
    strv_printf(&uplink->env, "%s=" UPLINK_INSIDE "/%s", variable, name);
    uplink->shows_files = true;
    return 0;
}

/* The user's own settings stay outside, so the managers inside get the addresses and no more. */
static int describe_registries(struct uplink *uplink, const struct sandbox *sandbox,
                               struct error *err)
{
    AUTO_BUF npm = {0};
    AUTO_BUF conda = {0};
    AUTO_BUF conda_names = {0};

    FOR_EACH (registry, &uplink->registries) {
        if (text_equal(registry->preset, "@npm"))
            describe_for_npm(registry, &npm);
        else if (text_equal(registry->preset, "@conda"))
            describe_for_conda(registry, &conda, &conda_names);
    }
    buf_add(&conda, conda_names.data, conda_names.len);
    TRY(show_file(uplink, sandbox, "NPM_CONFIG_GLOBALCONFIG", "npmrc", &npm, err));
    return show_file(uplink, sandbox, "CONDARC", "condarc", &conda, err);
}

static void find_roots(struct uplink *uplink, const struct policy *policy)
{
    static const char *const variables[] = {"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS",
                                            "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"};

    strv_merge(&uplink->roots, policy_list(policy, KEY_CA));
    strv_merge(&uplink->roots, &uplink->registries.roots);
    for (size_t i = 0; i < COUNT(variables); i++) {
        const char *path = first_set(WORDS(variables[i]));
        struct stat st;

        if (path[0] == '/' && !words_have(gateway_root_bundles, path) && stat(path, &st) == 0 &&
            S_ISREG(st.st_mode) && st.st_size > 0)
            strv_add_once(&uplink->roots, path);
    }
}

/* Whoever can change a secret's source or add a root can have secrets sent where they like. */
static int find_obeyed(struct uplink *uplink, const struct sandbox *sandbox,
                       const struct policy *policy, bool with_roots, struct error *err)
{
    FOR_EACH (secret, &uplink->setup.egress.secrets) {
        const struct strv *const commands[] = {&secret->command, &secret->revoke};

        if (secret->file)
            strv_add_once(&uplink->obeyed, secret->file);
        for (size_t i = 0; i < COUNT(commands); i++) {
            AUTO_FREE char *search_path =
                commands[i]->count ? environment_safe_path(sandbox->state, sandbox->workspace)
                                   : NULL;
            AUTO_FREE char *program =
                search_path ? process_find(commands[i]->items[0], search_path) : NULL;

            if (program)
                strv_add_once(&uplink->obeyed, program);
            /* An argument may be the script that an interpreter is to run. */
            STRV_EACH (word, commands[i])
                if (word[0] == '/')
                    strv_add_once(&uplink->obeyed, word);
        }
    }
    if (with_roots)
        strv_merge(&uplink->obeyed, &uplink->roots);
    STRV_EACH (path, &uplink->obeyed)
        TRY(environment_check_untouched(sandbox->state, sandbox->workspace,
                                        policy_list(policy, KEY_WRITE), path, err));
    return 0;
}

static bool may_need_proxy(const struct egress *egress)
{
    for (enum rule_list list = 0; list < LIST_COUNT; list++)
        FOR_EACH (rule, &egress->lists[list])
            if (egress_rule_opens(list, rule) && !host_is_loopback(&rule->host))
                return true;
    return egress->asks_unlisted;
}

int uplink_prepare(struct uplink *uplink, const struct sandbox *sandbox,
                   const struct project *project, const struct repo *repo, struct error *err)
{
    const struct policy *policy = &project->policy;
    struct gateway_setup *setup = &uplink->setup;

    TRY(presets_make_egress(sandbox->state, project, &setup->egress, &uplink->registries, err));
    TRY(egress_narrow(&setup->egress, getenv(NARROWING_VARIABLE) ?: "", err));
    bool open = egress_is_open(&setup->egress);
    bool offline = recording_replays(uplink->recording);
    TRY(recording_equip(uplink->recording, sandbox, policy, &setup->tape, err));
    TRY(read_proxy(uplink, !offline && may_need_proxy(&setup->egress), err));
    strv_merge(&setup->published, policy_list(policy, KEY_PUBLISH));
    setup->tproxy = policy_number(policy, KEY_TPROXY) == TPROXY_TRIED;
    if (dir_remove(sandbox->dir, UPLINK_DIR) < 0)
        return FAIL_ERRNO(err, "cannot clear %s/" UPLINK_DIR, sandbox->path);
    find_roots(uplink, policy);
    bool needs_authority = egress_inspects(&setup->egress) || setup->tape.mode ||
                           (open && uplink->roots.count > 0) ||
                           policy_list(policy, KEY_CA)->count > 0;
    TRY(find_obeyed(uplink, sandbox, policy, needs_authority, err));
    if (needs_authority)
        TRY(uplink_take_authority(uplink, sandbox, err));
    if (policy_list(policy, KEY_SSH_KEYS)->count > 0 && (!offline || getenv("SSH_AUTH_SOCK")))
        TRY(uplink_offer_ssh_keys(uplink, sandbox, policy_list(policy, KEY_SSH_KEYS), repo, err));
    TRY(fetch_secrets(uplink, sandbox, policy_list(policy, KEY_SECRETS)->count, err));
    return describe_registries(uplink, sandbox, err);
}

static bool stays_inside(const struct egress *egress, const char *name)
{
    struct request request = {0};
    struct error ignored;

    return host_parse(name, strlen(name), &request.host, &ignored) == 0 &&
           !host_is_localhost(&request.host) && decide(egress, &request).ruling != RULING_ALLOW;
}

/* A name that the host's file answers would never be asked of the gateway. */
static void filter_hosts_file(const struct egress *egress, const char *machine, bool with_others,
                              struct buf *out)
{
    AUTO_BUF text = {0};
    AUTO_STRV lines = {0};

    buf_add_text(out, "127.0.0.1 localhost\n::1 localhost\n");
    if (stays_inside(egress, machine))
        buf_printf(out, "127.0.0.1 %s\n", machine);
    if (with_others)
        file_read(AT_FDCWD, "/etc/hosts", 64 * KIB, &text);
    strv_split(&lines, buf_text(&text), "\r\n");
    STRV_EACH (line, &lines) {
        AUTO_STRV words = {0};
        struct address address;

        line[strcspn(line, "#")] = '\0';
        strv_split(&words, line, " \t");
        for (size_t i = 1; i < words.count; i++)
            if (address_parse(words.items[0], &address) &&
                address_kind(address) == ADDRESS_LOOPBACK && stays_inside(egress, words.items[i]))
                buf_printf(out, "%s %s\n", words.items[0], words.items[i]);
    }
}

/* In the workspace it becomes a pattern, so that later runs and `apply --check` keep it out too. */
void uplink_hide_source(const char *path, struct layout *layout)
{
    AUTO_FREE char *file = path_real(path);
    const char *inside = file ? path_below(file, layout->sandbox->workspace) : NULL;
    AUTO_FREE char *pattern = inside ? glob_quote(inside) : NULL;

    if (pattern)
        strv_add_once(&layout->sandbox->secrecy.patterns, pattern);
    if (file)
        layout_hide(layout, file);
}

void uplink_lay_out(const struct uplink *uplink, struct layout *layout)
{
    const struct egress *egress = &uplink->setup.egress;
    struct jail_plan *plan = &layout->plan;
    AUTO_FREE char *shown = path_join(layout->sandbox->path, UPLINK_SHOWN);
    struct utsname machine = {0};

    uname(&machine);
    if (plan->hostname)
        snprintf(machine.nodename, sizeof(machine.nodename), "%s", plan->hostname);
    plan->resolver = true;
    /* Without a search list, the C library makes one from the machine's name. */
    buf_printf(&jail_plan_mask(plan, MASK_REPLACE, "/etc/resolv.conf")->content,
               "nameserver %s\n%s", address_format(address_from_v4(GATEWAY_ADDRESS)).text,
               strchr(machine.nodename, '.') ? "search .\n" : "");
    filter_hosts_file(egress, machine.nodename, !plan->hostname,
                      &jail_plan_mask(plan, MASK_REPLACE, "/etc/hosts")->content);
    /* A grant of the host's /run has no place to mount on. */
    if (uplink->shows_files && jail_plan_shows(plan, "/run"))
        jail_plan_mask(plan, MASK_REPLACE, UPLINK_INSIDE "/" AUTHORITY_BUNDLE);
    if (uplink->shows_files)
        jail_plan_mount(plan, MOUNT_READ, UPLINK_INSIDE, shown);
    if (uplink->setup.authority >= 0)
        uplink_show_authority(layout);
    uplink_lay_out_ssh(uplink, layout);
    FOR_EACH (secret, &egress->secrets)
        if (secret->file)
            uplink_hide_source(secret->file, layout);
    if (uplink->setup.tape.mode)
        uplink_hide_source(uplink->recording->path, layout);
    STRV_EACH (path, &uplink->registries.credential_files)
        uplink_hide_source(path, layout);
    STRV_EACH (path, &uplink->obeyed) {
        AUTO_FREE char *real = path_real(path);

        if (real && path_below(real, layout->sandbox->workspace))
            strv_add(&layout->obeyed, real);
    }
    strv_merge(&layout->warnings, &uplink->warnings);
}

static void replace_everywhere(struct strv *env, const char *value, const char *placeholder)
{
    for (size_t i = 0; i < env->count; i++) {
        const char *rest = strchrnul(env->items[i], '=');
        struct buf out = {0};

        buf_add(&out, env->items[i], (size_t)(rest - env->items[i]));
        for (const char *found; (found = strstr(rest, value)); rest = found + strlen(value))
            buf_printf(&out, "%.*s%s", (int)(found - rest), rest, placeholder);
        buf_add_text(&out, rest);
        free(env->items[i]);
        env->items[i] = buf_take(&out);
    }
}

void uplink_hide_values(const struct uplink *uplink, struct strv *env)
{
    for (size_t i = 0; i < uplink->setup.values.count; i++) {
        AUTO_STRV lines = {0};

        strv_split(&lines, uplink->setup.values.items[i], "\n");
        STRV_EACH (line, &lines)
            replace_everywhere(env, line, uplink->setup.placeholders.items[i]);
    }
}

void uplink_adjust_environment(const struct uplink *uplink, const struct policy *policy,
                               struct strv *env)
{
    const struct gateway_setup *setup = &uplink->setup;

    STRV_EACH (entry, &uplink->env)
        strv_set_variable(env, entry);
    STRV_EACH (entry, policy_list(policy, KEY_ENV_SET))
        strv_set_variable(env, entry);
    uplink_hide_values(uplink, env);
    for (size_t i = 0; i < setup->values.count; i++) {
        const struct secret *secret = &setup->egress.secrets.items[i];
        const char *placeholder = setup->placeholders.items[i];

        if (i < policy_list(policy, KEY_SECRETS)->count)
            environment_set(env, secret->name, placeholder);
        if (secret->place == PLACE_SIGV4) {
            environment_set(env, "AWS_ACCESS_KEY_ID", placeholder);
            environment_set(env, "AWS_SECRET_ACCESS_KEY", placeholder);
        }
    }
}

void uplink_free(struct uplink *uplink)
{
    gateway_setup_free(&uplink->setup);
    registries_free(&uplink->registries);
    fd_close(&uplink->keeper);
    strv_free(&uplink->roots);
    strv_free(&uplink->obeyed);
    free(TAKE(uplink->pool));
    strv_free(&uplink->env);
    strv_free(&uplink->warnings);
}
