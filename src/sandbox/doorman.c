#include "sandbox/doorman.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "policy/secret.h"
#include "policy/server.h"
#include "sandbox/control.h"
#include "sandbox/uplink.h"

#define DOORS_DIR "mcp"
#define SETTINGS DOORS_DIR "/..json"
#define DOORS_MAX 64
#define GUARDS_MAX 8                 /* of one server, at a time */
#define START_PAUSE (20 * NS_PER_MS) /* between two, since each is a launch on the host */

/* Each start leaves a log on the host, so after so many there is one in each period. */
#define STARTS_AT_ONCE 100
#define START_PERIOD (30 * NS_PER_SECOND)

struct door {
    char *name;
    int64_t busy_until; /* if each start so far had taken a period */
    pid_t guards[GUARDS_MAX];
};

static char *name_of(const char *entry)
{
    return text_slice(entry, strcspn(entry, "="));
}

/* The rules on tools in the agent's own policy hold for each of its servers. */
static void add_rules(const struct policy *policy, const char *entry, struct strv *argv)
{
    static const enum key_id keys[] = {KEY_TOOLS_ALLOW, KEY_TOOLS_ASK, KEY_TOOLS_DENY};
    AUTO_JSON *mapping = json_loads(strchr(entry, '=') + 1, 0, NULL);
    bool has_own_list = json_object_get(json_object_get(mapping, "tools"), "allow");

    for (size_t i = has_own_list; i < COUNT(keys); i++)
        STRV_EACH (rule, policy_list(policy, keys[i]))
            strv_printf(argv, "--%s=%s", policy_keys[keys[i]].flag, rule);
    if (policy->settings[KEY_TOOLS_ALLOW].origin &&
        policy_list(policy, KEY_TOOLS_ALLOW)->count == 0)
        strv_add(argv, "--deny-tool=*");
    if (policy_number(policy, KEY_CALLS) &&
        !json_object_get(json_object_get(mapping, "limits"), "calls"))
        strv_printf(argv, "--calls=%llu", (unsigned long long)policy_number(policy, KEY_CALLS));
    if (policy_number(policy, KEY_SCAN_GATE) &&
        !json_object_get(json_object_get(mapping, "scan"), "gate"))
        strv_printf(argv, "--scan=%s",
                    policy_format_number(KEY_SCAN_GATE, policy_number(policy, KEY_SCAN_GATE)).text);
}

static bool may_start(struct door *door)
{
    int64_t now = clock_steady();

    if (door->busy_until - now > (STARTS_AT_ONCE - 1) * START_PERIOD)
        return false;
    door->busy_until = GREATER(door->busy_until, now) + START_PERIOD;
    return true;
}

static void turn_away(int client)
{
    static const char answer[] = "{\"jsonrpc\":\"2.0\",\"id\":null,\"error\":{\"code\":-32603,"
                                 "\"message\":\"berm: too many connections to this server\"}}\n";

    send(client, answer, strlen(answer), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void admit(const struct sandbox *sandbox, const struct policy *policy, const char *berm,
                  const char *entry, struct door *door, int client)
{
    AUTO_FREE char *declared = text_format(DOORMAN_DECLARED "=%s", entry);
    AUTO_FREE char *ledger =
        text_format(DOORMAN_LEDGER "=%s/" DOORS_DIR "/.%s", sandbox->path, door->name);
    AUTO_STRV argv = {0};
    AUTO_STRV env = {0};
    pid_t *slot = NULL;

    for (pid_t *guard = door->guards; guard < door->guards + GUARDS_MAX; guard++) {
        if (*guard && waitpid(*guard, NULL, WNOHANG) != 0)
            *guard = 0;
        slot = *guard ? slot : guard;
    }
    strv_add_words(&argv, WORDS(berm, "mcp", "guard", "--name", door->name));
    add_rules(policy, entry, &argv);
    strv_add_words(&env, (const char *const *)environ);
    strv_set_variable(&env, declared);
    strv_set_variable(&env, ledger);
    if (client < 0 || !slot || !may_start(door))
        turn_away(client);
    else
        process_start(
            &(struct program){strv_words(&argv), strv_words(&env), "/", {client, client, -1}}, slot,
            &(struct error){0});
}

/* A guard ends when its connection does, and so with the sandbox. */
_Noreturn static void keep_doors(const struct sandbox *sandbox, const struct policy *policy,
                                 const char *berm, const int *fds)
{
    const struct strv *entries = policy_list(policy, KEY_MCP);
    struct pollfd watched[DOORS_MAX + 1] = {0};
    struct door doors[DOORS_MAX] = {0};

    prctl(PR_SET_NAME, "berm-doorman", 0, 0, 0);
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    for (size_t i = 0; i <= entries->count; i++)
        watched[i] = (struct pollfd){fds[i], POLLIN, 0};
    for (size_t i = 0; i < entries->count; i++)
        doors[i].name = name_of(entries->items[i]);
    while ((poll(watched, entries->count + 1, -1) > 0 || errno == EINTR) &&
           !watched[entries->count].revents) {
        for (size_t i = 0; i < entries->count; i++) {
            AUTO_FD client = watched[i].revents ? accept4(fds[i], NULL, NULL, SOCK_CLOEXEC) : -1;

            if (watched[i].revents)
                admit(sandbox, policy, berm, entries->items[i], &doors[i], client);
        }
        usleep(START_PAUSE / 1000);
    }
    _exit(0);
}

static int open_doors(const struct sandbox *sandbox, const struct strv *entries, int *fds,
                      struct error *err)
{
    AUTO_JSON *servers = json_object();

    if (dir_remove(sandbox->dir, DOORS_DIR) < 0 || mkdirat(sandbox->dir, DOORS_DIR, 0700) < 0)
        return FAIL_ERRNO(err, "cannot make %s/" DOORS_DIR, sandbox->path);
    for (size_t i = 0; i < entries->count; i++) {
        AUTO_FREE char *name = name_of(entries->items[i]);
        AUTO_FREE char *socket_path = path_join(DOORS_DIR, name);

        fds[i] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        /* An image's other users may connect too. Outside, the directory keeps everyone away. */
        if (fds[i] < 0 || control_bind(sandbox, socket_path, fds[i]) < 0 ||
            fchmodat(sandbox->dir, socket_path, 0666, 0) < 0)
            return FAIL_ERRNO(err, "cannot make the socket of the server %s", name);
        json_object_set_new(servers, name,
                            json_pack("{ss+}", "command", PROTOCOL_SERVERS "/", name));
    }
    AUTO_JSON *settings = json_pack("{sO}", "mcpServers", servers);
    AUTO_FREE char *text = json_dumps(settings, JSON_INDENT(2));
    return file_create(sandbox->dir, SETTINGS, text, strlen(text), 0644) < 0
               ? FAIL_ERRNO(err, "cannot write the settings of the servers")
               : 0;
}

int doorman_start(const struct sandbox *sandbox, const struct policy *policy, int *hold,
                  struct error *err)
{
    const struct strv *entries = policy_list(policy, KEY_MCP);
    AUTO_FREE char *berm = NULL;
    int fds[DOORS_MAX + 2];

    if (entries->count == 0)
        return 0;
    if (entries->count > DOORS_MAX)
        return FAIL(err, "a policy may declare %d MCP servers", DOORS_MAX);
    TRY(process_find_berm(&berm, err));
    memset(fds, -1, sizeof(fds));
    int result = open_doors(sandbox, entries, fds, err);
    if (result == 0 && pipe2(fds + entries->count, O_CLOEXEC) < 0)
        result = FAIL_ERRNO(err, "cannot make a pipe");
    if (result == 0 && process_detach(fds, entries->count + 1))
        keep_doors(sandbox, policy, berm, fds);
    *hold = fd_take(&fds[entries->count + 1]);
    for (size_t i = 0; i <= entries->count; i++)
        fd_close(&fds[i]);
    return result;
}

static int hide_secrets(struct layout *layout, const char *entry, struct error *err)
{
    AUTO_MCP_SERVER server = {0};

    TRY(mcp_server_parse(entry, &(struct policy_places){layout->sandbox->state->home}, &server,
                         err));
    STRV_EACH (item, &server.policy.settings[KEY_SECRETS].list) {
        AUTO_SECRET secret = {0};

        TRY(secret_parse_entry(item, &secret, err));
        if (secret.file)
            uplink_hide_source(secret.file, layout);
    }
    return 0;
}

int doorman_lay_out(struct layout *layout, struct error *err)
{
    const struct strv *entries = policy_list(&layout->project->policy, KEY_MCP);
    AUTO_FREE char *helper = NULL;

    if (entries->count == 0)
        return 0;
    TRY(process_find_helper("berm-connect", &helper, err));
    AUTO_FREE char *program = path_resolve(helper);
    AUTO_FREE char *settings = path_join(layout->sandbox->path, SETTINGS);
    layout_offer(layout, MOUNT_READ, DOORMAN_SETTINGS, settings);
    STRV_EACH (entry, entries) {
        AUTO_FREE char *name = name_of(entry);
        AUTO_FREE char *inside = path_join(PROTOCOL_SERVERS, name);
        AUTO_FREE char *socket_inside = text_format(PROTOCOL_SERVERS "/.%s", name);
        AUTO_FREE char *socket_path =
            text_format("%s/" DOORS_DIR "/%s", layout->sandbox->path, name);

        layout_offer(layout, MOUNT_READ, inside, program);
        layout_offer(layout, MOUNT_SOCKET, socket_inside, socket_path);
        TRY(hide_secrets(layout, entry, err));
    }
    return 0;
}
