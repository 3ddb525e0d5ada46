/* Inside, the files are read or written with a command's rights, so no link there leads out. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/stored.h"
#include "sandbox/control.h"
#include "wire/transfer.h"
#include "workspace/protect.h"

struct copy {
    const struct invocation *call;
    const struct sandbox *sandbox;
    const char *inner, *outer; /* as they were typed */
    bool out;
    struct protection protection;
    char *config_dir, *top; /* the last is the first path that arrived on the host */
    struct strv held;
};

static void copy_free(struct copy *copy)
{
    protection_free(&copy->protection);
    free(copy->config_dir);
    free(copy->top);
    strv_free(&copy->held);
}

/* The length of the NAME in NAME:PATH, or 0. */
static size_t name_len(const char *operand)
{
    AUTO_FREE char *name = text_slice(operand, strcspn(operand, ":"));

    return strchr(operand, ':') && sandbox_check_name(name, &(struct error){0}) == 0 ? strlen(name)
                                                                                     : 0;
}

static bool would_be_obeyed(struct copy *copy, const char *path, const char *target)
{
    const char *inside = path_below(path, copy->sandbox->workspace);
    struct protection outside = {.top = copy->top};

    if (protection_covers(inside ? &copy->protection : &outside, inside ? inside : path + 1))
        return true;
    return target && protection_covers_link(&outside, path_below(path, copy->top), target);
}

static bool admits(struct transfer *transfer, const char *path, const char *target)
{
    struct copy *copy = transfer->context;

    if (!copy->top)
        copy->top = text_copy(path);
    if (path_below(path, copy->sandbox->state->path) || path_below(path, copy->config_dir)) {
        strv_printf(&copy->held, "%s: it belongs to berm itself", path);
        return false;
    }
    if (!copy->out || cli_has(copy->call, "protected") || !would_be_obeyed(copy, path, target))
        return true;
    strv_printf(&copy->held, "%s: %s; --protected copies it", path,
                target ? "a link that may lead out of the copy" : "it could run on the host later");
    return false;
}

/* As cp has it: the content of "dir/." goes straight into the destination. */
static char *last_name(const char *path)
{
    AUTO_STRV parts = {0};

    strv_split(&parts, path, "/");
    return text_copy(parts.count > 0 ? parts.items[parts.count - 1] : ".");
}

static int start_inside(const struct copy *copy, const struct session *session, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {0};
    const char *dir = session->dir;
    const char *path = copy->inner;

    STRV_EACH (entry, &session->env)
        if (text_starts(entry, "HOME=") && path[0] == '~' && strchr("/", path[1]))
            dir = entry + strlen("HOME=");
    path += dir == session->dir ? 0 : 1 + strspn(path + 1, "/");
    strv_add_owned(&request.argv, path[0] == '/' ? text_copy(path) : path_join(dir, path));
    if (!copy->out)
        strv_add_owned(&request.argv, last_name(copy->outer));
    request.dir = text_copy(session->dir);
    request.copies = true;
    spawn_request_encode(&request, &message);
    TRY(message_send(session->control, &message, err));
    TRY(control_await(session->control, MSG_STARTED, 0, &message, err));
    int channel = message_fd(&message);
    return channel < 0 ? FAIL(err, "the sandbox did not start the copy") : channel;
}

/* The side that failed first closed the channel, which is all that the other can tell of. */
static bool only_saw_the_end(const struct error *err)
{
    return err->code == EPIPE || err->code == ECONNRESET;
}

static int carry(struct copy *copy, const struct session *session, struct transfer *transfer,
                 struct error *err)
{
    AUTO_FD channel = start_inside(copy, session, err);
    AUTO_FREE char *name = last_name(copy->inner);
    AUTO_FREE char *cwd = getcwd(NULL, 0);
    AUTO_FREE char *outer = path_join(copy->outer[0] == '/' || !cwd ? "" : cwd, copy->outer);
    AUTO_MESSAGE end = {0};
    struct error inside;

    TRY(transfer->channel = channel);
    int result = copy->out
                     ? transfer_receive(transfer, outer, text_equal(name, "~") ? "." : name, err)
                     : transfer_send(transfer, outer, err);
    fd_close(&channel);
    if (control_await(session->control, MSG_EXITED, 0, &end, &inside) == 0)
        return result == 0 && message_number(&end) != 0 ? FAIL(err, "the copy was cut short")
                                                        : result;
    if (result == 0 || only_saw_the_end(err))
        return FAIL(err, "in %s: %s", copy->sandbox->name, inside.text);
    return -1;
}

static void report(const struct copy *copy, const struct transfer *transfer)
{
    AUTO_JSON *object = json_pack(
        "{sssIsIso}", "sandbox", copy->sandbox->name, "files", (json_int_t)transfer->files,
        "special", (json_int_t)transfer->left_out, "held_back", json_report_list(&copy->held));

    if (cli_has(copy->call, "json")) {
        json_print(object);
        return;
    }
    if (transfer->left_out > 0)
        say("left out %zu FIFOs, sockets or devices", transfer->left_out);
    if (copy->held.count > 0)
        say("copied %zu file%s, and held back:", transfer->files, text_plural(transfer->files));
    cli_say_some(&copy->held);
}

static void gather_protection(struct copy *copy)
{
    const struct sandbox *sandbox = copy->sandbox;
    AUTO_GIT_SETTINGS git = {0};
    AUTO_REPO repo = {0};

    repo_open(sandbox->workspace, &repo);
    git_settings_read(&repo, sandbox->state->home, &git);
    protection_init(&copy->protection, sandbox->workspace, &sandbox->protect);
    protection_add_repo(&copy->protection, &repo, &git);
}

int cp_command(struct invocation *call, struct error *err)
{
    const char *const *words = strv_words(&call->names);
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_SESSION session = SESSION_INIT;

    if (call->names.count != 2 || !name_len(words[0]) == !name_len(words[1]) || !*words[0] ||
        !*words[1]) {
        error_set(err, 0, "cp takes two paths, one of them as NAME:PATH");
        return cli_usage_error(call, err);
    }
    bool out = name_len(words[0]) > 0;
    if (words_have(WORDS("-", "/dev/stdin", "/dev/stdout", "/dev/stderr"), words[out])) {
        error_set(err, 0, "cp copies files, and %s stands for a stream", words[out]);
        error_hint(err, "for that, use: berm exec NAME -- %s PATH", out ? "cat" : "tee");
        return cli_usage_error(call, err);
    }
    AUTO_FREE char *name = text_slice(words[!out], name_len(words[!out]));
    AUTO(copy_free)
    struct copy copy = {call, &sandbox, words[!out] + strlen(name) + 1, words[out], out};
    struct transfer transfer = {.admits = admits, .context = &copy};
    TRY(state_open(&call->state, err));
    TRY(cli_choose(call, name, false, &sandbox, err));
    TRY(stored_join(call, &sandbox, &(struct strv){0}, &session, err));
    copy.config_dir = path_resolve(call->state.config_dir);
    if (out)
        gather_protection(&copy);
    int result = carry(&copy, &session, &transfer, err);
    stored_record(&sandbox,
                  json_pack("{sssssosI}", "event", "copy", "direction", out ? "out" : "in", "path",
                            json_report_text(copy.inner), "files", (json_int_t)transfer.files),
                  "%s to %s: %zu file%s", words[0], words[1], transfer.files,
                  text_plural(transfer.files));
    TRY(result);
    report(&copy, &transfer);
    call->status = copy.held.count > 0 ? EXIT_REFUSED : 0;
    return 0;
}
