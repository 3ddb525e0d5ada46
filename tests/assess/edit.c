/*
 * Drives clients/document.h for test_documents.py. Each line in is {name, text} with an optional
 * path and value, and each line out is {value, text} or {error}.
 */
#include <stdio.h>
#include <string.h>

#include "clients/document.h"

static int run(const json_t *request, struct document *document, struct error *err)
{
    const char *text = json_string_value(json_object_get(request, "text"));
    const char *name = json_string_value(json_object_get(request, "name"));
    const json_t *keys = json_object_get(request, "path");
    AUTO_STRV path = {0};

    TRY(document_read(document, document_format_of(name), text, strlen(text), err));
    for (size_t i = 0; i < json_array_size(keys); i++)
        strv_add(&path, json_string_value(json_array_get(keys, i)));
    if (path.count)
        TRY(document_set(document, strv_words(&path), json_object_get(request, "value"), err));
    return document_apply(document, err);
}

int main(void)
{
    for (;;) {
        AUTO_JSON *request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL);
        AUTO_DOCUMENT document = {0};
        struct error err;

        if (!request)
            return 0;
        AUTO_JSON *reply =
            run(request, &document, &err) < 0
                ? json_pack("{ss}", "error", err.text)
                : json_pack("{sOss}", "value", document.root, "text", buf_text(&document.text));
        json_dumpf(reply, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
    }
}
