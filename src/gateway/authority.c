#include "gateway/authority.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/text.h"
#include "gateway/certificates.h"
#include "gateway/setup.h"

#define AUTHORITY_DAYS 3650
#define LEAF_DAYS 90

EVP_PKEY *authority_new_key(void)
{
    return EVP_EC_gen("P-256");
}

static bool extend(X509 *certificate, X509 *issuer, int id, const char *value)
{
    X509V3_CTX context = {0};

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, id, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

/* Without an issuer it is the authority itself. Python's strict checks want all these extensions.
 */
static X509 *sign(X509 *issuer, EVP_PKEY *issuer_key, EVP_PKEY *key, const char *name,
                  const char *alternatives)
{
    X509 *made = X509_new();
    X509 *signer = issuer ? issuer : made;
    uint64_t serial = 0;
    bool done =
        made && key && RAND_bytes((unsigned char *)&serial, sizeof(serial)) == 1 &&
        X509_set_version(made, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial >> 1 | 1) &&
        X509_time_adj_ex(X509_getm_notBefore(made), -1, 0, NULL) &&
        X509_time_adj_ex(X509_getm_notAfter(made), issuer ? LEAF_DAYS : AUTHORITY_DAYS, 0, NULL) &&
        X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                   (const unsigned char *)name, (int)LESSER(strlen(name), 64), -1,
                                   0) &&
        X509_set_issuer_name(made, X509_get_subject_name(signer)) && X509_set_pubkey(made, key) &&
        extend(made, signer, NID_basic_constraints,
               issuer ? "critical,CA:FALSE" : "critical,CA:TRUE,pathlen:0") &&
        extend(made, signer, NID_key_usage,
               issuer ? "critical,digitalSignature" : "critical,keyCertSign,cRLSign") &&
        extend(made, signer, NID_subject_key_identifier, "hash") &&
        (!issuer || (extend(made, signer, NID_authority_key_identifier, "keyid") &&
                     extend(made, signer, NID_ext_key_usage, "serverAuth") &&
                     extend(made, signer, NID_subject_alt_name, alternatives))) &&
        X509_sign(made, issuer_key, EVP_sha256());

    if (!done)
        X509_free(TAKE(made));
    return made;
}

X509 *authority_issue(X509 *authority, EVP_PKEY *authority_key, EVP_PKEY *key,
                      const struct host *host)
{
    AUTO_FREE char *names = host_is_localhost(host)
                                ? text_copy("DNS:localhost,IP:127.0.0.1,IP:::1")
                                : text_format("%s:%s", host->is_address ? "IP" : "DNS", host->name);

    return sign(authority, authority_key, key, host->name, names);
}

/* The first of `extras` becomes the new authority's certificate. */
static bool make_authority(const char *id, struct certificates *extras, struct buf *private)
{
    AUTO_FREE char *name = text_format("berm sandbox %s", id);
    EVP_PKEY *key = authority_new_key();
    X509 *certificate = sign(NULL, key, key, name, NULL);
    BIO *pem = BIO_new(BIO_s_secmem());
    unsigned char *bytes = NULL;
    char *text = NULL;
    int len = certificate ? i2d_X509(certificate, &bytes) : 0;
    bool made = len > 0 && PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL);

    if (made) {
        long text_len = BIO_get_mem_data(pem, &text);

        buf_free(extras->items);
        buf_add(extras->items, bytes, (size_t)len);
        buf_add(private, text, (size_t)text_len);
        certificates_write_pem(extras->items, extras->count, private);
    }
    OPENSSL_free(bytes);
    BIO_free(pem);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return made;
}

static int mint_one(int pool, const struct certificates *system, struct certificates *extras,
                    struct error *err)
{
    unsigned char random[8] = {0};
    AUTO_BUF private = {0};

    RAND_bytes(random, sizeof(random));
    AUTO_FREE char *id = hex_encode(random, sizeof(random));
    AUTO_FREE char *unfinished = text_format(".%s", id);
    if (!make_authority(id, extras, &private))
        return FAIL(err, "OpenSSL cannot make a certificate authority");
    AUTO_FD dir = dir_make(pool, unfinished, 0700);
    if (dir < 0 || file_create(dir, AUTHORITY_KEY, private.data, private.len, 0600) < 0 ||
        certificates_publish(dir, system, extras) < 0 || renameat(pool, unfinished, pool, id) < 0)
        return FAIL_ERRNO(err, "cannot store a certificate authority");
    return 0;
}

int authority_mint(int pool, unsigned count, const struct strv *roots, struct error *err)
{
    AUTO_CERTIFICATES system = {0};
    AUTO_CERTIFICATES extras = {0};

    for (const char *const *path = gateway_root_bundles; *path && system.count == 0; path++)
        certificates_read(*path, &system, &system, err);
    APPEND(&extras);
    STRV_EACH (path, roots)
        TRY(certificates_read(path, &system, &extras, err));
    while (count-- > 0)
        TRY(mint_one(pool, &system, &extras, err));
    return 0;
}
