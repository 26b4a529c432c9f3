/* The settings, from the environment and the file, and the log that they turn on. */
#include "common/config.h"
#include "tests/support/harness.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct config config;
static char problem[CONFIG_PROBLEM_SIZE];

static void clear_environment(void)
{
    static const char *const names[] = { "GPUHSM_STORE", "GPUHSM_ENGINE", "GPUHSM_KERNEL",
                                         "GPUHSM_LOG",   "GPUHSM_CONF",   "XDG_DATA_HOME" };

    for (size_t i = 0; i < TEST_COUNT(names); i++)
        test_setenv(names[i], NULL);
    test_setenv("HOME", "/home/user");
}

/* Starts from a clean environment, and returns the file's directory. */
static const char *use_file(const char *text)
{
    char *directory = test_alloc(CONFIG_PATH_SIZE);

    CHECK(realpath(test_scratch_dir(), directory) != NULL);
    const char *path = test_format("%s/gpuhsm.conf", directory);
    FILE *file = fopen(path, "w");

    CHECK(file != NULL);
    fputs(text, file);
    CHECK_EQ(fclose(file), 0);
    clear_environment();
    test_setenv("GPUHSM_CONF", path);
    return directory;
}

static void check_store(const char *expected)
{
    CHECK_MSG(config_read(&config, problem), "%s", problem);
    CHECK_STR(config.store, expected);
}

static void check_problem(const char *expected)
{
    CHECK(!config_read(&config, problem));
    CHECK_CONTAINS(problem, expected);
}

TEST(nothing_need_be_set)
{
    clear_environment();
    test_setenv("GPUHSM_ENGINE", "");
    check_store("/home/user/.local/share/gpuhsm");
    CHECK(config.engine == CONFIG_ENGINE_AUTO && config.kernel == CONFIG_KERNEL_AUTO);
    CHECK_EQ(config.log, LOG_LEVEL_OFF);
    test_setenv("XDG_DATA_HOME", "relative");
    check_store("/home/user/.local/share/gpuhsm");
    test_setenv("XDG_DATA_HOME", "/data");
    check_store("/data/gpuhsm");
}

TEST(every_word_chooses_its_value)
{
    static const struct {
        const char *text;
        enum config_engine engine;
        enum config_kernel kernel;
        enum log_level log;
    } rows[] = {
        { "engine=auto\nkernel=auto\nlog=off", CONFIG_ENGINE_AUTO, CONFIG_KERNEL_AUTO, LOG_LEVEL_OFF },
        { "engine=cpu\nkernel=narrow\nlog=error", CONFIG_ENGINE_CPU, CONFIG_KERNEL_NARROW, LOG_LEVEL_ERROR },
        { "engine=cuda\nkernel=wide\nlog=info", CONFIG_ENGINE_CUDA, CONFIG_KERNEL_WIDE, LOG_LEVEL_INFO },
        { "engine=opencl\nkernel=sdpf\nlog=debug", CONFIG_ENGINE_OPENCL, CONFIG_KERNEL_SDPF,
          LOG_LEVEL_DEBUG },
    };

    for (size_t i = 0; i < TEST_COUNT(rows); i++) {
        use_file(rows[i].text);
        CHECK(config_read(&config, problem));
        CHECK(config.engine == rows[i].engine && config.kernel == rows[i].kernel &&
              config.log == rows[i].log);
    }
}

TEST(an_untidy_file_reads_well_and_the_environment_wins)
{
    use_file(
        "\xef\xbb\xbf# a comment\r\n\r\n\tGPUHSM_Engine = CUDA  # another\r\n  store='/keys # 1' # a third");
    check_store("/keys # 1");
    CHECK_EQ(config.engine, CONFIG_ENGINE_CUDA);
    test_setenv("GPUHSM_ENGINE", "cpu");
    test_setenv("GPUHSM_STORE", "/other");
    check_store("/other");
    CHECK_EQ(config.engine, CONFIG_ENGINE_CPU);
}

TEST(no_kind_of_comment_becomes_part_of_the_store)
{
    static const char *const files[] = { "; first\nstore = /a;b ; second", "store = '/a;b' ; quoted",
                                         "store = /a;b\u00a0# pasted" };

    for (size_t i = 0; i < TEST_COUNT(files); i++) {
        use_file(files[i]);
        check_store("/a;b");
    }
}

TEST(gpus_are_given_by_their_number_or_as_all)
{
    use_file("store = /keys\ngpus = All");
    check_store("/keys");
    CHECK_EQ(config.gpus, CONFIG_MOST_GPUS);
    test_setenv("GPUHSM_GPUS", "2");
    check_store("/keys");
    CHECK_EQ(config.gpus, 2);
}

TEST(the_store_becomes_an_absolute_path)
{
    char current[CONFIG_PATH_SIZE];

    check_store(test_format("%s/keys#1", use_file("store = keys#1\n")));
    test_setenv("GPUHSM_STORE", "~/keys");
    check_store("/home/user/keys");
    test_setenv("GPUHSM_STORE", "keys");
    check_store(test_format("%s/keys", getcwd(current, sizeof(current))));
    test_setenv("GPUHSM_STORE", test_format("/%0*d", CONFIG_PATH_SIZE - 1, 0));
    check_problem("GPUHSM_STORE: the path is longer than 4095 bytes");
}

TEST(mistakes_in_the_file_are_named_with_their_line)
{
    static const char *const rows[][2] = {
        { "\n# two\nengin = cpu\nstor = x", "gpuhsm.conf, line 3: \"engin\" is not a setting" },
        { "engine = cud", "line 1: GPUHSM_ENGINE is \"cud\", but must be auto, cpu, cuda or opencl" },
        { "\r\nengine cpu", "line 2: expected NAME = VALUE" },
        { "store = # none", "line 1: GPUHSM_STORE has no value" },
        { "store = \"/keys", "line 1: GPUHSM_STORE has a stray quotation mark" },
        { "store = \u201c/keys\u201d", "line 1: GPUHSM_STORE has curly quotation marks" },
        { "store = $HOME/keys", "line 1: GPUHSM_STORE: only ~/ is expanded" },
        { "gpus = 0", "line 1: GPUHSM_GPUS is \"0\", but must be all, or a number from 1 to 16" },
        { "gpus = 0,1", "line 1: GPUHSM_GPUS is \"0,1\", but must be all" },
        { "gpus = 17", "line 1: GPUHSM_GPUS is \"17\", but must be all" },
        { "timeout = all", "line 1: GPUHSM_TIMEOUT is \"all\", but must be a number" },
        { "pin = 1234", "line 1: \"pin\" is not a setting" },
    };

    for (size_t i = 0; i < TEST_COUNT(rows); i++) {
        use_file(rows[i][0]);
        check_problem(rows[i][1]);
    }
    use_file(test_format("#%09000d", 0));
    check_problem("line 1: the line is longer than 8192 bytes");
    use_file(memset(test_alloc(10002), '\n', 10001));
    check_problem("at most 10000 lines");
}

TEST(a_file_that_cannot_be_read_is_named)
{
    const char *directory = use_file("");

    test_setenv("GPUHSM_CONF", test_format("%s/absent", directory));
    check_problem("absent: No such file");
    test_setenv("GPUHSM_CONF", directory);
    check_problem("Is a directory");
    test_setenv("GPUHSM_CONF", "/dev/zero");
    check_problem("line 1: this is binary data, or UTF-16 without a byte-order mark");
}

TEST(a_mistake_does_not_hide_the_log_level)
{
    use_file("engine = gpu\nlog = info\n");
    check_problem("\"gpu\"");
    CHECK_EQ(config.log, LOG_LEVEL_INFO);
    clear_environment();
    test_setenv("GPUHSM_LOG", "verbose");
    check_problem("GPUHSM_LOG is \"verbose\", but must be off, error, info or debug");
    CHECK_EQ(config.log, LOG_LEVEL_ERROR);
}

static void load_and_log(void *pipe_ends)
{
    CHECK(dup2(((int *)pipe_ends)[1], STDERR_FILENO) >= 0);
    CHECK(config_load(&config, problem));
    errno = EDOM;
    log_info("a label: %s", "\x1b[2J\n");
    log_debug("a detail");
    CHECK_EQ(errno, EDOM);
}

static const char *logged_text(void)
{
    enum { SIZE = 4096 };
    char *text = test_alloc(SIZE);
    int pipe_ends[2];

    CHECK_EQ(pipe(pipe_ends), 0);
    test_wait(test_fork(load_and_log, pipe_ends));
    close(pipe_ends[1]);
    CHECK(read(pipe_ends[0], text, SIZE - 1) >= 0);
    close(pipe_ends[0]);
    return text;
}

TEST(the_log_is_silent_until_asked_and_names_unknown_variables)
{
    clear_environment();
    test_setenv("GPUHSM_PIN", "1234");
    test_setenv("GPUHSM_PINN", "1234");
    CHECK_STR(logged_text(), "");
    test_setenv("GPUHSM_LOG", "info");
    CHECK_STR(logged_text(), "gpuhsm: error: GPUHSM_PINN is not a setting and is ignored\n"
                             "gpuhsm: info: a label: \\x1b[2J\\x0a\n");
}
