/*
 * The terminals of an older gVisor pass every key on as it is. Under gVisor the agent therefore
 * turns keys into signals and edits lines itself, and the kernel sees only finished ones.
 */
#include <signal.h>
#include <string.h>

#include "base/keyboard.h"
#include "guest/agent.h"

#define LINE_MAX_LEN 4095

struct typing {
    struct agent *agent;
    struct tunnel_stream *stream;
    struct termios modes;
    struct buf echo;
};

void terminal_signal(struct agent *agent, uint32_t command, int number)
{
    AUTO_MESSAGE message = {.type = MSG_SIGNAL, .id = command};

    message_put_number(&message, (uint64_t)number);
    message_put_number(&message, SIGNAL_TO_FOREGROUND);
    outbox_add(&agent->to_init, &message);
}

static bool is_key(const struct typing *typing, int which, char byte)
{
    return byte && typing->modes.c_cc[which] == (cc_t)byte;
}

static bool is_control(char byte)
{
    return (unsigned char)byte < ' ' && byte != '\t' && byte != '\n';
}

static void show(struct typing *typing, char byte)
{
    if (is_control(byte))
        buf_printf(&typing->echo, "^%c", byte + '@');
    else if (byte == '\n')
        buf_add_text(&typing->echo, "\r\n");
    else
        buf_add_char(&typing->echo, byte);
}

/* It has been echoed already. */
static void hand_over(struct typing *typing)
{
    struct tunnel_stream *stream = typing->stream;
    struct termios silent = typing->modes;

    silent.c_lflag &= ~(tcflag_t)ECHO;
    if (stream->line.len > 0 && tcsetattr(stream->fd, TCSANOW, &silent) == 0) {
        /* As on any terminal, what finds no room is lost. */
        if (write(stream->fd, stream->line.data, stream->line.len) < 0)
            buf_add_char(&typing->echo, '\a');
        tcsetattr(stream->fd, TCSANOW, &typing->modes);
    }
    buf_free(&stream->line);
}

static void erase_character(struct typing *typing)
{
    struct buf *line = &typing->stream->line;
    size_t len = line->len - 1;

    while (len > 0 && (line->data[len] & 0xc0) == 0x80)
        len--;
    buf_add_text(&typing->echo, is_control(line->data[len]) ? "\b\b  \b\b" : "\b \b");
    buf_set_len(line, len);
}

/* Returns whether the byte was a key that erases. */
static bool erase(struct typing *typing, char byte)
{
    const struct buf *line = &typing->stream->line;
    bool word = is_key(typing, VWERASE, byte);
    bool all = is_key(typing, VKILL, byte);
    bool one = is_key(typing, VERASE, byte);

    if (one && line->len > 0)
        erase_character(typing);
    while (line->len > 0 && (all || (word && line->data[line->len - 1] == ' ')))
        erase_character(typing);
    while (line->len > 0 && word && line->data[line->len - 1] != ' ')
        erase_character(typing);
    return one || word || all;
}

static void type(struct typing *typing, char byte)
{
    struct buf *line = &typing->stream->line;
    bool edits = typing->modes.c_lflag & ICANON;
    int number = keyboard_signal(&typing->modes, (cc_t)byte);

    if (number) {
        if (edits)
            buf_free(line);
        show(typing, byte);
        terminal_signal(typing->agent, typing->stream->command, number);
        return;
    }
    if (edits && erase(typing, byte))
        return;
    if (byte == '\r' && typing->modes.c_iflag & ICRNL)
        byte = '\n';
    bool ends_input = edits && is_key(typing, VEOF, byte);
    bool ends_line = edits && (byte == '\n' || ends_input);
    if (edits && !ends_line && line->len >= LINE_MAX_LEN)
        return;
    buf_add_char(line, byte);
    if (!ends_input)
        show(typing, byte);
    if (ends_line)
        hand_over(typing);
}

bool terminal_take_keys(void *agent, struct tunnel_stream *stream, const struct buf *keys)
{
    struct typing typing = {agent, stream};

    if (!stream->command || stream->ways != TUNNEL_BOTH || tcgetattr(stream->fd, &typing.modes) < 0)
        return false;
    bool plain = !(typing.modes.c_lflag & ICANON) && stream->line.len == 0;
    for (size_t i = 0; plain && i < keys->len; i++)
        plain = !keyboard_signal(&typing.modes, (cc_t)keys->data[i]);
    if (plain)
        return false;
    for (size_t i = 0; i < keys->len; i++)
        type(&typing, keys->data[i]);
    if (!(typing.modes.c_lflag & ICANON))
        hand_over(&typing);
    if (typing.modes.c_lflag & ECHO)
        tunnel_insert(&typing.agent->tunnel, stream, &typing.echo);
    buf_free(&typing.echo);
    return true;
}
