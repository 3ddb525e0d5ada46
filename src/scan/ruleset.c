#include "scan/ruleset.h"

#include <sodium.h>
#include <yara.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "scan/decode.h"
#include "scan/kind.h"

#define SOURCE_MAX MIB
#define SOURCES_MAX 1000
#define COMPILED_MAX (256 * MIB)
#define CACHED_MAX 16
#define HASH_SIZE crypto_generichash_BYTES

/* `sources` has a path and a text for each file, and a NUL after each of those. */
static int add_file(const char *path, struct buf *sources, struct error *err)
{
    AUTO_BUF bytes = {0};
    AUTO_BUF text = {0};

    if (file_read(AT_FDCWD, path, SOURCE_MAX, &bytes) < 0)
        return FAIL_ERRNO(err, "cannot read the rules in %s", path);
    decode_encoding(buf_text(&bytes), bytes.len, &text);
    if (strlen(buf_text(&text)) != text.len)
        return FAIL(err, "%s is not the text of YARA rules", path);
    buf_add(sources, path, strlen(path) + 1);
    buf_add(sources, buf_text(&text), text.len + 1);
    return 0;
}

static int list_files(const char *path, struct strv *files, struct error *err)
{
    AUTO_FD dir = dir_open(path);
    AUTO_STRV names = {0};

    if (dir < 0)
        strv_add(files, path);
    else if (dir_list(dir, SOURCES_MAX, &names) < 0)
        return FAIL_ERRNO(err, "cannot list the rules in %s", path);
    STRV_EACH (name, &names)
        if (text_ends(name, ".yar") || text_ends(name, ".yara"))
            strv_add_owned(files, path_join(path, name));
    return 0;
}

struct complaint {
    const char *path;
    struct error *err;
    bool made;
};

static void complain(int level, const char *file, int line, const YR_RULE *rule,
                     const char *message, void *context)
{
    struct complaint *complaint = context;

    (void)file;
    (void)rule;
    if (level == YARA_ERROR_LEVEL_ERROR && !complaint->made)
        error_set(complaint->err, 0, "%s:%d: %s", complaint->path, line, message);
    complaint->made |= level == YARA_ERROR_LEVEL_ERROR;
}

static void compiler_release(YR_COMPILER **compiler)
{
    if (*compiler)
        yr_compiler_destroy(*compiler);
}

static int compile(const struct buf *sources, YR_RULES **compiled, struct error *err)
{
    AUTO(compiler_release) YR_COMPILER *compiler = NULL;
    struct complaint complaint = {.err = err};
    size_t offset = 0;

    if (yr_compiler_create(&compiler) != ERROR_SUCCESS)
        return FAIL(err, "cannot start YARA's compiler");
    yr_compiler_set_callback(compiler, complain, &complaint);
    /* The cache would not know when an included file changes. */
    yr_compiler_set_include_callback(compiler, NULL, NULL, NULL);
    while ((complaint.path = buf_next_field(sources, &offset)))
        if (yr_compiler_add_string(compiler, buf_next_field(sources, &offset), complaint.path) > 0)
            return complaint.made ? -1 : FAIL(err, "%s does not compile", complaint.path);
    return yr_compiler_get_rules(compiler, compiled) == ERROR_SUCCESS
               ? 0
               : FAIL(err, "the rules do not compile");
}

static void hash(const char *bytes, size_t len, unsigned char digest[HASH_SIZE])
{
    crypto_generichash(digest, HASH_SIZE, (const unsigned char *)bytes, len,
                       (const unsigned char *)YR_VERSION, strlen(YR_VERSION));
}

static size_t read_stream(void *bytes, size_t size, size_t count, void *file)
{
    return fread(bytes, size, count, file);
}

static size_t write_stream(const void *bytes, size_t size, size_t count, void *buf)
{
    buf_add(buf, bytes, size * count);
    return count;
}

/* YARA trusts what it loads, so a cached file ends in its hash. */
static bool load_cached(int cache, const char *name, YR_RULES **compiled)
{
    unsigned char digest[HASH_SIZE];
    AUTO_BUF bytes = {0};

    if (file_read_beneath(cache, name, COMPILED_MAX, &bytes) < 0 || bytes.len <= HASH_SIZE)
        return false;
    size_t len = bytes.len - HASH_SIZE;
    hash(bytes.data, len, digest);
    FILE *file =
        memcmp(digest, bytes.data + len, HASH_SIZE) ? NULL : fmemopen(bytes.data, len, "r");
    if (!file)
        return false;
    int result = yr_rules_load_stream(&(YR_STREAM){file, .read = read_stream}, compiled);
    fclose(file);
    return result == ERROR_SUCCESS;
}

static void store_cached(int cache, const char *name, YR_RULES *compiled)
{
    unsigned char digest[HASH_SIZE];
    AUTO_STRV older = {0};
    AUTO_BUF bytes = {0};

    if (yr_rules_save_stream(compiled, &(YR_STREAM){&bytes, .write = write_stream}) !=
        ERROR_SUCCESS)
        return;
    hash(bytes.data, bytes.len, digest);
    buf_add(&bytes, digest, HASH_SIZE);
    if (dir_list(cache, SOURCES_MAX, &older) < 0 || older.count >= CACHED_MAX)
        STRV_EACH (old, &older)
            unlinkat(cache, old, 0);
    file_replace(cache, name, bytes.data, bytes.len, false);
}

static int read_facts(const YR_RULE *rule, struct rule_facts *facts, struct error *err)
{
    const YR_META *meta;

    *facts = (struct rule_facts){text_copy(rule->identifier), "a rule of your own matches",
                                 SEVERITY_MEDIUM, KIND_ANY};
    for (char *at = facts->id; (at = strchr(at, '_'));)
        *at = '-';
    yr_rule_metas_foreach(rule, meta)
    {
        const char *text = meta->type == META_TYPE_STRING ? meta->string : "";

        if (text_equal(meta->identifier, "severity") && !severity_parse(text, &facts->severity))
            return FAIL(err, "its severity is not high, medium or low");
        if (text_equal(meta->identifier, "kinds") && !(facts->kinds = kinds_parse(text)))
            return FAIL(err,
                        "its kinds are not among skill, instructions, mcp, tools, code and text");
        if (words_have(WORDS("reason", "description"), meta->identifier) && *text)
            facts->reason = text;
        if (text_equal(meta->identifier, "secret"))
            facts->is_secret = *text || meta->integer;
    }
    return 0;
}

int ruleset_load(const struct strv *paths, int cache, struct ruleset *rules, struct error *err)
{
    unsigned char digest[HASH_SIZE];
    AUTO_BUF sources = {0};
    AUTO_STRV files = {0};
    const YR_RULE *rule;

    if (sodium_init() < 0 || yr_initialize() != ERROR_SUCCESS)
        return FAIL(err, "cannot start YARA");
    STRV_EACH (path, paths)
        TRY(list_files(path, &files, err));
    strv_sort(&files);
    STRV_EACH (path, &files)
        TRY(add_file(path, &sources, err));
    hash(buf_text(&sources), sources.len, digest);
    AUTO_FREE char *name = hex_encode(digest, sizeof(digest));
    if (cache < 0 || !load_cached(cache, name, &rules->compiled)) {
        TRY(compile(&sources, &rules->compiled, err));
        if (cache >= 0)
            store_cached(cache, name, rules->compiled);
    }
    yr_rules_foreach(rules->compiled, rule)
    {
        struct rule_facts *facts = APPEND(rules);

        if (!RULE_IS_PRIVATE(rule) && read_facts(rule, facts, err) < 0)
            return WRAP(err, "%s: the rule %s", rule->ns->name, rule->identifier);
    }
    return 0;
}

void ruleset_free(struct ruleset *rules)
{
    FOR_EACH (facts, rules)
        free(facts->id);
    free(rules->items);
    if (rules->compiled)
        yr_rules_destroy(rules->compiled);
    *rules = (struct ruleset){0};
}
