/*
 * `berm complete -- WORD...` answers the scripts of packaging/completions from the table of
 * commands. The last word is the one being typed. The first line of the answer is one of:
 *
 *     words        candidates follow, a line each, some with a tab and a description
 *     files, dirs  the shell completes a path
 *     command N    the last N words are another program's command line
 *
 * Of --flag=value, only the value is completed.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "sandbox/homes.h"
#include "sandbox/images.h"
#include "sandbox/pins.h"
#include "sandbox/snapshots.h"

/* A command line, as far as it has been typed. */
struct line {
    struct invocation *call;
    const struct command *command;
    struct flags flags;
    struct strv names;
    const char *typed;
};

static void offer(const char *typed, const char *word, const char *description)
{
    /* A shell inserts these as they are. */
    bool plain = word[0] == '-' || text_is_name(word, "._-:/@+", 255);

    if (plain && text_starts(word, typed))
        printf("%s%s%s\n", word, description ? "\t" : "", description ? description : "");
}

static void list_snapshots(const struct line *line, struct strv *labels)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_SNAPSHOTS snapshots = {0};
    const char *name = strv_words(&line->names)[0];

    if (name && sandbox_open(&line->call->state, name, &sandbox, &(struct error){0}) == 0)
        snapshots_list(&sandbox, &snapshots);
    FOR_EACH (snapshot, &snapshots)
        strv_add(labels, snapshot->label);
}

/* Adds what there is of the things that a placeholder stands for. */
static void list_stored(const struct line *line, const char *placeholder, struct strv *names)
{
    const struct state *state = &line->call->state;
    struct error ignored;

    if (!words_have(WORDS("NAME", "LABEL", "IMAGE", "HOME", "SERVER", "DB"), placeholder) ||
        cli_open(line->call, &ignored) < 0)
        return;
    if (text_equal(placeholder, "LABEL")) {
        list_snapshots(line, names);
    } else if (text_equal(placeholder, "IMAGE")) {
        images_list(state, names);
    } else if (text_equal(placeholder, "HOME")) {
        homes_list(state, line->call->project.workspace, names);
    } else if (text_equal(placeholder, "SERVER")) {
        pins_list(state, names);
    } else if (text_equal(placeholder, "DB")) {
        AUTO_FD dir = dir_open_beneath(state->dir, STATE_DATABASES);

        dir_list(dir, SIZE_MAX, names);
    } else {
        AUTO_SANDBOXES all = {0};

        sandboxes_list(state, NULL, &all, &ignored);
        FOR_EACH (sandbox, &all)
            strv_add(names, sandbox->name);
    }
}

static void complete_placeholder(const struct line *line, const char *placeholder)
{
    AUTO_STRV names = {0};

    if (strstr(placeholder, "FILE") ||
        words_have(WORDS("PATH", "GLOB", "SOURCE", "FROM", "TO"), placeholder)) {
        puts("files");
        return;
    }
    puts(text_equal(placeholder, "DIR") ? "dirs" : "words");
    list_stored(line, placeholder, &names);
    strv_sort(&names);
    STRV_EACH (name, &names)
        offer(line->typed, name, NULL);
}

/* A flag's NAME is seldom a sandbox's. */
static const char *what_flag_takes(const struct line *line, const struct flag *flag)
{
    if (!line->command->takes_policy)
        return text_equal(flag->placeholder, "NAME") ? "" : flag->placeholder;
    if (text_equal(flag->name, policy_keys[KEY_IMAGE].flag))
        return "IMAGE";
    if (text_equal(flag->name, policy_keys[KEY_HOME].flag))
        return "HOME";
    if (text_equal(flag->name, policy_keys[KEY_DATABASES].flag))
        return "DB";
    return text_equal(flag->name, policy_keys[KEY_PRESET].flag) ? "" : flag->placeholder;
}

static void complete_value(const struct line *line, const struct flag *flag)
{
    for (const struct key *key = policy_keys; key < policy_keys + KEY_COUNT; key++) {
        if (!key->choices || !text_equal(key->flag, flag->name))
            continue;
        puts("words");
        for (const char *const *choice = key->choices; *choice; choice++)
            /* A flag of the command's own takes those that its help names. */
            if (flag->help == key->help || strstr(flag->help, *choice))
                offer(line->typed, *choice, NULL);
        return;
    }
    complete_placeholder(line, what_flag_takes(line, flag));
}

static void complete_flag(const struct line *line)
{
    puts("words");
    FOR_EACH (flag, &line->flags) {
        AUTO_FREE char *word = text_format("--%s", flag->name);

        offer(line->typed, word, flag->help);
    }
}

static void complete_operand(const struct line *line)
{
    const struct command *command = line->command;
    AUTO_STRV usage = {0};
    const char *placeholder = "";
    size_t count = 0;

    strv_split(&usage, command->operands, " [].");
    STRV_EACH (word, &usage)
        if (!words_have(WORDS("FLAGS", "--"), word) && count++ <= line->names.count)
            placeholder = word;
    if (line->names.count >= command->names_max)
        placeholder = "";
    else if (text_equal(placeholder, "NAME") && text_equal(command->helper, "berm-image"))
        placeholder = "IMAGE";
    complete_placeholder(line, placeholder);
}

/* The flag that a word of the form --flag, --flag=value or -f names, if that takes a value. */
static const struct flag *find_valued(const struct line *line, const char *word)
{
    AUTO_FREE char *name = text_slice(word, strcspn(word, "="));

    FOR_EACH (flag, &line->flags)
        if (flag->placeholder &&
            (name[1] == '-' ? text_equal(name + 2, flag->name)
                            : flag->letter && name[1] == flag->letter && !name[2]))
            return flag;
    return NULL;
}

/* It reads `words` up to `last` as parse.c would, but takes no offence. */
static void complete_arguments(struct line *line, char *const *words, char *const *last)
{
    const struct command *command = line->command;
    const struct flag *waiting = NULL;

    for (; words <= last; words++) {
        bool is_flag = words[0][0] == '-';
        bool dashes = words < last && text_equal(*words, "--");

        if (dashes && !command->takes_command && !strstr(command->operands, "EDITOR")) {
            puts(command->takes_paths ? "files" : "words");
            return;
        }
        if (dashes || (!waiting && !is_flag && command->takes_command &&
                       line->names.count == command->names_max)) {
            printf("command %td\n", last - words + !dashes);
            return;
        }
        if (words == last)
            break;
        if (!waiting && !is_flag)
            strv_add(&line->names, *words);
        waiting = !waiting && is_flag && !strchr(*words, '=') ? find_valued(line, *words) : NULL;
    }
    const char *equals = strchr(line->typed, '=');
    if (!waiting && equals && line->typed[0] == '-' && (waiting = find_valued(line, line->typed)))
        line->typed = equals + 1;
    if (waiting)
        complete_value(line, waiting);
    else if (line->typed[0] == '-')
        complete_flag(line);
    else
        complete_operand(line);
}

/* The word that follows `group`, which is empty or ends in a space, in the names of commands. */
static void complete_name(const char *group, const char *typed)
{
    AUTO_STRV offered = {0};

    puts("words");
    for (const struct command *command = commands; command->name; command++) {
        if (!command->summary || !text_starts(command->name, group))
            continue;
        const char *rest = command->name + strlen(group);
        AUTO_FREE char *word = text_slice(rest, strcspn(rest, " "));

        if (!strv_has(&offered, word))
            offer(typed, word, strchr(rest, ' ') ? NULL : command->summary);
        strv_add(&offered, word);
    }
}

int complete_command(struct invocation *call, struct error *err)
{
    if (call->rest.count == 0)
        return FAIL(err, "complete needs the words of a command line");
    char *const *words = call->rest.items;
    char *const *last = words + call->rest.count - 1;

    words += words < last && text_equal(*words, "help");
    if (words == last) {
        complete_name("", *last);
        return 0;
    }
    AUTO_FREE char *group = text_format("%s ", words[0]);
    AUTO_FREE char *two = text_format("%s%s", group, words[1]);
    struct line line = {call, command_find(*words++), .typed = *last};

    if (!line.command && words < last) {
        line.command = command_find(two);
        words++;
    }
    if (!line.command) {
        complete_name(group, *last);
        return 0;
    }
    command_flags(line.command, &line.flags);
    complete_arguments(&line, words, last);
    free(line.flags.items);
    strv_free(&line.names);
    return 0;
}
