#include "assess/bom.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/text_at.h"
#include "sandbox/images.h"
#include "sandbox/pins.h"
#include "sandbox/presets.h"

static void set_text(json_t *object, const char *key, const char *text)
{
    if (text && *text)
        json_object_set_new(object, key, json_report_text(text));
}

void bom_note(json_t *item, const char *name, const char *value)
{
    json_t *properties = json_object_get(item, "properties"), *other;
    size_t index;

    if (!value)
        return;
    AUTO_JSON *property =
        json_pack("{ss+so}", "name", "berm:", name, "value", json_report_text(value));
    json_array_foreach (properties, index, other)
        if (json_equal(other, property))
            return;
    json_array_append(properties, property);
}

void bom_hash(json_t *item, const char *hash)
{
    if (hash && strlen(hash) == 64 && strspn(hash, "0123456789abcdef") == 64)
        json_object_set_new(item, "hashes",
                            json_pack("[{ssss}]", "alg", "SHA-256", "content", hash));
}

static json_t *find_item(json_t *items, const char *kind, const char *id, const char *name)
{
    AUTO_FREE char *spelt = text_format("%s:%s", kind, id);
    AUTO_JSON *reference = json_store_text(spelt);
    json_t *item = json_object_get(items, json_string_value(reference));

    if (item)
        return item;
    item =
        json_pack("{sOsos[]}", "bom-ref", reference, "name", json_report_text(name), "properties");
    bom_note(item, "kind", kind);
    json_object_set_new(items, json_string_value(reference), item);
    return item;
}

json_t *bom_component(struct bom *bom, const char *type, const char *kind, const char *id,
                      const char *name)
{
    json_t *item = find_item(bom->components, kind, id, name);

    set_text(item, "type", type);
    return item;
}

static void add_secret(struct bom *bom, const char *name, const char *holder)
{
    json_t *item = bom_component(bom, "cryptographic-asset", "secret", name, name);

    json_object_set_new(item, "cryptoProperties",
                        json_pack("{sss{ss}}", "assetType", "related-crypto-material",
                                  "relatedCryptoMaterialProperties", "type", "credential"));
    bom_note(item, "used-by", holder);
}

/* Of NAME=VALUE, or NAME. */
static void add_secrets(struct bom *bom, const struct strv *entries, bool all, const char *holder)
{
    STRV_EACH (entry, entries) {
        AUTO_FREE char *name = text_slice(entry, strcspn(entry, "="));

        if (all || client_name_is_secret(name))
            add_secret(bom, name, holder);
    }
}

static void add_rules(struct bom *bom, const struct rules *rules, const char *verdict,
                      const char *holder)
{
    FOR_EACH (rule, rules) {
        AUTO_STRV words = {0};

        strv_split(&words, rule->text, " ");
        const char *host = rule->target == TARGET_HOST ? rule->host.name
                                                       : words.items[rule->methods.count ? 1 : 0];
        json_t *item = find_item(bom->services, "host", host, host);
        bom_note(item, verdict, rule->text);
        bom_note(item, "preset", rule->preset);
        bom_note(item, "models-of", exposure_model_maker(rule));
        bom_note(item, "used-by", holder);
    }
}

/* Only its origin, since some servers have their token in the path. */
static void add_url(struct bom *bom, json_t *user, const char *text)
{
    AUTO_URL url = {0};
    struct error ignored;

    if (!text || url_parse(text, "", &url, &ignored) < 0)
        return;
    AUTO_FREE char *origin =
        text_format("%s://%s", url.scheme, host_format(&url.host, url.port).text);
    bom_note(user, "origin", origin);
    bom_note(find_item(bom->services, "host", url.host.name, url.host.name), "used-by",
             text_at(user, "bom-ref"));
}

static void add_package(json_t *item, const char *command, const struct strv *args)
{
    struct client_package package = client_package(command, args);
    AUTO_FREE char *spec = package.spec;
    AUTO_FREE char *program = command ? text_slice(command, strcspn(command, " ")) : NULL;
    AUTO_BUF purl = {0};

    bom_note(item, "command", program);
    if (!spec)
        return;
    AUTO_FREE char *shown = strstr(spec, "://") ? config_mask(NULL, spec) : text_copy(spec);
    bom_note(item, "package", shown);
    bom_note(item, "pinned", package.pinning == PINNING_EXACT ? "true" : "false");
    if (text_equal(package.ecosystem, "docker") || strchr(spec, ':'))
        return;
    AUTO_FREE char *name = text_slice(spec, 1 + strcspn(spec + 1, "@=<>~![#"));
    const char *mark = GREATER(strrchr(spec, '@') ? strrchr(spec, '@') : spec,
                               strrchr(spec, '=') ? strrchr(spec, '=') : spec);
    buf_printf(&purl, "pkg:%s/", package.ecosystem);
    url_encode(&purl, name, "/");
    if (package.pinning == PINNING_EXACT && mark > spec) {
        set_text(item, "version", mark + 1);
        buf_add_char(&purl, '@');
        url_encode(&purl, mark + 1, "");
    }
    set_text(item, "purl", buf_text(&purl));
}

static void add_pin(struct bom *bom, json_t *item, const char *name)
{
    AUTO_JSON *pin = NULL;
    struct error err;
    const char *tool;
    json_t *value;

    if (mcp_server_check_name(name, &err) < 0 ||
        pin_read(bom->exposure->state, name, &pin, &err) < 0) {
        strv_add(&bom->gaps, err.text);
        return;
    }
    const json_t *package = json_object_get(pin, "package");
    if (text_equal(text_at(package, "kind"), "remote"))
        add_url(bom, item, text_at(package, "name"));
    else if (text_equal(text_at(package, "kind"), "npm"))
        bom_note(item, "pinned-package", text_at(package, "name"));
    set_text(item, "version", text_at(package, "version"));
    bom_hash(item, text_at(package, "checksum"));
    json_object_foreach (json_object_get(pin, "tools"), tool, value)
        bom_note(item, "tool", tool);
    if (json_object_size(json_object_get(pin, "withheld")))
        bom_note(item, "withheld", "true");
}

static void add_client_server(struct bom *bom, const struct config *config,
                              const struct client_server *server)
{
    AUTO_FREE char *id =
        text_format("%s#%s%s%s", config->path, server->project ? server->project : "",
                    server->project ? "#" : "", server->name);
    json_t *item = bom_component(bom, "application", "mcp-server", id, server->name);

    bom_note(item, "client", clients[config->file->client].name);
    bom_note(item, "path", config->path);
    bom_note(item, "project", server->project);
    bom_note(item, "guarded", server->guarded ? "true" : "false");
    bom_note(item, "disabled", server->disabled ? "true" : NULL);
    add_package(item, server->command, &server->args);
    add_url(bom, item, server->url);
    add_secrets(bom, &server->env, false, text_at(item, "bom-ref"));
    add_secrets(bom, &server->headers, false, text_at(item, "bom-ref"));
    if (server->guard_name)
        add_pin(bom, item, server->guard_name);
}

static void add_declared_server(struct bom *bom, const struct mcp_server *server)
{
    json_t *item = bom_component(bom, "application", "mcp-server", server->name, server->name);
    const char *reference = text_at(item, "bom-ref");
    const struct strv *argv = &server->command;
    AUTO_STRV plain = {0};
    AUTO_EGRESS egress = {0};
    AUTO_REGISTRIES registries = {0};
    struct error err;

    bom_note(item, "declared", "true");
    bom_note(item, "guarded", "true");
    if (argv->count)
        add_package(item, argv->items[0], &(struct strv){argv->items + 1, argv->count - 1});
    add_url(bom, item, server->url);
    add_pin(bom, item, server->name);
    exposure_plain_secrets(server->policy.settings, &plain);
    if (server->token)
        strv_add(&plain, server->token);
    STRV_EACH (header, &server->headers)
        strv_add(&plain, strchr(header, '=') + 1);
    add_secrets(bom, &plain, true, reference);
    add_secrets(bom, &server->policy.settings[KEY_SECRETS].list, true, reference);
    STRV_EACH (entry, &server->policy.settings[KEY_ALLOW].list)
        if (presets_add_allowed(bom->exposure->state, bom->exposure->project->workspace, entry,
                                &egress, &registries, &err) < 0)
            strv_add(&bom->gaps, err.text);
    add_rules(bom, &egress.lists[LIST_ALLOW], "allow", reference);
}

static void add_servers(struct bom *bom)
{
    AUTO_STRV pins = {0}, listed = {0};

    FOR_EACH (config, &bom->exposure->configs)
        FOR_EACH (server, &config->servers) {
            add_client_server(bom, config, server);
            strv_add(&listed, server->guard_name ? server->guard_name : "");
        }
    FOR_EACH (server, &bom->exposure->servers)
        add_declared_server(bom, server);
    pins_list(bom->exposure->state, &pins);
    STRV_EACH (name, &pins)
        if (!strv_has(&listed, name))
            add_pin(bom, bom_component(bom, "application", "mcp-server", name, name), name);
}

static void add_models(struct bom *bom, json_t *agent, const json_t *settings)
{
    for (const char *const *key = WORDS("model", "small_model", "review_model", "ANTHROPIC_MODEL");
         *key; key++) {
        const json_t *model = json_object_get(settings, *key);
        const char *name =
            json_is_object(model) ? text_at(model, "name") : json_string_value(model);

        if (name && *name)
            bom_note(bom_component(bom, "machine-learning-model", "model", name, name), "used-by",
                     text_at(agent, "bom-ref"));
    }
    add_url(bom, agent, text_at(settings, "base_url"));
    add_url(bom, agent, text_at(settings, "ANTHROPIC_BASE_URL"));
}

static json_t *add_agent(struct bom *bom, enum client_id id)
{
    json_t *item = bom_component(bom, "application", "agent", clients[id].name, clients[id].title);

    set_text(item, "publisher", clients[id].maker);
    return item;
}

/* From the package.json of an agent that npm installed. */
static void add_version(json_t *agent, const char *program)
{
    AUTO_FREE char *path = path_resolve(program);

    for (int level = 0; level < 3 && strstr(path, "/node_modules/"); level++) {
        *strrchr(path, '/') = '\0';
        AUTO_FREE char *manifest = path_join(path, "package.json");
        AUTO_BUF text = {0};

        if (file_read(AT_FDCWD, manifest, MIB, &text) < 0)
            continue;
        AUTO_JSON *package = json_loads(buf_text(&text), 0, NULL);
        set_text(agent, "version", text_at(package, "version"));
        return;
    }
}

static void add_agents(struct bom *bom)
{
    const char *search = getenv("PATH"), *name;
    json_t *inner;

    for (enum client_id id = 0; id < CLIENT_COUNT; id++) {
        AUTO_FREE char *program = process_find(clients[id].program, search ? search : SYSTEM_PATH);

        if (!program)
            continue;
        bom_note(add_agent(bom, id), "program", program);
        add_version(add_agent(bom, id), program);
    }
    FOR_EACH (config, &bom->exposure->configs) {
        json_t *agent = add_agent(bom, config->file->client), *root = config->document.root;

        bom_note(agent, "path", config->path);
        if (config->problem)
            strv_printf(&bom->gaps, "%s: %s", config->path, config->problem);
        add_models(bom, agent, root);
        add_models(bom, agent, json_object_get(root, "env"));
        for (const char *const *key = WORDS("profiles", "model_providers", "agent"); *key; key++)
            json_object_foreach (json_object_get(root, *key), name, inner)
                add_models(bom, agent, inner);
    }
}

static void add_images(struct bom *bom)
{
    AUTO_STRV names = {0};

    images_list(bom->exposure->state, &names);
    STRV_EACH (name, &names) {
        json_t *item = bom_component(bom, "container", "image", name, name);
        AUTO_IMAGE image = {0};
        struct error err;

        if (image_find(bom->exposure->state, name, &image, &err) < 0)
            strv_add(&bom->gaps, err.text);
        else if (image.digest && text_starts(image.digest, "sha256:"))
            bom_hash(item, strchr(image.digest, ':') + 1);
    }
}

static void add_policy(struct bom *bom)
{
    const struct egress *egress = &bom->exposure->egress;
    AUTO_STRV plain = {0};

    add_rules(bom, &egress->lists[LIST_ALLOW], "allow", "policy");
    add_rules(bom, &egress->lists[LIST_ASK], "ask", "policy");
    FOR_EACH (secret, &egress->secrets) {
        add_secret(bom, secret->name, "policy");
        add_rules(bom, &secret->hosts, "gets-secret", "policy");
    }
    exposure_plain_secrets(bom->exposure->project->policy.settings, &plain);
    add_secrets(bom, &plain, true, "policy");
}

static json_t *values_of(json_t *items)
{
    json_t *list = json_array(), *item;
    const char *key;

    json_object_foreach (items, key, item)
        json_array_append(list, item);
    json_decref(items);
    return list;
}

static json_t *serial_number(void)
{
    unsigned char bytes[16];

    randombytes_buf(bytes, sizeof(bytes));
    AUTO_FREE char *hex = hex_encode(bytes, sizeof(bytes));
    return json_sprintf("urn:uuid:%.8s-%.4s-4%.3s-8%.3s-%.12s", hex, hex + 8, hex + 13, hex + 17,
                        hex + 20);
}

json_t *bom_make(struct bom *bom)
{
    bom->components = json_object();
    bom->services = json_object();
    add_agents(bom);
    add_servers(bom);
    bom_add_skills(bom);
    add_images(bom);
    add_policy(bom);

    json_t *metadata =
        json_pack("{sss{s[{ssssss}]}s{ssso}s[]}", "timestamp", units_iso_time(clock_wall()).text,
                  "tools", "components", "type", "application", "name", "berm", "version",
                  BERM_VERSION, "component", "type", "application", "name",
                  json_report_text(path_name(bom->exposure->project->workspace)), "properties");
    STRV_EACH (gap, &bom->gaps)
        bom_note(metadata, "unread", gap);
    return json_pack("{sssssosisososo}", "bomFormat", "CycloneDX", "specVersion", "1.6",
                     "serialNumber", serial_number(), "version", 1, "metadata", metadata,
                     "components", values_of(TAKE(bom->components)), "services",
                     values_of(TAKE(bom->services)));
}
