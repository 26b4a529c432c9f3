/* The settings file, and the reader of text under it,
 * which must see the same lines in a file as in memory. */
#include "common/config.h"
#include "common/text.h"
#include "tests/fuzz/support/fuzz.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { SHORT_LINE = 40 };

void fuzz_set_up(void)
{
    static const char *const seeds[] = {
        "GPUHSM_STORE = /var/lib/gpuhsm # here\nGPUHSM_ENGINE=cuda\nGPUHSM_KERNEL = wide\nGPUHSM_LOG=info\n",
        "\xef\xbb\xbf# settings\r\nstore = \"~/my keys\" \r\nengine\u00a0=\u2003'opencl'\rlog = debug",
        "socket = run/socket\naudit = ~/audit\nallow = a, @b: web\nallow = 1: c\ntimeout = 5\n",
        "client_mib = 64\n",
        "store = ../keys\nkernel = narrow\nstore = \u201ckeys\u201d\nstore = $HOME\n",
    };

    for (size_t i = 0; i < TEST_COUNT(seeds); i++)
        fuzz_seed(seeds[i], strlen(seeds[i]));
    fuzz_seed(u"\ufeffstore = /\U0001f511\r\nlog = off\n", 48);
    FUZZ_SEED(0, 'l', 0, 'o', 0, 'g', 0, '=', 0, 'o', 0, 'f', 0, 'f');
    test_setenv("GPUHSM_CONF", fuzz_file("", 0));
    test_setenv("GPUHSM_STORE", NULL);
    test_setenv("GPUHSM_ENGINE", NULL);
}

static void compare_readers(const char *path, const struct reader *input)
{
    int descriptor = open(path, O_RDONLY);
    struct text *file = text_from_descriptor(descriptor, SHORT_LINE);
    struct text *memory = text_from_memory(input->data, input->size, SHORT_LINE);
    struct text_line line, same;
    enum text_status status;

    CHECK(descriptor >= 0 && file && memory);
    do {
        status = text_next_line(file, &line);
        CHECK_EQ(text_next_line(memory, &same), status);
        CHECK(line.number == same.number && line.number <= input->size + 1);
        if (status == TEXT_LINE) {
            CHECK(line.size <= SHORT_LINE && line.size == strlen(line.data));
            CHECK_BYTES(line.data, line.size, same.data, same.size);
        }
    } while (status != TEXT_END);
    text_free(file);
    text_free(memory);
    close(descriptor);
}

void fuzz_one(struct reader *input)
{
    struct config config;
    char problem[CONFIG_PROBLEM_SIZE];

    compare_readers(fuzz_file(input->data, input->size), input);
    bool good = config_read(&config, problem);
    CHECK(strnlen(problem, sizeof problem) < sizeof problem && good == (problem[0] == '\0'));
    CHECK(!good || ((config.store[0] == '/' || config_daemon(&config)[0] != '\0') &&
                    strnlen(config.store, CONFIG_PATH_SIZE) < CONFIG_PATH_SIZE));
}
