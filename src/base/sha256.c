#include "base/sha256.h"

#include <sodium.h>

#include "base/base64.h"

char *sha256_hex(const void *bytes, size_t len)
{
    unsigned char hash[crypto_hash_sha256_BYTES];

    crypto_hash_sha256(hash, bytes, len);
    return hex_encode(hash, sizeof(hash));
}
