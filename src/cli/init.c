/* Writes a first berm.yaml. It only tightens, so it needs no trust until the user adds a grant. */
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"

#define SEARCH_ENTRIES_MAX 200000
#define SECRETS_MAX 200

/* What tends to be run with real credentials. */
static const char *const sensitive[] = {"deploy", "terraform", "infra",     "k8s",
                                        "helm",   "ansible",   "migrations"};

struct search {
    struct strv secrets;
    size_t entries;
};

static enum walk_step find_secret(const struct walk_entry *entry, void *context)
{
    static const char *const not_ours[] = {".git",   "node_modules", ".venv",         "venv",
                                           "vendor", "target",       "site-packages", NULL};
    struct search *search = context;

    if (++search->entries > SEARCH_ENTRIES_MAX || search->secrets.count == SECRETS_MAX)
        return WALK_STOP;
    if (S_ISDIR(entry->st.st_mode))
        return words_have(not_ours, entry->name) ? WALK_SKIP : WALK_ON;
    if (secrets_is_likely(entry->name) && (entry->depth > 0 || !secrets_is_env_file(entry->name)))
        strv_add(&search->secrets, entry->path);
    return WALK_ON;
}

/* A JSON string is a YAML string too. A byte that neither can hold is matched by "?". */
static void add_item(struct buf *out, const char *indent, const char *path, const char *suffix,
                     const char *remark)
{
    AUTO_FREE char *pattern = glob_quote(path);
    AUTO_BUF plain = {0};

    buf_add_text(&plain, strchr(path, '/') || *suffix ? (strchr("~$!", *path) ? "./" : "") : "./");
    for (size_t at = 0, len = strlen(pattern); at < len;) {
        uint32_t c = 0;
        size_t size = text_utf8_char(pattern + at, len - at, &c);

        buf_add(&plain, size && c < 0xfffe ? pattern + at : "????", GREATER(size, 1));
        at += GREATER(size, 1);
    }
    buf_add_text(&plain, suffix);
    AUTO_JSON *value = json_string(plain.data);
    AUTO_FREE char *quoted = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    buf_printf(out, "%s- %s%s\n", indent, quoted, remark);
}

static void write_files_section(int top, const struct strv *secrets, const struct strv *tracked,
                                struct buf *out)
{
    buf_add_text(out, "filesystem:\n"
                      "  # Absent inside. .env and .env.* at the top are hidden already.\n"
                      "  hide:\n");
    STRV_EACH (path, secrets) {
        bool shown = strv_search(tracked, path);

        add_item(out, shown ? "    # " : "    ", path, "",
                 shown ? "  # git tracks it, so its history shows it" : "");
    }
    if (secrets->count == 0)
        buf_add_text(out, "    # - \"*.pem\"\n");
    buf_add_text(
        out,
        "  # apply holds these back, as it does git hooks, CI workflows and agents' settings.\n"
        "  protect:\n");
    size_t before = out->len;
    for (size_t i = 0; i < COUNT(sensitive); i++) {
        AUTO_FD dir = dir_open_beneath(top, sensitive[i]);

        if (dir >= 0)
            add_item(out, "    ", sensitive[i], "/**", "");
    }
    if (out->len == before)
        buf_add_text(out, "    # - \"deploy/**\"\n");
    buf_add_text(out, "  # read: [~/datasets]   # more of the host, read-only\n"
                      "  # write: [~/out]       # straight to the host, without review\n");
}

static void write_policy(int top, const struct strv *secrets, const struct strv *tracked,
                         struct buf *out)
{
    AUTO_STRV names = {0};
    AUTO_STRV variables = {0};
    AUTO_STRV presets = {0};

    strv_add(&variables, "CI");
    for (const struct project_kind *kind = project_kinds; kind->marker; kind++) {
        if (file_exists(top, kind->marker)) {
            strv_add_once(&names, kind->name);
            strv_add_once(&variables, kind->variable);
            AUTO_FREE char *quoted = kind->preset ? text_format("\"%s\"", kind->preset) : NULL;
            if (quoted)
                strv_add_once(&presets, quoted);
        }
    }
    strv_add(&presets, "\"@github\"");
    AUTO_FREE char *all_presets = strv_join(&presets, ", ");
    AUTO_FREE char *all_names = strv_join(&names, ", ");
    AUTO_FREE char *all_variables = strv_join(&variables, ", ");
    buf_printf(out,
               "# The sandbox policy for this project%s%s%s. See `man berm.yaml`.\n"
               "# Until you run `berm trust`, this file can only tighten.\n"
               "version: %d\n\n",
               *all_names ? " (" : "", all_names, *all_names ? ")" : "", POLICY_VERSION);
    write_files_section(top, secrets, tracked, out);
    buf_printf(out,
               "\nenv:\n  # pass: [%s]\n\n"
               "network:\n  # allow: [%s]\n\n"
               "limits:\n  # cpus: 2\n  # memory: 4G\n  # time: 2h\n",
               all_variables, all_presets);
}

int init_command(struct invocation *call, struct error *err)
{
    struct search search = {0};
    AUTO_REPO repo = {0};
    AUTO_STRV tracked = {0};
    AUTO_BUF text = {0};

    TRY(cli_open(call, err));
    TRY(project_check_workspace(&call->project, &call->state, cli_has(call, "workspace"), err));
    AUTO_FD top = dir_open(call->project.workspace);
    dir_walk(top, find_secret, &search);
    AUTO_STRV secrets = search.secrets;
    strv_sort(&secrets);
    repo_open(call->project.workspace, &repo);
    TRY(repo_tracked(&repo, &secrets, &tracked, err));
    write_policy(top, &secrets, &tracked, &text);
    if (cli_has(call, "print")) {
        fputs(text.data, stdout);
        return 0;
    }
    if (cli_has(call, "force"))
        unlinkat(top, POLICY_WORKSPACE_FILE, 0);
    if (file_create(top, POLICY_WORKSPACE_FILE, text.data, text.len, 0644) < 0) {
        error_set(err, errno, "cannot write %s/" POLICY_WORKSPACE_FILE, call->project.workspace);
        return errno == EEXIST
                   ? HINT(err, "--print shows what would be written, and --force replaces it")
                   : -1;
    }
    AUTO_JSON *report =
        json_pack("{sssoso}", "file", POLICY_WORKSPACE_FILE, "secrets", json_report_list(&secrets),
                  "tracked", json_report_list(&tracked));
    if (cli_has(call, "json")) {
        json_print(report);
        return 0;
    }
    say("wrote %s/" POLICY_WORKSPACE_FILE, call->project.workspace);
    STRV_EACH (path, &secrets)
        say_more("%s %s",
                 strv_search(&tracked, path) ? "looks secret, but git tracks it:" : "hides", path);
    if (search.entries > SEARCH_ENTRIES_MAX || secrets.count == SECRETS_MAX)
        say_more("the search for secret files stopped early; add patterns for the rest");
    return 0;
}
