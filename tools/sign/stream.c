#include "tools/sign/stream.h"

#include "common/escape.h"
#include "common/text.h"
#include "common/threads.h"
#include "tools/io/output.h"
#include "tools/io/progress.h"
#include "tools/sign/digests.h"
#include "tools/sign/pipeline.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_LINE = 16384,
    MAX_RESULT = 2 * (HASH_MAX_SIZE + ITEM_MAX_SIGNATURE) + ESCAPED_SIZE(MAX_LINE) + 64,
    FLUSH_SIZE = 256 * 1024,
    PIPE_SIZE = 1024 * 1024,
    FIRST_DIGESTS = 512,
};

struct run {
    const struct sign_options *options;
    const struct signer *signer;
    const char *list_name;
    int descriptor;
    off_t list_size; /* 0 unless the list is a regular file */
    struct text *text;
    struct gpuhsm_request *requests;

    /* The reader's. */
    char **arguments;
    int read_error;

    /* The writer's. */
    alignas(64) struct progress progress;
    bool to_terminal;
    uint64_t done, failed;
    char *output, *end;
};

static bool read_argument(void *context, struct item *item)
{
    struct run *run = context;

    if (*run->arguments == NULL)
        return false;
    if ((item->name = strndup(*run->arguments++, MAX_LINE)) == NULL)
        item_fail(item, "out of memory");
    return true;
}

static bool read_line(void *context, struct item *item)
{
    struct run *run = context;
    bool digests = run->options->lists_digests;
    struct text_line line;
    enum text_status status;

    do {
        status = text_next_line(run->text, &line);
    } while (status == TEXT_LINE && (line.size == 0 || (digests && line.data[0] == '#')));
    if (status == TEXT_UNREADABLE)
        run->read_error = errno;
    if (status == TEXT_UNREADABLE || status == TEXT_END)
        return false;

    item->line = line.number;
    if (status == TEXT_TOO_LONG)
        item_fail(item, "the line is longer than %d bytes", MAX_LINE);
    else if (status == TEXT_BINARY)
        item_fail(item, "the line is not text, but " TEXT_BINARY_CAUSE);
    else if (digests)
        digests_parse(run->signer, line.data, item);
    else
        item_set_name(item, line.data);
    return true;
}

static void work(void *context, struct items items)
{
    const struct run *run = context;

    if (run->options->lists_digests)
        signer_run(run->signer, items, run->requests);
    else
        files_run(&run->options->files, items, run->requests);
}

static bool flush(struct run *run)
{
    bool ok = output_write(STDOUT_FILENO, run->output, (size_t)(run->end - run->output));

    run->end = run->output;
    if (!ok) {
        progress_erase(&run->progress);
        output_error("cannot write the output: %m");
    }
    return ok;
}

/* A name from a list goes on unchanged, so that it still matches. One from an argument could forge a line. */
static char *put_name(const struct run *run, char *at, const struct item *item)
{
    if (item->line != 0 && !run->to_terminal)
        return stpcpy(at, item->name);
    return at + escape_terminal(at, ESCAPED_SIZE(MAX_LINE), item->name, strlen(item->name));
}

static char *put_digest_result(const struct run *run, char *at, const struct item *item)
{
    const struct signer *signer = run->signer;

    if (item->problem != NULL && !item->mismatch)
        return at + snprintf(at, MAX_RESULT, "error on line %" PRIu64 "\n", item->line);
    at = encoding_put(at, ENCODING_HEX, item->input + signer->prefix_size, signer->hash->size);
    *at++ = ' ';
    if (signer->verifies)
        at = stpcpy(at, item->mismatch ? "FAILED" : "OK");
    else
        at = encoding_put(at, run->options->files.encoding, item->signature, item->signature_size);
    if (item->name != NULL) {
        *at++ = ' ';
        at = put_name(run, at, item);
    }
    *at++ = '\n';
    return at;
}

static void put_result(struct run *run, const struct item *item)
{
    bool verifies = run->signer->verifies;

    if (verifies && run->options->quiet)
        return;
    if (run->options->lists_digests)
        run->end = put_digest_result(run, run->end, item);
    else if (verifies && item->name != NULL)
        run->end = stpcpy(put_name(run, run->end, item), item->problem != NULL ? ": FAILED\n" : ": OK\n");
}

static void report_problem(struct run *run, const struct item *item)
{
    const char *name = item->name != NULL ? item->name : "", *colon = item->name != NULL ? ": " : "";

    progress_erase(&run->progress);
    if (item->line != 0)
        output_error("%s, line %" PRIu64 ": %.1024s%s%s", run->list_name, item->line, name, colon,
                     item->problem);
    else
        output_error("%.1024s%s%s", name, colon, item->problem);
    run->failed++;
}

/* From the share of a list's bytes that the lines read so far took. 0 if that is unknown. */
static uint64_t estimate_total(const struct run *run, uint64_t read)
{
    off_t position = run->list_size > 0 ? lseek(run->descriptor, 0, SEEK_CUR) : 0;

    if (run->options->list == NULL)
        return run->options->argument_count;
    return position > 0 ? (uint64_t)((double)read * ((double)run->list_size / (double)position)) : 0;
}

static bool write_results(void *context, struct items items, uint64_t read)
{
    struct run *run = context;

    for (size_t i = 0; i < items.count; i++) {
        const struct item *item = items_at(items, i);

        put_result(run, item);
        /* On a terminal, a message belongs right after its line. */
        if ((run->end - run->output >= FLUSH_SIZE || (item->problem != NULL && run->to_terminal)) &&
            !flush(run))
            return false;
        if (item->problem != NULL)
            report_problem(run, item);
    }
    run->done += items.count;
    if (run->progress.enabled)
        progress_show(&run->progress, run->done, estimate_total(run, read));
    return flush(run);
}

static bool open_list(struct run *run)
{
    bool standard = strcmp(run->options->list, "-") == 0;
    struct stat status;

    run->list_name = standard ? "standard input" : run->options->list;
    run->descriptor = standard ? dup(STDIN_FILENO) : open(run->options->list, O_RDONLY | O_CLOEXEC);
    if (run->descriptor < 0 || (run->text = text_from_descriptor(run->descriptor, MAX_LINE)) == NULL) {
        output_error("%s: %m", run->list_name);
        return false;
    }
    if (fstat(run->descriptor, &status) == 0 && S_ISREG(status.st_mode))
        run->list_size = status.st_size;
    return true;
}

static bool run_pipeline(struct run *run)
{
    const struct sign_options *options = run->options;
    const struct stages stages = {
        .read = options->list != NULL ? read_line : read_argument,
        .work = work,
        .write = write_results,
        .context = run,
        .signature_room = run->signer->signature_room,
        .first_batch = options->lists_digests ? FIRST_DIGESTS : threads_count_cores(),
    };
    bool prints = options->lists_digests || run->signer->verifies;

    /* A closed pipe is to be an error with a message. A wider pipe saves switches, and may be refused. */
    signal(SIGPIPE, SIG_IGN);
    fcntl(STDOUT_FILENO, F_SETPIPE_SZ, PIPE_SIZE);
    fcntl(run->descriptor, F_SETPIPE_SZ, PIPE_SIZE);
    signal(SIGIO, SIG_IGN); /* sent if a writer opens a file in the moment that it is leased */
    /* Lines that scroll by show progress enough, and a bar would get in the way of typing. */
    progress_begin(&run->progress,
                   !options->quiet && !(prints && run->to_terminal) && !isatty(run->descriptor));
    bool ok = pipeline_run(&stages);
    progress_erase(&run->progress);
    return ok;
}

static bool summarise(const struct run *run)
{
    if (run->read_error != 0)
        output_error("%s: %s", run->list_name, strerror(run->read_error));
    else if (run->done == 0) /* as a rule, whatever made the list has failed */
        output_error("%s holds nothing to %s", run->list_name, run->signer->verifies ? "verify" : "sign");
    if (run->failed > 0 && run->done > 1)
        output_error("%" PRIu64 " of %" PRIu64 " %s failed", run->failed, run->done,
                     run->options->lists_digests ? "lines" : "files");
    return run->read_error == 0 && run->done > 0 && run->failed == 0;
}

bool stream_run(const struct sign_options *options)
{
    struct run run = {
        .options = options,
        .signer = options->files.signer,
        .descriptor = -1,
        .requests = calloc(PIPELINE_MAX_BATCH, sizeof(*run.requests)),
        .arguments = options->arguments,
        .to_terminal = isatty(STDOUT_FILENO),
        .output = malloc(FLUSH_SIZE + MAX_RESULT),
    };
    bool ok = run.requests != NULL && run.output != NULL;

    run.end = run.output;
    if (!ok)
        output_error("out of memory");
    ok = ok && (options->list == NULL || open_list(&run)) && run_pipeline(&run) && summarise(&run);
    text_free(run.text);
    if (run.descriptor >= 0)
        close(run.descriptor);
    free(run.output);
    free(run.requests);
    return ok;
}
