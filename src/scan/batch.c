#include "scan/batch.h"

#include <string.h>

void batch_add(struct buf *batch, const struct piece *piece)
{
    uint64_t len = piece->len;

    buf_add_char(batch, (char)piece->type);
    buf_add(batch, piece->label, strlen(piece->label) + 1);
    buf_add(batch, &len, sizeof(len));
    buf_add(batch, piece->bytes ?: "", piece->len);
}

int batch_next(const struct buf *batch, size_t *offset, struct piece *piece, struct error *err)
{
    uint64_t len;

    if (*offset >= batch->len)
        return 0;
    const char *start = batch->data + *offset;
    size_t head = strlen(start) + 1 + sizeof(len);
    if (!*start || head > batch->len - *offset)
        return FAIL(err, "a piece has no head");
    memcpy(&len, start + head - sizeof(len), sizeof(len));
    if (len > batch->len - *offset - head)
        return FAIL(err, "a piece is cut short");
    *piece = (struct piece){(enum piece_type)(unsigned char)*start, start + 1, start + head, len};
    *offset += head + len;
    return 1;
}
