#include "sandbox/keeper.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/environment.h"
#include "wire/protocol.h"

/* The first run may wait for a person to unlock something. */
#define FETCH_SECONDS 120
#define REVOKE_SECONDS 20
#define RETRY_MAX (30 * NS_PER_SECOND)

/* Earlier values are revoked at the end too, or sooner if there are more than this. */
#define UNREVOKED_MAX 4

struct kept {
    const struct secret *secret;
    struct strv values;
    int64_t due; /* on the wall clock, since tokens also age while the machine sleeps */
    bool failing;
};

struct keeper {
    const struct sandbox *sandbox;
    struct kept *items;
    size_t count;
    int channel;
};

int keeper_check_value(const char *value, struct error *err)
{
    size_t len = strlen(value);

    if (len < SECRET_VALUE_MIN || len > SECRET_VALUE_MAX)
        return FAIL(err, "its value has %zu bytes, and a secret has from %d to %d", len,
                    SECRET_VALUE_MIN, (int)SECRET_VALUE_MAX);
    for (const unsigned char *at = (const unsigned char *)value; *at; at++)
        if (*at < ' ' || *at == 0x7f)
            return FAIL(err, "its value has several lines or a control character");
    return 0;
}

/* In the home, and not from a PATH entry that a sandbox could write. */
static int run(const struct sandbox *sandbox, const struct secret *secret, const char *value,
               struct buf *output, struct error *err)
{
    AUTO_FREE char *search_path = environment_safe_path(sandbox->state, sandbox->workspace);
    AUTO_FREE char *path_entry = text_format("PATH=%s", search_path);
    AUTO_FREE char *own_entry = value ? text_format("%s=%s", secret->name, value) : NULL;
    const struct strv *command = value ? &secret->revoke : &secret->command;
    char *program = process_find(command->items[0], search_path);
    AUTO_STRV argv = {0};
    AUTO_STRV env = {0};
    AUTO_BUF input = {0};

    if (!program)
        return FAIL(err, "%s is not on the PATH, outside the workspace", command->items[0]);
    strv_add_owned(&argv, program);
    strv_add_words(&argv, strv_words(command) + 1);
    strv_add_words(&env, (const char *const *)environ);
    strv_set_variable(&env, path_entry);
    if (value) {
        strv_set_variable(&env, own_entry);
        buf_printf(&input, "%s\n", value);
    }
    struct program started = {strv_words(&argv), strv_words(&env), "/",
                              .seconds = value ? REVOKE_SECONDS : FETCH_SECONDS};
    int status = process_capture(started, &input, output, err);
    /* Its complaint could quote the value. */
    if (status > 0 && value)
        return FAIL(err, "%s exited with %d", command->items[0], status);
    return status == 0 ? 0 : -1;
}

/* `text` is the key alone, or what a credential_process prints. */
static int gather_aws_credentials(const char *text, char **value, struct error *err)
{
    AUTO_JSON *printed = json_loads(text, 0, NULL);
    const char *id = getenv("AWS_ACCESS_KEY_ID");
    const char *token = getenv("AWS_SESSION_TOKEN");

    if (printed) {
        id = json_string_value(json_object_get(printed, "AccessKeyId"));
        text = json_string_value(json_object_get(printed, "SecretAccessKey"));
        token = json_string_value(json_object_get(printed, "SessionToken"));
    }
    if (!id || !text)
        return FAIL(err, printed ? "its JSON lacks AccessKeyId or SecretAccessKey"
                                 : "AWS_ACCESS_KEY_ID is not set");
    TRY(keeper_check_value(id, err));
    TRY(keeper_check_value(text, err));
    if (token && *token)
        TRY(keeper_check_value(token, err));
    *value = text_format("%s\n%s\n%s", id, text, token ? token : "");
    return 0;
}

static int read_value(const struct sandbox *sandbox, const struct secret *secret, char **value,
                      struct error *err)
{
    AUTO_BUF text = {0};

    if (secret->variable && !getenv(secret->variable))
        return FAIL(err, "the variable %s is not set", secret->variable);
    if (secret->variable)
        buf_add_text(&text, getenv(secret->variable));
    else if (secret->file && file_read(AT_FDCWD, secret->file, 2 * SECRET_VALUE_MAX, &text) < 0)
        return FAIL_ERRNO(err, "cannot read %s", secret->file);
    else if (!secret->file)
        TRY(run(sandbox, secret, NULL, &text, err));
    if (strlen(buf_text(&text)) != text.len)
        return FAIL(err, "its value has a NUL character; save it as UTF-8");
    AUTO_FREE char *whole = buf_take(&text);
    const char *trimmed = text_trim(whole + (text_starts(whole, "\xef\xbb\xbf") ? 3 : 0));
    if (secret->place == PLACE_SIGV4)
        return gather_aws_credentials(trimmed, value, err);
    TRY(keeper_check_value(trimmed, err));
    *value = text_copy(trimmed);
    return 0;
}

static int fetch(const struct sandbox *sandbox, const struct secret *secret, char **value,
                 struct error *err)
{
    return read_value(sandbox, secret, value, err) < 0 ? WRAP(err, "the secret %s", secret->name)
                                                       : 0;
}

void keeper_stand_in(const struct sandbox *sandbox, const struct secrets *secrets,
                     struct strv *values)
{
    FOR_EACH (secret, secrets) {
        struct error ignored;
        char *value = NULL;

        if ((secret->variable || secret->file) &&
            read_value(sandbox, secret, &value, &ignored) == 0)
            strv_add_owned(values, value);
        else
            strv_printf(values, "berm-absent-%zu-value", values->count);
    }
}

static void revoke_oldest(const struct keeper *keeper, struct kept *kept)
{
    AUTO_FREE char *value = kept->values.items[0];
    struct error err;

    memmove(kept->values.items, kept->values.items + 1, kept->values.count-- * sizeof(char *));
    if (kept->secret->revoke.count == 0 ||
        run(keeper->sandbox, kept->secret, value, NULL, &err) == 0)
        return;
    error_wrap(&err, "the secret %s was not revoked", kept->secret->name);
    message_send_error(keeper->channel, MSG_NOTICE, 0, &err);
}

static int renew(const struct keeper *keeper, struct kept *kept, struct error *err)
{
    int64_t ttl = (int64_t)LESSER(kept->secret->ttl, 365 * (uint64_t)86400000) * NS_PER_MS;
    int64_t asked = clock_wall();
    AUTO_MESSAGE message = {.type = MSG_SECRET};
    AUTO_FREE char *value = NULL;

    if (fetch(keeper->sandbox, kept->secret, &value, err) < 0) {
        kept->due = clock_wall() + LESSER(ttl / 10, RETRY_MAX);
        return -1;
    }
    kept->due = ttl ? asked + ttl / 5 * 4 : INT64_MAX;
    strv_add_once(&kept->values, value);
    message_put_number(&message, (uint64_t)(kept - keeper->items));
    message_put_text(&message, value);
    message_send(keeper->channel, &message, err);
    if (kept->values.count > UNREVOKED_MAX)
        revoke_oldest(keeper, kept);
    return 0;
}

static volatile sig_atomic_t told_to_end;

static void note_signal(int number)
{
    told_to_end = number;
}

static void renew_until_closed(const struct keeper *keeper)
{
    struct pollfd closed = {keeper->channel, POLLIN, 0};
    int64_t wait = 0;
    struct error err;

    while (!told_to_end && poll(&closed, 1, (int)(wait / NS_PER_MS) + 1) <= 0 && !told_to_end) {
        wait = RETRY_MAX;
        FOR_EACH (kept, keeper) {
            bool failed_before = kept->failing;

            if (clock_wall() >= kept->due)
                kept->failing = renew(keeper, kept, &err) < 0;
            if (kept->failing && !failed_before) {
                /* Not the command's own complaint, which could quote a value and goes into the log.
                 */
                error_set(&err, 0, "the secret %s could not be renewed", kept->secret->name);
                error_hint(&err, "it keeps its last value, and berm goes on trying to renew it");
                message_send_error(keeper->channel, MSG_NOTICE, 0, &err);
            }
            wait = LESSER(wait, GREATER(kept->due - clock_wall(), 0));
        }
    }
}

_Noreturn static void keep(struct keeper *keeper, const struct secrets *secrets)
{
    struct error err;
    int result = 0;

    prctl(PR_SET_NAME, "berm-keeper", 0, 0, 0);
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    signal(SIGINT, note_signal);
    signal(SIGTERM, note_signal);
    signal(SIGHUP, note_signal);
    process_silence();
    fd_close_others((int[]){keeper->channel, keeper->sandbox->state->dir}, 2);
    FOR_EACH (secret, secrets)
        APPEND(keeper)->secret = secret;
    FOR_EACH (kept, keeper)
        result = result < 0 ? result : renew(keeper, kept, &err);
    /* Not sooner, since a command may ask for a password at the terminal. */
    setsid();
    if (result == 0 && message_send_number(keeper->channel, MSG_READY, 0, 0, &err) == 0)
        renew_until_closed(keeper);
    FOR_EACH (kept, keeper)
        while (kept->values.count > 0)
            revoke_oldest(keeper, kept);
    if (result < 0)
        message_send_error(keeper->channel, MSG_FAILED, 0, &err);
    _exit(0);
}

static int await_values(int channel, struct strv *values, struct error *err)
{
    AUTO_MESSAGE message = {0};

    while (message_receive(channel, &message, err) > 0) {
        if (message.type == MSG_READY)
            return 0;
        if (message.type == MSG_FAILED) {
            message_error(&message, err);
            return -1;
        }
        message_number(&message);
        if (message.type == MSG_SECRET)
            strv_add(values, message_text(&message));
    }
    return FAIL(err, "the process that fetches secrets has died");
}

int keeper_start(const struct sandbox *sandbox, const struct secrets *secrets, struct strv *values,
                 int *channel, struct error *err)
{
    bool needed = false;
    int ends[2];

    FOR_EACH (secret, secrets)
        needed |= secret->ttl || secret->revoke.count > 0;
    for (size_t i = 0; i < secrets->count && !needed; i++) {
        char *value = NULL;

        TRY(fetch(sandbox, &secrets->items[i], &value, err));
        strv_add_owned(values, value);
    }
    if (!needed)
        return 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "cannot start the keeper of secrets");
    fflush(NULL);
    pid_t pid = fork();
    if (pid == 0)
        keep(&(struct keeper){sandbox, .channel = ends[1]}, secrets);
    close(ends[1]);
    *channel = ends[0];
    return pid < 0 ? FAIL_ERRNO(err, "cannot start the keeper of secrets")
                   : await_values(*channel, values, err);
}
