/* The module that the tests run. Its arguments are actions, with commas between them. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

extern char **environ;

static int copy(FILE *from)
{
    if (!from)
        return -1;
    for (int byte; (byte = getc(from)) != EOF;)
        putchar(byte);
    return ferror(from) ? -1 : 0;
}

static int put(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");

    if (!file)
        return -1;
    fputs(text, file);
    return fclose(file);
}

static int list(const char *path)
{
    DIR *dir = opendir(path);

    if (!dir)
        return -1;
    for (const struct dirent *entry; (entry = readdir(dir));)
        puts(entry->d_name);
    return closedir(dir);
}

static int print(char *const *words)
{
    while (*words)
        puts(*words++);
    return 0;
}

static int hog(void)
{
    static char *volatile block;

    while ((block = malloc(MIB)))
        memset(block, 1, MIB);
    return -1;
}

static int act_on_path(const char *action, const char *path, const char *other)
{
    if (strcmp(action, "put") == 0 && other)
        return put(path, other);
    if (strcmp(action, "mv") == 0 && other)
        return rename(path, other);
    if (strcmp(action, "cat") == 0)
        return copy(fopen(path, "r"));
    if (strcmp(action, "ls") == 0)
        return list(path);
    if (strcmp(action, "mkdir") == 0)
        return mkdir(path, 0777);
    if (strcmp(action, "rm") == 0)
        return unlink(path);
    __builtin_trap();
}

static int act(const char *action, char *const *with)
{
    if (strcmp(action, "cat") == 0 && !with[0])
        return copy(stdin);
    if (strcmp(action, "echo") == 0)
        return print(with);
    if (strcmp(action, "env") == 0)
        return print(environ);
    if (strcmp(action, "hog") == 0)
        return hog();
    if (strcmp(action, "exit") == 0 && with[0])
        exit((int)strtol(with[0], NULL, 10));
    for (volatile int spin = strcmp(action, "spin") == 0; spin;)
        continue;
    return act_on_path(action, with[0] ? with[0] : "", with[0] ? with[1] : NULL);
}

int main(int argc, char **argv)
{
    for (int at = 1, end; at < argc; at = end + 1) {
        for (end = at; end < argc && strcmp(argv[end], ",") != 0;)
            end++;
        argv[end] = NULL;
        if (argv[at] && act(argv[at], argv + at + 1) < 0)
            fprintf(stderr, "%s %s: %s\n", argv[at], argv[at + 1], strerror(errno));
        fflush(stdout);
    }
    return 0;
}
