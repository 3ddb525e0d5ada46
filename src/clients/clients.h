/* The agents and editors that load MCP servers: where they keep things, and what they declare. */
#pragma once

#include "clients/document.h"

#define CLIENT_SERVERS_MAX 2000 /* in one file */

enum client_id {
    CLIENT_CLAUDE,
    CLIENT_CODEX,
    CLIENT_CURSOR,
    CLIENT_VSCODE,
    CLIENT_GEMINI,
    CLIENT_OPENCODE,
    CLIENT_COUNT,
};

struct client {
    const char *name; /* on the command line */
    const char *title;
    const char *maker;
    const char *program;
};

extern const struct client clients[CLIENT_COUNT];

enum client_holds {
    HOLDS_SERVERS = 1,
    HOLDS_SETTINGS = 2,
    HOLDS_INSTRUCTIONS = 4, /* a file, or a directory of them */
    HOLDS_SKILLS = 8,       /* a directory of directories, each with a SKILL.md */
};

struct client_file {
    enum client_id client;
    unsigned holds;
    bool in_project; /* else below the home directory */
    const char *path;
};

/* Ends with a NULL path. */
extern const struct client_file client_files[];

/* The row that `path` ends like, or NULL. For a directory's row, `path` may lie below it. */
const struct client_file *client_file_of(const char *path);

/* Where it is for this user, who may have set CLAUDE_CONFIG_DIR, CODEX_HOME or XDG_CONFIG_HOME. */
char *client_file_path(const struct client_file *file, const char *home, const char *workspace);

struct client_server {
    char *name;
    char *project; /* the directory that an entry of ~/.claude.json is for, or NULL */
    unsigned line;
    bool disabled;

    /* A local server has a command, and a remote one a URL. References to variables stay. */
    char *command;
    struct strv args;
    struct strv env; /* NAME=VALUE, or NAME for one that the client passes on */
    char *cwd;
    char *url;
    struct strv headers; /* NAME=VALUE; Codex's variables are spelt ${VAR} */
    bool signs_in;       /* it names OAuth settings, or a program that makes its headers */

    /* If it starts `berm mcp guard`, `command`, `args` and `url` are what the guard is given. */
    bool guarded;
    char *guard_name;
    struct strv guard_flags;

    struct strv path; /* to the entry, for document_set */
    json_t *entry;
};

struct client_servers {
    struct client_server *items;
    size_t count;
};

#define AUTO_CLIENT_SERVERS AUTO(client_servers_free) struct client_servers

/* Adds the servers of any client's file. An entry with neither command nor URL is passed over. */
int client_servers_read(struct client_servers *servers, enum document_format format,
                        const char *text, size_t len, struct error *err);
int client_servers_list(struct client_servers *servers, const struct document *document,
                        struct error *err);
void client_servers_free(struct client_servers *servers);

enum pinning {
    PINNING_LOCAL,    /* the command fetches no package */
    PINNING_EXACT,    /* one version, commit or digest */
    PINNING_FLOATING, /* whatever is published when it starts */
};

struct client_package {
    const char *ecosystem; /* "npm", "pypi", "docker" or "golang"; NULL if local */
    char *spec;            /* as written, with its version */
    enum pinning pinning;
};

/* What npx, uvx, docker and their kin would fetch. The caller frees `spec`. */
struct client_package client_package(const char *command, const struct strv *args);

/*
 * Whether an entry shows any credential. A server may still ask for OAuth when it is first used,
 * which no file tells.
 */
bool client_server_authenticates(const struct client_server *server);

/* Whether a variable, header, flag or parameter of this name is likely to hold a secret. */
bool client_name_is_secret(const char *name);
