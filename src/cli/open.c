#include <stdlib.h>
#include <unistd.h>

#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/report.h"
#include "review/views.h"

static int make_view(void *sandbox, struct error *err)
{
    AUTO_REVIEW review = REVIEW_INIT;

    TRY(review_prepare_process(((struct sandbox *)sandbox)->state, err));
    TRY(review_open(sandbox, &review, err));
    TRY(views_make_whole(&review, err));
    size_t held = review_tally(&review).protected;
    if (held > 0)
        say("protected files (%zu) end in " VIEW_HELD_SUFFIX " there, so that no editor obeys them",
            held);
    return 0;
}

int open_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    TRY(cli_open(call, err));
    TRY(cli_choose(call, strv_words(&call->names)[0], false, &sandbox, err));
    TRY(process_in_child(make_view, &sandbox, err));
    AUTO_FREE char *view = path_join(sandbox.path, VIEW_WHOLE);
    if (call->rest.count > 0) {
        TRY(report_use_safe_path(&sandbox, err));
        AUTO_FREE char *editor = process_find(call->rest.items[0], getenv("PATH"));
        if (!editor)
            return FAIL(err, "%s: command not found", call->rest.items[0]);
        strv_add(&call->rest, view);
        execv(editor, call->rest.items);
        return FAIL_ERRNO(err, "cannot run %s", editor);
    }
    AUTO_JSON *report = json_pack("{ss}", "sandbox", sandbox.name);
    json_report_path(report, "path", view);
    if (cli_has(call, "json"))
        json_print(report);
    else
        print_line("%s", view);
    return 0;
}
