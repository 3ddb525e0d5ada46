#include "sandbox/memory.h"

#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "tunnel/setup.h"

#define MEMORY "memory"
#define TERMS "terms"
#define FORMAT "1\n"

/* In the sandbox's directory, while it runs. */
#define GUEST "guest"
#define SAVING GUEST "/saving"
#define SAVED GUEST "/saved"

#define FILES_MAX 16
#define SAVE_SECONDS 600

static bool has_terms(int dir, const char *terms)
{
    AUTO_BUF then = {0};

    return file_read_beneath(dir, SAVED "/" TERMS, MIB, &then) == 0 &&
           text_equal(buf_text(&then), terms);
}

int memory_offer(const struct sandbox *sandbox, const struct tier *tier, bool resumes,
                 struct tier_launch *launch, struct error *err)
{
    AUTO_FD own = dir_open_beneath(sandbox->dir, SANDBOX_LAYER);
    bool had = file_exists(own, MEMORY);

    if (!had && !tier->describe)
        return 0;
    AUTO_FREE char *guest = tier->describe ? tier->describe(launch) : text_copy("");
    AUTO_FREE char *terms = text_format(FORMAT "%s\n", guest);
    AUTO_FD saving =
        dir_remove(sandbox->dir, GUEST) < 0 ? -1 : dir_make(sandbox->dir, SAVING, 0700);
    AUTO_FD dir = dir_open_beneath(sandbox->dir, GUEST);
    /* It fits the files only until something runs, so it is used once. */
    if (saving < 0 || file_create(dir, TERMS, terms, strlen(terms), 0600) < 0 ||
        (had && renameat(own, MEMORY, sandbox->dir, SAVED) < 0))
        return FAIL_ERRNO(err, "cannot make a place for the guest's memory");
    launch->saving = path_join(sandbox->path, SAVING);
    if (had && resumes && has_terms(sandbox->dir, terms))
        launch->saved = path_join(sandbox->path, SAVED);
    else if (had)
        say("%s starts with its files, but without the processes of its snapshot: %s",
            sandbox->name,
            resumes ? "its tier, limits or runtime have changed" : "only exec resumes those");
    return 0;
}

void memory_tidy(const struct sandbox *sandbox)
{
    dir_remove(sandbox->dir, GUEST);
}

/* A jail has written these. */
static int link_files(int from, int to, bool moves)
{
    AUTO_STRV names = {0};

    TRY(dir_list(from, FILES_MAX, &names));
    STRV_EACH (name, &names) {
        struct stat st;

        TRY(moves ? renameat2(from, name, to, name, RENAME_NOREPLACE)
                  : linkat(from, name, to, name, 0));
        TRY(fstatat(to, name, &st, AT_SYMLINK_NOFOLLOW));
        errno = EINVAL;
        if (!S_ISREG(st.st_mode))
            return -1;
        /* gVisor's root may be a subordinate id, whose files the user could not link to. */
        if (moves && st.st_uid != geteuid())
            TRY(fchownat(to, name, geteuid(), getegid(), AT_SYMLINK_NOFOLLOW));
    }
    return 0;
}

int memory_capture(const struct sandbox *sandbox, int control, int layer, struct error *err)
{
    AUTO_FD saving = dir_open_beneath(sandbox->dir, SAVING);
    AUTO_MESSAGE done = {0};
    AUTO_STRV stale = {0};

    if (saving < 0)
        return 0;
    dir_list(saving, SIZE_MAX, &stale);
    STRV_EACH (name, &stale)
        dir_remove(saving, name);
    if (message_send_number(control, MSG_SAVE, 0, 0, err) < 0 ||
        control_await(control, MSG_DONE, SAVE_SECONDS, &done, err) < 0) {
        error_wrap(err, "cannot keep the processes of %s", sandbox->name);
        return HINT(err, "to keep its files alone, pass --files-only");
    }
    uint64_t outcome = message_number(&done);
    if (outcome == SAVE_IMPOSSIBLE)
        say("only the files of %s are kept: for its processes, gVisor needs subordinate ids",
            sandbox->name);
    if (outcome != SAVE_DONE)
        return 0;
    AUTO_FD memory = dir_make(layer, MEMORY, 0700);
    if (memory < 0 || linkat(sandbox->dir, GUEST "/" TERMS, memory, TERMS, 0) < 0 ||
        link_files(saving, memory, true) < 0)
        return FAIL_ERRNO(err, "cannot keep the memory of %s", sandbox->name);
    return 0;
}

int memory_share(int from, int to, struct error *err)
{
    AUTO_FD memory = dir_open_beneath(from, MEMORY);
    AUTO_FD copy = memory < 0 ? -1 : dir_make(to, MEMORY, 0700);

    if (memory >= 0 && (copy < 0 || link_files(memory, copy, false) < 0))
        return FAIL_ERRNO(err, "cannot share the guest's memory");
    return 0;
}
