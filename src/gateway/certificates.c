#include "gateway/certificates.h"

#include <openssl/pem.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/json.h"
#include "base/text.h"
#include "gateway/setup.h"

#define ROOTS_FILE_MAX (4 * MIB)

void certificates_free(struct certificates *list)
{
    FOR_EACH (certificate, list)
        buf_free(certificate);
    free(list->items);
}

static void add_once(struct certificates *list, const struct certificates *known,
                     const unsigned char *bytes, size_t len)
{
    struct buf given = {(char *)bytes, len};

    FOR_EACH (other, known)
        if (buf_equal(other, &given))
            return;
    buf_add(APPEND(list), bytes, len);
}

static bool is_certificate(const unsigned char *bytes, size_t len)
{
    X509 *parsed = d2i_X509(NULL, &bytes, (long)len);

    X509_free(parsed);
    return parsed;
}

/* Only certificates are taken, since such a file may hold a private key too. */
int certificates_read(const char *path, const struct certificates *known, struct certificates *list,
                      struct error *err)
{
    AUTO_BUF text = {0};
    char *name = NULL;
    char *header = NULL;
    unsigned char *bytes = NULL;
    long len = 0;
    size_t found = 0;

    if (file_read(AT_FDCWD, path, ROOTS_FILE_MAX, &text) < 0)
        return FAIL_ERRNO(err, "cannot read the root certificates in %s", path);
    BIO *source = BIO_new_mem_buf(buf_text(&text), (int)text.len);
    while (PEM_read_bio(source, &name, &header, &bytes, &len)) {
        /* The system's own are not parsed, which would take a while. */
        if (text_equal(name, PEM_STRING_X509) &&
            (known == list || is_certificate(bytes, (size_t)len))) {
            add_once(list, known, bytes, (size_t)len);
            found++;
        }
        OPENSSL_free(name);
        OPENSSL_free(header);
        OPENSSL_free(bytes);
    }
    BIO_free(source);
    if (found == 0 && !is_certificate((const unsigned char *)buf_text(&text), text.len))
        return FAIL(err, "%s holds no certificate in PEM or DER", path);
    if (found == 0)
        add_once(list, known, (const unsigned char *)text.data, text.len);
    return 0;
}

void certificates_write_pem(const struct buf *certificates, size_t count, struct buf *out)
{
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *encoded = base64_encode(certificates[i].data, certificates[i].len);

        buf_add_text(out, "-----BEGIN CERTIFICATE-----\n");
        for (size_t at = 0, len = strlen(encoded); at < len; at += 64)
            buf_printf(out, "%.64s\n", encoded + at);
        buf_add_text(out, "-----END CERTIFICATE-----\n");
    }
}

static void put_big_endian(struct buf *out, uint64_t number, size_t size)
{
    while (size-- > 0)
        buf_add_char(out, (char)(number >> 8 * size));
}

static void put_counted(struct buf *out, size_t size, const char *bytes, size_t len)
{
    put_big_endian(out, len, size);
    buf_add(out, bytes, len);
}

/* JKS, which every Java reads, and which unlike PKCS #12 OpenSSL 3.0 can mark as trusted. */
static void write_java_store(const struct certificates *const *lists, struct buf *out)
{
    static const char salt[] = "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";
    unsigned char digest[SHA_DIGEST_LENGTH];
    AUTO_BUF salted = {0};
    size_t count = 0;

    put_big_endian(out, 0xfeedfeed, 4);
    put_big_endian(out, 2, 4);
    put_big_endian(out, lists[0]->count + lists[1]->count, 4);
    for (size_t i = 0; i < 2; i++) {
        FOR_EACH (certificate, lists[i]) {
            AUTO_FREE char *alias = text_format("root-%zu", count++);

            put_big_endian(out, 2, 4); /* a trusted certificate */
            put_counted(out, 2, alias, strlen(alias));
            put_big_endian(out, 0, 8); /* its date */
            put_counted(out, 2, "X.509", 5);
            put_counted(out, 4, certificate->data, certificate->len);
        }
    }
    buf_add(&salted, salt, sizeof(salt) - 1);
    buf_add(&salted, out->data, out->len);
    EVP_Digest(salted.data, salted.len, digest, NULL, EVP_sha1(), NULL);
    buf_add(out, digest, sizeof(digest));
}

static void write_chromium_policy(const struct certificates *extras, struct buf *out)
{
    AUTO_STRV encoded = {0};

    FOR_EACH (certificate, extras)
        strv_add_owned(&encoded, base64_encode(certificate->data, certificate->len));
    AUTO_JSON *policy = json_pack("{so}", "CACertificates", json_report_list(&encoded));
    AUTO_FREE char *text = json_dumps(policy, 0);
    buf_add_text(out, text);
}

int certificates_publish(int dir, const struct certificates *system,
                         const struct certificates *extras)
{
    static const char *const names[] = {AUTHORITY_BUNDLE, AUTHORITY_EXTRAS, AUTHORITY_JAVA,
                                        AUTHORITY_CHROMIUM};
    struct buf files[COUNT(names)] = {0};
    AUTO_FD public = dir_make(dir, AUTHORITY_PUBLIC, 0755);
    int result = public < 0 ? -1 : 0;

    certificates_write_pem(system->items, system->count, &files[0]);
    certificates_write_pem(extras->items, extras->count, &files[0]);
    certificates_write_pem(extras->items, extras->count, &files[1]);
    write_java_store((const struct certificates *[]){system, extras}, &files[2]);
    write_chromium_policy(extras, &files[3]);
    for (size_t i = 0; i < COUNT(names); i++) {
        if (result == 0)
            result = file_create(public, names[i], files[i].data, files[i].len, 0644);
        buf_free(&files[i]);
    }
    return result;
}
