/*
 * Gives a sandbox its certificate authority, and has the programs inside trust it. Making one takes
 * longer than a launch, so spares are made ahead. Each is used once.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/upkeep.h"
#include "sandbox/uplink.h"

#define POOL_PREFIX "authorities."
#define SPARES_LOW 3
#define SPARES_BATCH "6"

static void add_state_of(const char *path, struct buf *text)
{
    struct stat st = {0};

    stat(path, &st);
    buf_printf(text, "%s %llu %lld %lld\n", path, (unsigned long long)st.st_ino,
               (long long)st.st_size, (long long)clock_from_timespec(st.st_ctim));
}

/* A spare holds the roots of its time, and was never synced, so it is no good after a reboot. */
static char *pool_path(const struct state *state, const struct strv *roots)
{
    AUTO_FREE char *boot = upkeep_boot_id();
    AUTO_BUF text = {0};

    buf_printf(&text, BERM_VERSION " %s\n", boot ? boot : "");
    for (const char *const *bundle = gateway_root_bundles; *bundle; bundle++)
        add_state_of(*bundle, &text);
    STRV_EACH (path, roots)
        add_state_of(path, &text);
    AUTO_FREE char *key = state_key(text.data);
    return text_format("%s/" STATE_SURVEYS "/" POOL_PREFIX "%s", state->path, key);
}

static int mint(const char *pool, const char *count, const struct strv *roots, struct error *err)
{
    AUTO_STRV argv = {0};
    char *helper = NULL;

    TRY(process_find_helper("berm-gateway", &helper, err));
    strv_add_owned(&argv, helper);
    strv_add_words(&argv, WORDS("mint", pool, count));
    strv_add_words(&argv, strv_words(roots));
    if (mkdir(pool, 0700) < 0 && errno != EEXIST)
        return FAIL_ERRNO(err, "cannot make %s", pool);
    int status =
        process_capture((struct program){strv_words(&argv), process_bare_env()}, NULL, NULL, err);
    if (status > 0 && text_starts(err->text, helper))
        memmove(err->text, err->text + strlen(helper) + 2, strlen(err->text) - strlen(helper) - 1);
    return status == 0
               ? 0
               : HINT(
                     err,
                     "roots come from network.ca, SSL_CERT_FILE, NODE_EXTRA_CA_CERTS and the like");
}

/* Returns how many are left, or -1 if there was none. Of two takers, only one can rename a spare.
 */
static ssize_t take_spare(const char *pool, const struct sandbox *sandbox)
{
    AUTO_FD dir = dir_open(pool);
    AUTO_STRV names = {0};

    dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names)
        if (name[0] != '.' && renameat(dir, name, sandbox->dir, UPLINK_DIR) == 0)
            return (ssize_t)names.count - 1;
    return -1;
}

int uplink_take_authority(struct uplink *uplink, const struct sandbox *sandbox, struct error *err)
{
    static const char *const for_bundle[] = {
        "SSL_CERT_FILE",     "CURL_CA_BUNDLE",    "REQUESTS_CA_BUNDLE",
        "PIP_CERT",          "GIT_SSL_CAINFO",    "AWS_CA_BUNDLE",
        "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE", "CONDA_SSL_VERIFY",
        "MAMBA_SSL_VERIFY",  "HTTPLIB2_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"};
    static const char *const for_extras[] = {"NODE_EXTRA_CA_CERTS", "DENO_CERT"};
    AUTO_FREE char *pool = pool_path(sandbox->state, &uplink->roots);
    ssize_t left = take_spare(pool, sandbox);

    for (int tries = 0; left < 0 && tries < 8; tries++) {
        TRY(mint(pool, "2", &uplink->roots, err));
        left = take_spare(pool, sandbox);
    }
    uplink->setup.authority = file_open_regular(sandbox->dir, UPLINK_DIR "/" AUTHORITY_KEY);
    if (uplink->setup.authority < 0 || unlinkat(sandbox->dir, UPLINK_DIR "/" AUTHORITY_KEY, 0) < 0)
        return FAIL_ERRNO(err, "cannot get a certificate authority from %s", pool);
    uplink->pool = left < SPARES_LOW ? TAKE(pool) : NULL;
    uplink->shows_files = true;
    for (size_t i = 0; i < COUNT(for_bundle); i++)
        strv_printf(&uplink->env, "%s=" UPLINK_INSIDE "/" AUTHORITY_BUNDLE, for_bundle[i]);
    for (size_t i = 0; i < COUNT(for_extras); i++)
        strv_printf(&uplink->env, "%s=" UPLINK_INSIDE "/" AUTHORITY_EXTRAS, for_extras[i]);
    return 0;
}

void uplink_restock(const struct uplink *uplink, const struct state *state)
{
    struct error ignored;

    if (!uplink->pool)
        return;
    if (nice(10) < 0)
        errno = 0;
    upkeep_remove_caches(state, POOL_PREFIX, NS_PER_DAY);
    mint(uplink->pool, SPARES_BATCH, &uplink->roots, &ignored);
}

/* For the programs that no variable can point elsewhere. */
static void cover(struct layout *layout, const char *path, const char *name, struct strv *covered)
{
    AUTO_FREE char *real = path && access(path, R_OK) == 0 ? path_real(path) : NULL;

    if (!real || strv_has(covered, real) || !jail_plan_shows(&layout->plan, real) ||
        path_below_any(real, &layout->writable))
        return;
    AUTO_FREE char *source = text_format("%s/" UPLINK_SHOWN "/%s", layout->sandbox->path, name);
    jail_plan_mount(&layout->plan, MOUNT_READ, real, source);
    strv_add(covered, real);
}

/* Masks, since a package must be able to replace these. apt takes no variable. */
static void show_in_image(struct layout *layout)
{
    struct jail_plan *plan = &layout->plan;

    for (const char *const *bundle = gateway_root_bundles; *bundle; bundle++)
        file_read_beneath(layout->sandbox->dir, UPLINK_SHOWN "/" AUTHORITY_BUNDLE, 16 * MIB,
                          jail_plan_offer_file(plan, *bundle));
    buf_add_text(jail_plan_offer_file(plan, "/etc/apt/apt.conf.d/99berm-roots"),
                 "Acquire::https::CaInfo \"" UPLINK_INSIDE "/" AUTHORITY_BUNDLE "\";\n");
}

void uplink_show_authority(struct layout *layout)
{
    static const char *const browsers[] = {"chromium", "opt/chrome", "opt/chrome_for_testing"};
    AUTO_FREE char *java = process_find("java", getenv("PATH") ? getenv("PATH") : SYSTEM_PATH);
    AUTO_FREE char *real_java = java ? path_real(java) : NULL;
    AUTO_FREE char *beside =
        real_java ? path_absolute(real_java, "../../lib/security/cacerts") : NULL;
    AUTO_FREE char *named =
        getenv("JAVA_HOME") ? path_join(getenv("JAVA_HOME"), "lib/security/cacerts") : NULL;
    const char *const stores[] = {"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts", beside,
                                  named};
    AUTO_STRV covered = {0};
    AUTO_BUF policy = {0};

    if (layout->image)
        show_in_image(layout);
    for (const char *const *bundle = gateway_root_bundles; *bundle; bundle++)
        cover(layout, *bundle, AUTHORITY_BUNDLE, &covered);
    for (size_t i = 0; i < COUNT(stores); i++)
        cover(layout, stores[i], AUTHORITY_JAVA, &covered);
    file_read_beneath(layout->sandbox->dir, UPLINK_SHOWN "/" AUTHORITY_CHROMIUM, 4 * MIB, &policy);
    for (size_t i = 0; i < COUNT(browsers); i++) {
        AUTO_FREE char *path = text_format("/etc/%s/policies/managed/berm.json", browsers[i]);

        buf_add(&jail_plan_mask(&layout->plan, MASK_REPLACE, path)->content, policy.data,
                policy.len);
    }
}
