/* Reading lines of text, and escaping them for display. */
#include "common/text.h"
#include "common/escape.h"
#include "common/utf8.h"
#include "tests/support/harness.h"
#include "tests/support/memory_search.h"

#include <iconv.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void free_text(void *text)
{
    text_free(text);
}

static struct text *deferred(struct text *text)
{
    CHECK(text != NULL);
    test_defer(free_text, text);
    return text;
}

static void check_next(struct text *text, enum text_status status, uint64_t number, const char *expected)
{
    struct text_line line;

    CHECK_EQ(text_next_line(text, &line), status);
    CHECK_EQ(line.number, number);
    CHECK_STR(line.data, expected);
    CHECK_EQ(line.size, strlen(expected));
}

static struct text *text_encoded(const char *encoding, char *utf8)
{
    size_t left = strlen(utf8);
    size_t room = 2 * left;
    char *start = test_alloc(room);
    char *end = start;
    iconv_t converter = iconv_open(encoding, "UTF-8");

    CHECK_EQ(iconv(converter, &utf8, &left, &end, &room), 0);
    iconv_close(converter);
    return deferred(text_from_memory(start, (size_t)(end - start), 100));
}

TEST(every_way_of_saving_reads_the_same)
{
    static const char *const encodings[] = { "UTF-8", "UTF-16LE", "UTF-16BE" };
    static const char *const line_ends[] = { "\n", "\r\n", "\r" };

    for (size_t form = 0; form < 3 * 3 * 2 * 2; form++) {
        const char *end = line_ends[form / 3 % 3];
        const char *mark = form % 3 > 0 || form / 9 % 2 ? "\ufeff" : "";
        struct text *text =
            text_encoded(encodings[form % 3], test_format("%s \tone two %s%s%sé 鍵 🔑%s", mark, end, end, mark,
                                                          form / 18 ? end : ""));

        test_context("form %zu", form);
        check_next(text, TEXT_LINE, 1, "one two");
        check_next(text, TEXT_LINE, 2, "");
        check_next(text, TEXT_LINE, 3, "é 鍵 🔑");
        check_next(text, TEXT_END, 4, "");
    }
}

TEST(utf16_without_a_mark_is_not_text)
{
    check_next(text_encoded("UTF-16LE", test_format("one\n")), TEXT_BINARY, 1, "");
    check_next(text_encoded("UTF-16BE", test_format("one\n")), TEXT_BINARY, 1, "");
}

/* The lines are enough for a buffer to end at each of their bytes. */
TEST(lines_are_whole_across_buffers)
{
    enum { LINES = 70000 };
    static const char *const encodings[] = { "UTF-8", "UTF-16LE" };
    char *all = test_alloc(LINES * strlen("ab é🔑yz\r\n") + sizeof(TEXT_UTF8_MARK));
    char *end = stpcpy(all, TEXT_UTF8_MARK);

    for (size_t i = 0; i < LINES; i++)
        end = stpcpy(end, "ab é🔑yz\r\n");
    for (size_t form = 0; form < TEST_COUNT(encodings); form++) {
        struct text *text = text_encoded(encodings[form], all);

        for (size_t i = 1; i <= LINES; i++)
            check_next(text, TEXT_LINE, i, "ab é🔑yz");
        check_next(text, TEXT_END, LINES + 1, "");
    }
}

TEST(pasted_spaces_are_trimmed_and_letters_that_end_alike_are_not)
{
    char pasted[] = "\u00a0 \u3000voil\u00e0\u200b\u00a0", blank[] = "\u202f\t";

    CHECK(strcmp(text_trim(pasted), "voil\u00e0") == 0);
    CHECK(text_trim(blank)[0] == '\0');
}

TEST(reading_goes_on_after_a_bad_line)
{
    static const char narrow[] = "abcd\nabcde\r\na\0b\nlast";
    static const char wide[] = "\xff\xfe\x00\xd8\n\0\x00\xdc\n\0k\0\n\0k";
    struct text *text = deferred(text_from_memory(narrow, sizeof(narrow) - 1, 4));

    check_next(text, TEXT_LINE, 1, "abcd");
    check_next(text, TEXT_TOO_LONG, 2, "");
    check_next(text, TEXT_BINARY, 3, "");
    check_next(text, TEXT_LINE, 4, "last");

    text = deferred(text_from_memory(wide, sizeof(wide) - 1, 4));
    check_next(text, TEXT_BINARY, 1, "");
    check_next(text, TEXT_BINARY, 2, "");
    check_next(text, TEXT_LINE, 3, "k");
    check_next(text, TEXT_BINARY, 4, "");
    check_next(text, TEXT_END, 5, "");
    check_next(deferred(text_from_memory(NULL, 0, 4)), TEXT_END, 1, "");
}

TEST(a_stream_gives_each_line_as_soon_as_it_ends)
{
    int ends[2];

    CHECK_EQ(pipe(ends), 0);
    struct text *text = deferred(text_from_descriptor(ends[0], 100));

    /* The first write stops in the middle of both a CRLF and a UTF-16 unit. */
    CHECK_EQ(write(ends[1], "\xff\xfex\0\r\0\n", 7), 7);
    check_next(text, TEXT_LINE, 1, "x");
    /* The second stops between the halves of a surrogate pair. */
    CHECK_EQ(write(ends[1], "\0y\0\n\0\x3d\xd8", 7), 7);
    check_next(text, TEXT_LINE, 2, "y");
    CHECK_EQ(write(ends[1], "\x11\xdd", 2), 2);
    close(ends[1]);
    check_next(text, TEXT_LINE, 3, "🔑");
    check_next(text, TEXT_END, 4, "");
    close(ends[0]);
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* their memory is too large to search   \
                                                                     */
/* With most other targets than ours, glibc's iconv leaves the characters on the heap, four bytes to each. */
TEST(decoding_utf16_leaves_no_copy)
{
    enum { LENGTH = 64 };
    uint16_t secret[LENGTH] = { 0xfeff };
    uint32_t wide[LENGTH];
    struct text_line line;
    int status;

    for (size_t i = 1; i < LENGTH; i++)
        secret[i] = (uint16_t)(0x4e00 + 263 * i);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        struct text *text = text_from_memory(secret, sizeof(secret), sizeof(wide));
        bool decoded = text != NULL && text_next_line(text, &line) == TEXT_LINE;

        text_free(text);
        _exit(decoded ? raise(SIGSTOP) : 1);
    }
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    for (size_t i = 0; i < LENGTH; i++)
        wide[i] = secret[i];
    struct memory_search *search = memory_search_new();
    memory_search_add(search, "decoded", wide, sizeof(wide));
    memory_search_add(search, "the input", secret, sizeof(secret));
    const struct memory_finding *found = memory_search_run(search, child);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    CHECK(found[0].anywhere == NULL && found[1].anywhere != NULL);
}
#endif

TEST(escaping_keeps_letters_and_disarms_the_rest)
{
    static const char *const rows[][3] = {
        { "é 鍵 🔑", "é 鍵 🔑", "é 鍵 🔑" },
        { "\"\\", "\"\\", "\"\\" },
        { "\x1b[0m\x7f", "\\x1b[0m\\x7f", "\x1b[0m\x7f" },
        { "\xc2\x9b", "\\xc2\\x9b", "\xc2\x9b" },
        { "\xe2\x80\xa8", "\\xe2\\x80\\xa8", "\xe2\x80\xa8" },
        { "\xc0\xaf", "\\xc0\\xaf", "\ufffd\ufffd" },
        { "\xed\xa0\x80", "\\xed\\xa0\\x80", "\ufffd\ufffd\ufffd" },
        { "\xf8\x80\x80\x80", "\\xf8\\x80\\x80\\x80", "\ufffd\ufffd\ufffd\ufffd" },
        { "x\xe9\x8d", "x\\xe9\\x8d", "x\ufffd\ufffd" },
    };
    char out[ESCAPED_SIZE(16)];

    for (size_t i = 0; i < TEST_COUNT(rows); i++) {
        CHECK_EQ(escape_terminal(out, sizeof(out), rows[i][0], strlen(rows[i][0])), strlen(rows[i][1]));
        CHECK_STR(out, rows[i][1]);
        out[utf8_repair(rows[i][0], strlen(rows[i][0]), out)] = '\0';
        CHECK_STR(out, rows[i][2]);
    }
    escape_terminal(out, 6, "鍵鍵", 6);
    CHECK_STR(out, "鍵");
}
