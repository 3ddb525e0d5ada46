#include "gateway/setup.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

const char *const gateway_root_bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    NULL,
};

void gateway_setup_encode(const struct gateway_setup *setup, struct message *message)
{
    const struct strv *const lists[] = {&setup->values, &setup->placeholders, &setup->published,
                                        &setup->proxy,  &setup->ssh_keys,     &setup->tape.rules};

    egress_encode(&setup->egress, message);
    for (size_t i = 0; i < COUNT(lists); i++)
        message_put_words(message, strv_words(lists[i]));
    message_put_text(message, setup->ssh_agent ? setup->ssh_agent : "");
    message_put_number(message, setup->tproxy);
    message_put_fd(message, setup->resolver);
    message_put_fd(message, setup->agent);
    message_put_fd(message, setup->authority);
    message_put_number(message, setup->tape.mode);
    message_put_number(message, setup->tape.resends);
    message_put_number(message, setup->tape.edited);
    message_put_fd(message, setup->tape.cassette);
    message_put_fd(message, setup->tape.notes);
}

int gateway_setup_decode(struct message *message, struct gateway_setup *setup, struct error *err)
{
    struct strv *const lists[] = {&setup->values, &setup->placeholders, &setup->published,
                                  &setup->proxy,  &setup->ssh_keys,     &setup->tape.rules};

    TRY(egress_decode(message, &setup->egress, err));
    for (size_t i = 0; i < COUNT(lists); i++)
        message_words(message, lists[i]);
    setup->ssh_agent = text_copy(message_text(message));
    setup->tproxy = message_number(message);
    setup->resolver = message_fd(message);
    setup->agent = message_fd(message);
    setup->authority = message_fd(message);
    setup->tape.mode = (enum tape_mode)message_number(message);
    setup->tape.resends = message_number(message);
    setup->tape.edited = message_number(message);
    setup->tape.cassette = message_fd(message);
    setup->tape.notes = message_fd(message);
    if (!message_is_valid(message) || setup->resolver < 0 ||
        setup->values.count != setup->egress.secrets.count ||
        setup->placeholders.count != setup->values.count || setup->proxy.count != PROXY_VARIABLES)
        return FAIL(err, "the gateway is not of the same version as berm");
    return 0;
}

void tape_setup_free(struct tape_setup *tape)
{
    fd_close(&tape->cassette);
    fd_close(&tape->notes);
    strv_free(&tape->rules);
}

void gateway_setup_free(struct gateway_setup *setup)
{
    STRV_EACH (value, &setup->values)
        explicit_bzero(value, strlen(value));
    egress_free(&setup->egress);
    strv_free(&setup->values);
    strv_free(&setup->placeholders);
    strv_free(&setup->published);
    strv_free(&setup->proxy);
    strv_free(&setup->ssh_keys);
    free(TAKE(setup->ssh_agent));
    fd_close(&setup->resolver);
    fd_close(&setup->agent);
    fd_close(&setup->authority);
    tape_setup_free(&setup->tape);
}
