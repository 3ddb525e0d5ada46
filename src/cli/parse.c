/* From a command line to a call of the command. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/invocation.h"

int cli_usage_error(struct invocation *call, struct error *err)
{
    /* The statuses of `run` are its command's, so there this must not look like one of those. */
    call->status = call->command && call->command->takes_command ? EXIT_SETUP : EXIT_USAGE;
    return HINT(err, "see: berm %s%s--help", call->command ? call->command->name : "",
                call->command ? " " : "");
}

static int unknown(const char *what, const char *prefix, const char *word, const struct strv *known,
                   struct error *err)
{
    const char *closest = text_closest(word, strv_words(known));

    if (closest)
        return FAIL(err, "unknown %s \"%s%.60s\"; did you mean \"%s%s\"?", what, prefix, word,
                    prefix, closest);
    return FAIL(err, "unknown %s \"%s%.60s\"", what, prefix, word);
}

/* The second words of the commands that start with this one. */
static char *group_members(const char *word)
{
    AUTO_STRV members = {0};

    for (const struct command *command = commands; command->name; command++)
        if (text_starts(command->name, word) && command->name[strlen(word)] == ' ')
            strv_add(&members, command->name + strlen(word) + 1);
    return strv_join(&members, ", ");
}

static bool is_group(const char *word)
{
    AUTO_FREE char *members = group_members(word);

    return *members != '\0';
}

static int find_command(struct invocation *call, char ***words, struct error *err)
{
    char **at = *words;
    AUTO_FREE char *two = text_format("%s %s", at[0], at[1] ? at[1] : "");
    AUTO_STRV known = {0};

    for (const struct command *command = commands; command->name; command++) {
        if (text_equal(command->name, at[0]) || text_equal(command->name, two)) {
            call->command = command;
            *words += 1 + (strchr(command->name, ' ') != NULL);
            return 0;
        }
        if (command->summary)
            strv_add(&known, command->name);
    }
    AUTO_FREE char *members = group_members(at[0]);
    if (*members)
        return FAIL(err, "%s takes one of: %s", at[0], members);
    return unknown("command", "", at[0], &known, err);
}

static int take_flag(struct invocation *call, const struct flags *flags, char ***words,
                     struct error *err)
{
    const char *word = *(*words)++;
    bool is_long = word[1] == '-';
    const char *equals = is_long ? strchr(word, '=') : NULL;
    AUTO_FREE char *name = text_slice(
        word + 1 + is_long, (equals ? (size_t)(equals - word) : strlen(word)) - 1 - is_long);
    AUTO_STRV known = {0};

    FOR_EACH (flag, flags) {
        strv_add(&known, flag->name);
        if (is_long ? !text_equal(flag->name, name) : name[0] != flag->letter || name[1])
            continue;
        if (equals && !flag->placeholder)
            return FAIL(err, "--%s takes no value", flag->name);
        if (!equals && flag->placeholder && (!**words || text_equal(**words, "--")))
            return FAIL(err, "--%s needs a value: --%s %s", flag->name, flag->name,
                        flag->placeholder);
        *APPEND(&call->flags) = (struct given_flag){flag->name, equals              ? equals + 1
                                                                : flag->placeholder ? *(*words)++
                                                                                    : "true"};
        return 0;
    }
    return unknown("flag", is_long ? "--" : "-", name, is_long ? &known : &(struct strv){0}, err);
}

static int parse_words(struct invocation *call, const struct flags *flags, char **words,
                       struct error *err)
{
    const struct command *command = call->command;

    while (*words && !text_equal(*words, "--")) {
        if (words[0][0] == '-' && words[0][1])
            TRY(take_flag(call, flags, &words, err));
        else if (command->takes_command && call->names.count == command->names_max)
            break;
        else
            strv_add(&call->names, *words++);
    }
    strv_add_words(&call->rest, (const char *const *)words + text_equal(*words, "--"));
    if (call->names.count > command->names_max)
        return FAIL(err, "%s does not take \"%s\"%s", command->name,
                    call->names.items[command->names_max],
                    command->takes_paths ? "; paths go after --" : "");
    if (call->rest.count > 0 && !command->takes_paths && !command->takes_command)
        return FAIL(err, "%s takes nothing after --", command->name);
    return 0;
}

static int parse(struct invocation *call, char **words, struct error *err)
{
    struct flags flags = {0};

    TRY(find_command(call, &words, err));
    command_flags(call->command, &flags);
    int result = parse_words(call, &flags, words, err);
    free(flags.items);
    return result;
}

static int hand_to_helper(const struct invocation *call, struct error *err)
{
    const char *name = call->command->helper ? call->command->helper : "berm-review";
    AUTO_FREE char *helper = NULL;

    TRY(process_find_helper(name, &helper, err));
    execv(helper, call->argv);
    return FAIL_ERRNO(err, "cannot run %s", helper);
}

static int dispatch(struct invocation *call, const struct implementation *own, size_t count,
                    struct error *err)
{
    char **words = call->argv + 1;
    bool help = !*words || words_have(WORDS("help", "--help", "-h"), *words);

    if (*words && words_have(WORDS("version", "--version", "-V"), *words)) {
        print_line("berm %s", BERM_VERSION);
        return 0;
    }
    if (help ? !*words || !*++words : text_equal(words[1], "--help") && is_group(*words)) {
        help_print_overview();
        call->status = call->argv[1] ? 0 : EXIT_USAGE;
        return 0;
    }
    if (parse(call, words, err) < 0)
        return cli_usage_error(call, err);
    if (help || cli_has(call, "help")) {
        help_print_command(call->command);
        return 0;
    }
    for (size_t i = 0; i < count; i++)
        if (text_equal(own[i].name, call->command->name))
            return own[i].run(call, err);
    return call->command->in_helper || call->command->helper
               ? hand_to_helper(call, err)
               : FAIL(err, "this is a helper; run berm itself");
}

/* With one of these closed, the next file that berm opens would take its place. */
static void fill_standard_descriptors(void)
{
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return;
}

int cli_main(char **argv, const struct implementation *own, size_t count)
{
    struct invocation call = {.argv = argv, .state = STATE_INIT};
    struct error err;

    fill_standard_descriptors();
    /* A parent that ignores this would leave berm no children to wait for. */
    signal(SIGCHLD, SIG_DFL);
    int result = argv[0] ? dispatch(&call, own, count, &err) : FAIL(&err, "there are no arguments");
    if (result == 0 && (fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE)
        result = FAIL_ERRNO(&err, "cannot write to standard output");
    if (result < 0) {
        say_error_with(&err, &call.details);
        if (call.status == 0)
            call.status = call.command && call.command->takes_command ? EXIT_SETUP : EXIT_REFUSED;
    }
    free(call.flags.items);
    strv_free(&call.names);
    strv_free(&call.rest);
    strv_free(&call.details);
    project_free(&call.project);
    state_close(&call.state);
    return call.status;
}
