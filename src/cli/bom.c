#include "assess/bom.h"

#include <string.h>

#include "base/file.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"

static int write_file(const char *path, const json_t *document, struct error *err)
{
    AUTO_FREE char *text = json_dumps(document, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    AUTO_FREE char *line = text_format("%s\n", text);
    /* In a repository, a link of this name could lead to any file of the user's. */
    AUTO_FD fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);

    if (fd < 0 && errno == ELOOP)
        return FAIL(err, "%s is a link, which berm does not write through", path);
    return fd < 0 || fd_write_all(fd, line, strlen(line)) < 0
               ? FAIL_ERRNO(err, "cannot write %s", path)
               : 0;
}

int bom_command(struct invocation *call, struct error *err)
{
    AUTO_EXPOSURE exposure = {&call->state, &call->project};
    const char *output = cli_value(call, "output");
    struct bom bom = {&exposure};

    TRY(cli_open(call, err));
    TRY(cli_load_policy(call, false, err));
    project_report_policy(&call->project);
    TRY(exposure_read(&exposure, err));

    AUTO_JSON *document = bom_make(&bom);
    AUTO_STRV gaps = bom.gaps;
    STRV_EACH (gap, &gaps)
        say("left out: %s", gap);
    if (output && !text_equal(output, "-"))
        return write_file(output, document, err);
    json_print(document);
    return 0;
}
