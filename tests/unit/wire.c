#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "unit.h"
#include "wire/protocol.h"

/* What message_receive makes of these bytes. */
static int receive(const void *bytes, size_t len, struct error *err)
{
    AUTO_MESSAGE message = {0};
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    AUTO_FD reader = ends[0];
    assert_int_equal(fd_write_all(ends[1], bytes, len), 0);
    close(ends[1]);
    return message_receive(reader, &message, err);
}

static void make_request(struct message *message)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;

    strv_add_words(&request.argv, WORDS("echo", ""));
    request.dir = text_copy("/tmp");
    request.stdio[1] = fd_copy(STDOUT_FILENO);
    request.size.ws_col = 80;
    spawn_request_encode(&request, message);
}

TEST(a_request_arrives_with_its_descriptors)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {.id = 7};
    struct error err;
    int ends[2];

    make_request(&message);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(message_send(ends[0], &message, &err), 0);
    assert_int_equal(message_receive(ends[1], &message, &err), 1);
    assert_int_equal(message.id, 7);
    assert_int_equal(spawn_request_decode(&message, &request, &err), 0);
    assert_int_equal(request.argv.count, 2);
    assert_string_equal(request.dir, "/tmp");
    assert_true(request.stdio[0] < 0 && request.stdio[1] > 2 && request.size.ws_col == 80);
}

TEST(bad_frames_are_refused_before_their_body_is_read)
{
    struct error err;

    assert_int_equal(receive("", 0, &err), 0);
    assert_int_equal(receive((uint32_t[]){1, 0, 0, 0}, 16, &err), 1);
    assert_int_equal(receive((uint32_t[]){1, 0, 0, 0}, 15, &err), -1);
    assert_int_equal(receive((uint32_t[]){1, 0, 0, 9, 0}, 20, &err), -1);
    assert_int_equal(receive((uint32_t[]){1, 0, 1, 0}, 16, &err), -1);
    assert_int_equal(receive((uint32_t[]){1, 0, 0, MESSAGE_MAX + 1}, 16, &err), -1);
    assert_non_null(strstr(err.text, "malformed"));
}

TEST(a_request_that_is_cut_short_anywhere_is_refused)
{
    for (size_t cut = 1;; cut++) {
        AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
        AUTO_MESSAGE message = {0};
        struct error err;

        make_request(&message);
        if (cut > message.body.len)
            break;
        buf_set_len(&message.body, message.body.len - cut);
        /* An earlier release sends it without its last two numbers. */
        assert_int_equal(spawn_request_decode(&message, &request, &err), cut == 16 ? 0 : -1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_arrives_with_its_descriptors),
        cmocka_unit_test(bad_frames_are_refused_before_their_body_is_read),
        cmocka_unit_test(a_request_that_is_cut_short_anywhere_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
