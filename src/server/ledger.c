#include "server/ledger.h"

#include <sys/file.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"

#define LEDGERS STATE_SERVED "/ledgers"
#define ANCHOR ".anchor"

static char *path_of(struct ledger ledger, const char *entry)
{
    return text_format(LEDGERS "/%s.%s%s%s", ledger.key ? ledger.key : "all", ledger.name,
                       *entry ? "/" : "", entry);
}

int ledger_add(struct ledger ledger, const char *id, uint64_t most, struct error *err)
{
    AUTO_FREE char *path = path_of(ledger, "");
    AUTO_FD dir = dir_make(ledger.state->dir, path, 0700);
    AUTO_FD anchor = dir < 0 ? -1 : file_open_beneath(dir, ANCHOR, O_RDWR | O_CREAT, 0600);
    struct stat st;

    if (anchor < 0 || flock(anchor, LOCK_EX) < 0 || fstat(anchor, &st) < 0)
        return FAIL_ERRNO(err, "cannot open %s", path);
    if (file_exists(dir, id))
        return 0;
    errno = EDQUOT;
    if (st.st_nlink - 1 >= LESSER(most, LEDGER_MAX) || linkat(dir, ANCHOR, dir, id, 0) < 0)
        return FAIL_ERRNO(err, "cannot add to %s", path);
    return 0;
}

bool ledger_remove(struct ledger ledger, const char *id)
{
    AUTO_FREE char *path = path_of(ledger, id);

    return unlinkat(ledger.state->dir, path, 0) == 0;
}

bool ledger_has(struct ledger ledger, const char *id)
{
    AUTO_FREE char *path = path_of(ledger, id);

    return file_exists(ledger.state->dir, path);
}

uint64_t ledger_count(struct ledger ledger)
{
    AUTO_FREE char *path = path_of(ledger, ANCHOR);
    struct stat st;

    return fstatat(ledger.state->dir, path, &st, 0) == 0 ? st.st_nlink - 1 : 0;
}

static void list_entries(int parent, const char *path, struct strv *entries)
{
    AUTO_FD dir = dir_open_beneath(parent, path);
    AUTO_STRV names = {0};

    if (dir >= 0)
        dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names)
        if (!text_equal(name, ANCHOR))
            strv_add(entries, name);
}

void ledger_list(struct ledger ledger, struct strv *ids)
{
    AUTO_FREE char *path = path_of(ledger, "");

    list_entries(ledger.state->dir, path, ids);
}

void ledgers_tidy(const struct state *state)
{
    AUTO_FD all = dir_open_beneath(state->dir, LEDGERS);
    AUTO_STRV names = {0};

    list_entries(state->dir, LEDGERS, &names);
    STRV_EACH (name, &names) {
        AUTO_STRV ids = {0};

        list_entries(all, name, &ids);
        STRV_EACH (id, &ids) {
            AUTO_FREE char *lease = path_join(STATE_LEASES, id);
            AUTO_FREE char *entry = path_join(name, id);

            if (faccessat(state->dir, lease, F_OK, 0) < 0 && errno == ENOENT)
                unlinkat(all, entry, 0);
        }
    }
}
