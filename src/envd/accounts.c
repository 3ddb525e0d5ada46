/* The image's accounts. A static program has no name service, so these are its files' alone. */
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "envd/envd.h"

static void close_stream(FILE **stream)
{
    if (*stream)
        fclose(*stream);
}

int account_find(const char *name, uid_t own_uid, struct account *account, struct error *err)
{
    AUTO(close_stream) FILE *accounts = fopen("/etc/passwd", "re");
    bool is_own = !name || !*name;

    for (const struct passwd *entry; accounts && (entry = fgetpwent(accounts));) {
        if (is_own ? entry->pw_uid == own_uid : text_equal(entry->pw_name, name)) {
            *account = (struct account){text_copy(entry->pw_name),
                                        text_copy(*entry->pw_dir == '/' ? entry->pw_dir : "/"),
                                        entry->pw_uid, entry->pw_gid};
            return 0;
        }
    }
    if (!is_own && !text_equal(name, "root"))
        return HTTP_FAIL(err, 401, "invalid username: '%.100s'", name);
    uid_t uid = is_own ? own_uid : 0;
    *account = (struct account){uid ? text_format("%u", uid) : text_copy("root"), text_copy("/"),
                                uid, uid};
    return 0;
}

static char *look_up(bool of_group, unsigned id)
{
    AUTO(close_stream) FILE *file = fopen(of_group ? "/etc/group" : "/etc/passwd", "re");

    for (const struct group *entry; file && of_group && (entry = fgetgrent(file));)
        if (entry->gr_gid == id)
            return text_copy(entry->gr_name);
    for (const struct passwd *entry; file && !of_group && (entry = fgetpwent(file));)
        if (entry->pw_uid == id)
            return text_copy(entry->pw_name);
    return text_format("%u", id);
}

json_t *account_name(bool of_group, unsigned id)
{
    /* A listing asks for the same ones again and again. */
    static struct {
        unsigned id;
        char *name;
    } last[2];

    if (!last[of_group].name || last[of_group].id != id) {
        free(last[of_group].name);
        last[of_group].name = look_up(of_group, id);
        last[of_group].id = id;
    }
    return json_report_text(last[of_group].name);
}

void account_free(struct account *account)
{
    free(TAKE(account->name));
    free(TAKE(account->home));
}
