/* The routes that show changes and decide about them. berm itself does the work, and the checks. */
#include "audit/event.h"
#include "base/path.h"
#include "base/text.h"
#include "server/console.h"
#include "server/lease.h"
#include "server/tenancy.h"

#define REVIEW_ID_MAX 128

static int begin_diff(const struct call *call, struct sandbox *sandbox, struct strv *words,
                      struct error *err)
{
    AUTO_FREE char *ignored = http_query(call->http, "ignored");

    TRY(console_choose(call, sandbox, err));
    if (ignored && !words_have(WORDS("true", "false"), ignored))
        return HTTP_FAIL(err, 400, "ignored must be true or false");
    strv_add_words(words, WORDS("diff", sandbox->name));
    if (text_equal(ignored, "true"))
        strv_add(words, "--ignored");
    return 0;
}

int console_diff(struct call *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_STRV words = {0};
    AUTO_JSON *report = NULL;
    json_t *database;
    size_t index;

    TRY(begin_diff(call, &sandbox, &words, err));
    strv_add_words(&words, WORDS("--json", "--patches"));
    TRY(console_report(call, strv_words(&words), &report, err));
    console_conceal(call, &sandbox, json_object_get(report, "notes"));
    json_array_foreach (json_object_get(report, "databases"), index, database) {
        if (!call->server->is_local)
            json_object_del(database, "source");
        console_conceal(call, &sandbox, json_object_get(database, "notes"));
        console_conceal(call, &sandbox, json_object_get(database, "refused"));
    }
    return console_reply(call, 200, TAKE(report));
}

/* Under a key, its remarks are left out: they name the sources of databases. */
static void drop_remarks(struct buf *patch)
{
    bool is_remark = false;
    bool at_start = true;
    size_t kept = 0;

    for (size_t i = 0; i < patch->len; i++) {
        char c = patch->data[i];

        is_remark = at_start ? c == '#' : is_remark;
        at_start = c == '\n';
        if (!is_remark)
            patch->data[kept++] = c;
    }
    if (patch->data)
        buf_set_len(patch, kept);
}

int console_patch(struct call *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_STRV words = {0};
    AUTO_BUF patch = {0};

    TRY(begin_diff(call, &sandbox, &words, err));
    int status = console_run(call, strv_words(&words), &patch, err);
    TRY(status);
    if (status > 0)
        return console_refused(call, err);
    if (!call->server->is_local)
        drop_remarks(&patch);
    console_reply_text(call, "text/plain; charset=utf-8", &patch);
    return 0;
}

static int read_apply_flags(json_t *body, struct strv *words, struct error *err)
{
    static const struct {
        const char *key, *flag;
        bool when;
    } switches[] = {
        {"protected", "--protected", true}, {"destructive", "--destructive", true},
        {"ignored", "--ignored", true},     {"databases", "--no-databases", false},
        {"commits", "--no-commits", false},
    };
    const char *review = event_text(body, "review");
    size_t known = 1;

    if (!text_is_name(review, "", REVIEW_ID_MAX))
        return HTTP_FAIL(err, 400, "review must be that of the diff which was read");
    strv_add_words(words, WORDS("--review", review));
    for (size_t i = 0; i < COUNT(switches); i++) {
        const json_t *value = json_object_get(body, switches[i].key);

        if (!value)
            continue;
        if (!json_is_boolean(value))
            return HTTP_FAIL(err, 400, "%s must be true or false", switches[i].key);
        if (json_is_true(value) == switches[i].when)
            strv_add(words, switches[i].flag);
        known++;
    }
    if (known != json_object_size(body))
        return HTTP_FAIL(err, 400, "the body has a field that apply does not know");
    return 0;
}

int console_apply(struct call *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_JSON *body = NULL;
    AUTO_STRV words = {0};
    AUTO_BUF output = {0};

    TRY(http_read_object(call->http, KIB, &body, err));
    TRY(console_choose(call, &sandbox, err));
    if (!console_may_apply(call))
        return HTTP_FAIL(err, 403, "only a key that oversees, and has a workspace, may apply");
    strv_add_words(&words, WORDS("apply", sandbox.name, "--json"));
    TRY(read_apply_flags(body, &words, err));
    int status = console_run(call, strv_words(&words), &output, err);
    TRY(status);
    AUTO_JSON *report = json_loadb(buf_text(&output), output.len, 0, NULL);
    if (!report)
        return status > 0 ? console_refused(call, err) : FAIL(err, "`berm apply` gave no report");
    if (status == 0)
        return console_reply(call, 200, TAKE(report));
    json_t *refusal = json_pack("{sisosO}", "code", 409, "message", json_report_text(err->text),
                                "conflicts", json_object_get(report, "conflicts"));
    console_conceal(call, &sandbox, refusal);
    return console_reply(call, 409, refusal);
}

int console_discard(struct call *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_LEASE lease = {0};

    TRY(console_choose(call, &sandbox, err));
    if (call->server->is_local) {
        TRY(console_report(call, WORDS("discard", sandbox.name, "--force", "--json"), NULL, err));
    } else {
        TRY(lease_open(call, sandbox.name, &lease, err));
        TRY(tenancy_kill(call->server, &lease, err));
    }
    return console_reply(call, 204, NULL);
}

static int read_granted(const struct call *call, struct strv *names, struct error *err)
{
    AUTO_FREE char *file = path_join(call->key.dir, KEY_POLICY);
    AUTO_JSON *shown = NULL;

    TRY(console_report(call, WORDS("policy", "show", "--json", "--policy", file), &shown, err));
    json_stored_list(shown, "databases", names);
    return 0;
}

/* A key learns only of those that its policy grants, and not where they are. */
int console_databases(struct call *call, struct error *err)
{
    AUTO_JSON *all = NULL;
    AUTO_STRV granted = {0};
    json_t *database;
    size_t index;

    TRY(console_report(call, WORDS("db", "ls", "--json"), &all, err));
    if (call->server->is_local)
        return console_reply(call, 200, TAKE(all));
    TRY(read_granted(call, &granted, err));
    json_t *list = json_array();
    json_array_foreach (all, index, database) {
        json_object_del(database, "source");
        if (strv_has(&granted, event_text(database, "name")))
            json_array_append(list, database);
    }
    return console_reply(call, 200, list);
}
