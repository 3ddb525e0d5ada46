/*
 * git's configuration and listings, npmrc, netrc and the variables for a proxy. After scrubbing,
 * libgit2 finds no credential in the configuration, nor berm's own reader in the npmrc.
 */
#include <git2.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"
#include "gateway/proxy.h"
#include "gateway/setup.h"
#include "parts.h"
#include "review/inspect.c" /* NOLINT(bugprone-suspicious-include) */
#include "sandbox/registries.h"
#include "workspace/secrets.h"

static int require_no_credential(const git_config_entry *entry, void *context)
{
    (void)context;
    REQUIRE(!entry->value || !*entry->value ||
            !(text_starts(entry->name, "credential.") || text_ends(entry->name, ".extraheader") ||
              text_ends(entry->name, ".token")));
    return 0;
}

/* False if libgit2 cannot read it. */
static bool read_as_git(const struct buf *text, git_config_foreach_cb visit)
{
    static bool ready;
    AUTO_FD file = memfd_create("config", MFD_CLOEXEC);
    git_config *config = NULL;

    ready = ready || git_libgit2_init() > 0;
    REQUIRE(fd_write_all(file, buf_text(text), text->len) == 0);
    bool read = git_config_open_ondisk(&config, fd_name(file).text) == 0 &&
                (!visit || git_config_foreach(config, visit, NULL) == 0);
    git_config_free(config);
    return read;
}

static void check_git(const struct buf *text)
{
    AUTO_STRV includes = {0};
    AUTO_BUF clean = {0};

    secrets_find_includes("/nonexistent/config", text, &includes);
    REQUIRE(secrets_scrub("config", text, &clean) == !buf_equal(text, &clean));
    /* libgit2 would open what is included. */
    if (!strcasestr(text->data, "include") && read_as_git(text, NULL))
        read_as_git(&clean, require_no_credential);
}

static bool has_login(const char *preset, const char *settings)
{
    AUTO_REGISTRIES registries = {0};
    struct registry *registry = APPEND(&registries);
    struct error err;

    registry->preset = preset;
    REQUIRE(url_parse("https://registry.test/a", "", &registry->url, &err) == 0);
    registry_find_credential(registry, settings);
    /* Only an npmrc's own keys set this. */
    return registry->credential_path != NULL;
}

static void check_npm(const struct buf *text)
{
    AUTO_STRV entries = {0};
    AUTO_BUF clean = {0};

    registry_find_in_npmrc(text->data, &entries);
    has_login("@npm", text->data);
    secrets_scrub(".npmrc", text, &clean);
    /* A value that starts with a variable is kept. */
    REQUIRE(!has_login("@npm", buf_text(&clean)) || buf_has(&clean, "${"));
}

static void check_proxy(const char *text)
{
    AUTO(proxies_free) struct proxies proxies = {0};
    AUTO_STRV variables = {0};
    AUTO_BUF head = {0};
    struct error err;

    strv_split(&variables, text, "\n");
    if (variables.count != PROXY_VARIABLES || proxies_parse(&variables, &proxies, &err) < 0)
        return;
    const struct proxy *proxy = proxies_choose(&proxies, &(struct host){"a.test"}, 443, false);
    if (proxy)
        proxy_authorize(proxy, &head);
    REQUIRE(head.len == 0 || strcspn(head.data, "\r\n") == head.len - 2);
}

/* git writes these in a jail, about a sandbox's commits. */
static void check_listing(const char *text)
{
    AUTO(raw_change_free) struct raw_change raw = {0};
    AUTO(arrivals_free) struct arrivals arrivals = {0};
    struct incoming *incoming = APPEND(&arrivals);
    struct error err;

    if (parse_raw(text, "a", &raw, &err) == 0)
        REQUIRE(*raw.modes[0] && *raw.modes[1] && *raw.ids[0] && *raw.ids[1]);
    if (add_commit(incoming, text, &err) == 0)
        REQUIRE(!strchr(incoming->commits.items[0].subject, '\n'));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF text = {0};

    buf_reserve(&text, size);
    buf_add(&text, data, size);
    check_git(&text);
    check_npm(&text);
    check_proxy(text.data);
    check_listing(text.data);
    return 0;
}
