/* What ssh and signed commits need inside: the filtered agent, known hosts, and git's settings. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "policy/decide.h"
#include "sandbox/control.h"
#include "sandbox/uplink.h"
#include "workspace/identity.h"

#define AGENT_SOCKET UPLINK_DIR "/agent"
#define AGENT_INSIDE "/run/berm-ssh-agent"
#define KNOWN_HOSTS "/etc/ssh/ssh_known_hosts"
#define INCLUDED_SETTINGS "/etc/ssh/ssh_config.d"

/* Gives "TYPE BASE64", or NULL if the line is no public key. */
static char *parse_public_key(const char *line)
{
    AUTO_STRV words = {0};
    AUTO_BUF key = {0};

    strv_split(&words, line + (text_starts(line, "\xef\xbb\xbf") ? 3 : 0), " \t\r\n");
    /* The key starts with its own type, after four bytes of length. */
    if (words.count < 2 || !base64_decode(words.items[1], &key) ||
        key.len < 4 + strlen(words.items[0]) || !text_starts(key.data + 4, words.items[0]))
        return NULL;
    return text_format("%s %s", words.items[0], words.items[1]);
}

/* People name a key by its private file too. */
static char *read_public_key(const char *path)
{
    AUTO_FREE char *beside = text_format("%s.pub", path);
    AUTO_BUF text = {0};

    file_read(AT_FDCWD, file_exists(AT_FDCWD, beside) ? beside : path, 64 * KIB, &text);
    return parse_public_key(buf_text(&text));
}

static bool is_offered(const struct strv *offered, const char *key)
{
    AUTO_BUF input = {0};
    AUTO_BUF listing = {0};
    AUTO_STRV words = {0};
    struct error ignored;

    if (strv_has(offered, strchr(key, ' ') + 1))
        return true;
    buf_printf(&input, "%s\n", key);
    process_capture((struct program){WORDS("ssh-keygen", "-lf", "-")}, &input, &listing, &ignored);
    strv_split(&words, buf_text(&listing), " ");
    return words.count > 1 && strv_has(offered, words.items[1]);
}

/* Only if the key is offered, since git cannot commit at all when signing fails. */
static void carry_signing(struct uplink *uplink, const struct repo *repo, const char *home)
{
    AUTO_GIT_SETTINGS git = {0};
    size_t count = 0;

    git_settings_read(repo, home, &git);
    const char *named = git.signing_key;
    if (!named || !strv_has(&git.signing, "gpg.format=ssh"))
        return;
    AUTO_FREE char *path = text_starts(named, "~/") ? path_join(home, named + 2) : text_copy(named);
    AUTO_FREE char *key = path[0] == '/'
                              ? read_public_key(path)
                              : parse_public_key(named + (text_starts(named, "key::") ? 5 : 0));
    if (!key || !is_offered(&uplink->setup.ssh_keys, key))
        return;
    strv_printf(&git.signing, "user.signingkey=key::%s", key);
    STRV_EACH (setting, &git.signing) {
        int len = (int)strcspn(setting, "=");

        strv_printf(&uplink->env, "GIT_CONFIG_KEY_%zu=%.*s", count, len, setting);
        strv_printf(&uplink->env, "GIT_CONFIG_VALUE_%zu=%s", count++, setting + len + 1);
    }
    strv_printf(&uplink->env, "GIT_CONFIG_COUNT=%zu", count);
}

int uplink_offer_ssh_keys(struct uplink *uplink, const struct sandbox *sandbox,
                          const struct strv *keys, const struct repo *repo, struct error *err)
{
    struct gateway_setup *setup = &uplink->setup;
    const char *agent = getenv("SSH_AUTH_SOCK");
    struct stat st;

    STRV_EACH (named, keys) {
        AUTO_FREE char *key = named[0] == '/' ? read_public_key(named) : NULL;

        if (named[0] == '/' && !key)
            return FAIL(err, "ssh.keys: %s cannot be read, or holds no public key", named);
        strv_add(&setup->ssh_keys, key ? strchr(key, ' ') + 1 : named);
    }
    if (!agent || agent[0] != '/' || stat(agent, &st) < 0 || !S_ISSOCK(st.st_mode)) {
        error_set(err, 0, "ssh.keys needs your ssh-agent, and SSH_AUTH_SOCK does not lead to one");
        return HINT(err, "start one and give it the key: eval \"$(ssh-agent)\"; ssh-add");
    }
    setup->ssh_agent = text_copy(agent);
    setup->agent = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    AUTO_FD dir = dir_make(sandbox->dir, UPLINK_DIR, 0700);
    if (dir < 0 || setup->agent < 0 || control_bind(sandbox, AGENT_SOCKET, setup->agent) < 0)
        return FAIL_ERRNO(err, "cannot make the sandbox's ssh-agent");
    strv_add(&uplink->env, "SSH_AUTH_SOCK=" AGENT_INSIDE);
    carry_signing(uplink, repo, sandbox->state->home);
    return 0;
}

/* Lines with a hashed name tell nothing, and the others only pass for a host that is allowed. */
static bool may_be_known(const struct egress *egress, const char *line)
{
    AUTO_FREE char *first = text_slice(line, strcspn(line, " \t"));
    AUTO_STRV names = {0};

    strv_split(&names, first, ",[]");
    STRV_EACH (name, &names) {
        struct request request = {0};
        struct error ignored;

        if (host_parse(name, strlen(name), &request.host, &ignored) == 0 &&
            decide(egress, &request).ruling == RULING_ALLOW)
            return true;
    }
    return line[0] == '|' || line[0] == '@';
}

static void add_known_hosts(const struct uplink *uplink, struct layout *layout)
{
    AUTO_FREE char *own = path_join(layout->sandbox->state->home, ".ssh/known_hosts");
    struct buf *known = &jail_plan_mask(&layout->plan, MASK_REPLACE, KNOWN_HOSTS)->content;
    AUTO_BUF text = {0};
    AUTO_STRV lines = {0};

    file_read(AT_FDCWD, KNOWN_HOSTS, 16 * MIB, known);
    file_read(AT_FDCWD, own, 16 * MIB, &text);
    strv_split(&lines, buf_text(&text), "\r\n");
    STRV_EACH (line, &lines)
        if (may_be_known(&uplink->setup.egress, line))
            buf_printf(known, "\n%s", line);
    buf_add_char(known, '\n');
}

/* Inside, root's files seem to be nobody's, and ssh refuses to include such a file. */
static void adopt_settings(struct layout *layout)
{
    AUTO_FD dir = dir_open(INCLUDED_SETTINGS);
    AUTO_STRV names = {0};

    dir_list(dir, 100, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *path = path_join(INCLUDED_SETTINGS, name);

        file_read(AT_FDCWD, path, MIB, &jail_plan_mask(&layout->plan, MASK_REPLACE, path)->content);
    }
}

void uplink_lay_out_ssh(const struct uplink *uplink, struct layout *layout)
{
    AUTO_FREE char *socket = path_join(layout->sandbox->path, AGENT_SOCKET);

    if (egress_is_open(&uplink->setup.egress) && !layout->image)
        adopt_settings(layout);
    if (uplink->setup.agent < 0)
        return;
    layout_offer(layout, MOUNT_SOCKET, AGENT_INSIDE, socket);
    add_known_hosts(uplink, layout);
}
