#include "audit/sinks.h"

#include <string.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"

char *sinks_mark_name(const char *path)
{
    char *name = text_copy(path);

    *strchrnul(name, '/') = strchr(name, '/') ? '.' : '\0';
    return name;
}

int sinks_load(const struct log *log, json_t **stored)
{
    AUTO_FREE char *seal = text_format("%s.seal", log->path);
    AUTO_FREE char *name = text_format("%s.sinks", log->path);
    /* Not the log's own lock, which must never wait for a network. */
    int lock = file_open_regular(log->dir, seal);
    struct error ignored;

    flock(lock, LOCK_EX);
    if (json_read_file(log->dir, name, SINKS_VERSION, stored, &ignored) < 0 ||
        !json_is_object(json_object_get(*stored, "sent"))) {
        json_decref(*stored);
        *stored = json_pack("{sis{}}", "version", SINKS_VERSION, "sent");
    }
    return lock;
}

int sinks_store(const struct log *log, const json_t *stored, struct error *err)
{
    AUTO_FD dir = dir_open_parent(log->dir, log->path);
    AUTO_FREE char *name = text_format("%s.sinks", path_name(log->path));

    return json_write_file(dir, name, stored, false, err);
}

int sinks_add(const struct log *log, const struct strv *addresses, struct error *err)
{
    AUTO_JSON *stored = NULL;
    AUTO_FD lock __attribute__((unused)) = sinks_load(log, &stored);
    json_t *sent = json_object_get(stored, "sent");

    STRV_EACH (address, addresses)
        if (!json_object_get(sent, address))
            json_object_set_new(sent, address, json_integer(0));
    return sinks_store(log, stored, err);
}

bool sinks_mark(const struct log *log)
{
    AUTO_FREE char *list = text_format("%s.sinks", log->path);
    AUTO_FREE char *name = sinks_mark_name(log->path);
    AUTO_FD spool = file_exists(log->dir, list) ? dir_make(log->dir, SINKS_SPOOL, 0700) : -1;

    if (spool >= 0)
        file_create(spool, name, "", 0, 0600);
    return spool >= 0;
}

bool sinks_are_owed(int audit_dir, const char *path)
{
    AUTO_FREE char *name = sinks_mark_name(path);
    AUTO_FREE char *mark = path_join(SINKS_SPOOL, name);

    return file_exists(audit_dir, mark);
}
