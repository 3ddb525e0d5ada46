#include "review/gitjail.h"

#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

#define HOST_OBJECTS "/berm/objects"

/* Hostile data can make git grind or swell, and that must end. */
#define GIT_SECONDS 300
#define GIT_MEMORY (4 * GIB)
#define GIT_OUTPUT (8 * GIB)

void git_jail_plan(struct git_jail *git, const struct repo *repo, const char *git_dir,
                   const char *more_objects)
{
    AUTO_FREE char *named = path_join(repo->common_dir, "objects");
    AUTO_FREE char *objects = path_resolve(named);
    AUTO_STRV alternates = {0};
    AUTO_BUF search = {0};

    git->plan = (struct jail_plan){.uid = geteuid(),
                                   .gid = getegid(),
                                   .max_tasks = 256,
                                   .max_data = GIT_MEMORY,
                                   .max_file_size = GIT_OUTPUT};
    jail_plan_system(&git->plan, 256 * MIB, true);
    jail_plan_mount(&git->plan, MOUNT_READ, HOST_OBJECTS, objects);
    buf_add_text(&search, "GIT_ALTERNATE_OBJECT_DIRECTORIES=" HOST_OBJECTS);
    repo_alternates(repo, &alternates);
    if (more_objects && file_exists(AT_FDCWD, more_objects))
        strv_add(&alternates, more_objects);
    for (size_t i = 0; i < alternates.count; i++) {
        AUTO_FREE char *target = text_format(HOST_OBJECTS "-%zu", i);

        jail_plan_mount(&git->plan, MOUNT_READ, target, alternates.items[i]);
        buf_printf(&search, ":%s", target);
    }
    strv_add_words(&git->env, WORDS(SYSTEM_PATH_VARIABLE, "LC_ALL=C", "GIT_WORK_TREE=/tmp",
                                    "GIT_CONFIG_NOSYSTEM=1", "GIT_NO_REPLACE_OBJECTS=1",
                                    "GIT_NO_LAZY_FETCH=1", search.data));
    strv_printf(&git->env, "GIT_DIR=%s", git_dir);
}

int git_jail_start(struct git_jail *git, struct error *err)
{
    TRY(process_find_helper("berm-init", &git->plan.init, err));
    jail_plan_finish(&git->plan);
    return jail_start(&git->plan, NULL, &git->jail, err);
}

int git_jail_run(const struct git_jail *git, const char *const *args, struct errand errand,
                 struct error *err)
{
    AUTO_STRV argv = {0};

    strv_add_words(&argv,
                   WORDS("git", "-c", "core.fsmonitor=false", "-c", "core.commitGraph=false"));
    strv_add_words(&argv, args);
    errand.argv = strv_words(&argv);
    errand.env = strv_words(&git->env);
    errand.dir = "/tmp";
    errand.seconds = GIT_SECONDS;
    if (errand.output)
        buf_reserve(errand.output, 0);
    return control_run(git->jail.channel, &errand, err);
}

int git_jail_id(const struct git_jail *git, const char *const *args, char **id, struct error *err)
{
    AUTO_BUF output = {0};
    int status = git_jail_run(git, args, (struct errand){.output = &output}, err);

    if (status != 0)
        return status == 1 ? 0 : -1;
    if (!repo_is_object_id(text_trim(output.data)))
        return FAIL(err, "git gave something other than an object id");
    text_replace(id, text_trim(output.data));
    return 0;
}

void git_jail_end(struct git_jail *git)
{
    jail_end(&git->jail);
    jail_plan_free(&git->plan);
    strv_free(&git->env);
}
