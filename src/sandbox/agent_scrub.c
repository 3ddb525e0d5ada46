/* Takes what looks like a credential out of an agent's settings. It goes by names, and can miss. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "clients/clients.h"
#include "policy/secret.h"
#include "sandbox/agent.h"

#define NAME_LEN_MAX 100
#define QUOTING " \t\"'\\"

static bool is_reference(const char *text)
{
    return text[0] == '$' || strstr(text, "${") || text_starts(text, "{env:");
}

static bool url_has_credential(const char *text)
{
    AUTO_URL_PARAMETER parameter = {0};
    const char *authority = strstr(text, "://");

    if (!authority || strpbrk(text, " \n"))
        return false;
    authority += strlen("://");
    /* On the web, a user without a password is a token. */
    if (memchr(authority, '@', strcspn(authority, "/?")) &&
        (authority[strcspn(authority, ":@")] == ':' || strstr(text, "https://")))
        return true;
    while (url_next_parameter(strchr(text, '?') ? strchr(text, '?') + 1 : NULL, &parameter))
        if (client_name_is_secret(parameter.name))
            return true;
    return false;
}

static bool is_secret_pair(const char *name, const char *value, size_t len)
{
    bool names_variable = strcasestr(name, "env_key") || text_ends(name, "_env_var");

    return (client_name_is_secret(name) || text_ends(name, "_PWD")) && !names_variable &&
           len >= SECRET_VALUE_MIN && strspn(value, "0123456789") < len && value[0] != '$';
}

/* Finds NAME=VALUE or NAME: VALUE anywhere in it, as in headers, JSON and connection strings. */
static bool has_secret_pair(const char *text)
{
    for (const char *sign = text; (sign = strpbrk(sign, "=:")); sign++) {
        const char *value = sign + 1 + strspn(sign + 1, QUOTING);
        const char *end = sign;
        size_t len = 0;

        while (end > text && strchr(QUOTING, end[-1]))
            end--;
        const char *start = end;
        while (start > text && end - start < NAME_LEN_MAX &&
               (isalnum((unsigned char)start[-1]) || strchr("_-", start[-1])))
            start--;
        while (len < NAME_LEN_MAX && !strchr("\n\";,", value[len]))
            len++;
        AUTO_FREE char *name = text_slice(start, (size_t)(end - start));
        AUTO_FREE char *piece = text_slice(value, len);
        if (is_secret_pair(name, piece, len))
            return true;
    }
    return false;
}

static bool looks_secret(const char *name, const json_t *value, bool for_program)
{
    const char *text = json_string_value(value);

    return text && !is_reference(text) &&
           (url_has_credential(text) || is_secret_pair(name, text, strlen(text)) ||
            (for_program && has_secret_pair(text)));
}

/*
 * `for_program` holds among variables and arguments. Elsewhere text is not searched, since to drop
 * a hook or a rule of permission would weaken the agent's own guards.
 */
static void scrub(json_t *value, bool for_program, struct strv *names)
{
    const char *key;
    json_t *item;
    void *next;

    json_object_foreach_safe(value, next, key, item)
    {
        scrub(item,
              for_program || words_have(WORDS("env", "environment", "set", "args", "command"), key),
              names);
        if (!looks_secret(key, item, for_program))
            continue;
        strv_add_once(names, key);
        json_object_del(value, key);
    }
    /* In a list, what is taken out leaves an empty word. */
    for (size_t index = json_array_size(value); index-- > 0;) {
        const char *before = index ? json_string_value(json_array_get(value, index - 1)) : NULL;
        const char *word = json_string_value(item = json_array_get(value, index));
        const char *flag = before && before[0] == '-' && word && word[0] != '-' ? before : "";

        scrub(item, for_program, names);
        if (!looks_secret(flag, item, for_program))
            continue;
        strv_add_once(names, "an argument");
        json_string_set(item, "");
    }
}

void agent_scrub_settings(json_t *settings, struct strv *names)
{
    scrub(settings, false, names);
}
