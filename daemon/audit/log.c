#include "daemon/audit/log.h"

#include "common/clock.h"
#include "common/threads.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LONGEST_LINE = 64 << 10, /* above what the members can make */
    USUAL_BACKLOG = 8 << 20,
    LARGEST_BACKLOG = 64 << 20, /* past it, lines are dropped */
};

struct lines {
    char *text; /* each ends with a newline */
    size_t size, room;
};

struct file {
    char path[CONFIG_PATH_SIZE]; /* empty for standard error */
    int descriptor;              /* -1 if it could not be opened again */
    bool is_regular;             /* never for standard error, which is not ours to cut or sync */
    bool is_torn;                /* it ends inside a line */
};

struct audit_log {
    uint64_t timeout;
    pthread_t writer;
    struct file file; /* the writer's, as are the next two */
    struct lines taken;
    uint64_t lost_reported;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t work, progress;
    struct lines waiting;
    struct file next_file; /* descriptor is -1 unless it is to replace the other */
    uint64_t added, settled, lost;
    uint64_t writing_since; /* 0 while the writer is not writing */
    bool closing;
};

/* ---- The file */

/* A FIFO that nobody reads is refused, not waited for. */
static bool file_open(struct file *file)
{
    struct stat status;
    file->descriptor =
        file->path[0] ? open(file->path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
                             S_IRUSR | S_IWUSR)
                      : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    file->is_regular = file->path[0] && file->descriptor >= 0 && fstat(file->descriptor, &status) == 0 &&
                       S_ISREG(status.st_mode);
    return file->descriptor >= 0;
}

static void file_close(struct file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

static bool file_is_at_path(const struct file *file)
{
    struct stat open, named;
    return !file->path[0] || (fstat(file->descriptor, &open) == 0 && stat(file->path, &named) == 0 &&
                              open.st_dev == named.st_dev && open.st_ino == named.st_ino);
}

/*
 * Removes what a full disk or a kill left of a last line, or the zeros that a loss of power did, and returns
 * that. What is not of our making stays, and so does all of a file that may only be appended to.
 */
static json_t *file_cut_torn_line(struct file *file)
{
    char tail[LONGEST_LINE];
    int reader = file->is_regular ? open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (reader < 0)
        return NULL;
    off_t end = lseek(file->descriptor, 0, SEEK_END), start = end > LONGEST_LINE ? end - LONGEST_LINE : 0;
    bool is_read = end >= 0 && pread(reader, tail, (size_t)(end - start), start) == end - start;
    close(reader);
    if (!is_read || !file_is_at_path(file))
        return NULL;
    const char *newline = memrchr(tail, '\n', (size_t)(end - start)), *torn = newline ? newline + 1 : tail;
    size_t size = (size_t)(tail + (end - start) - torn), known = strnlen(torn, size);
    bool ours = (newline || start == 0) &&
                memcmp(torn, LINE_START, known < strlen(LINE_START) ? known : strlen(LINE_START)) == 0;
    bool is_cut = size > 0 && ours && ftruncate(file->descriptor, end - (off_t)size) == 0;
    file->is_torn = size > 0 && !is_cut;
    return is_cut ? line_text(torn, known) : NULL;
}

/* Returns how much it wrote. If that is not all, errno says why. */
static size_t write_fully(int descriptor, const char *text, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t written = write(descriptor, text + done, size - done);
        if (written > 0)
            done += (size_t)written;
        else if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){ .fd = descriptor, .events = POLLOUT }, 1, -1);
        else if (written == 0 || errno != EINTR)
            break;
    }
    return done;
}

static size_t size_of_first(const char *text, size_t size)
{
    return (size_t)((const char *)memchr(text, '\n', size) - text) + 1;
}

/* Returns the size of the lines that are safely written. If that is not all, errno says why. */
static size_t file_write(struct file *file, const char *text, size_t size)
{
    size_t done = 0;
    int error = 0;
    if (file->is_torn && write_fully(file->descriptor, "\n", 1) == 0)
        return 0;
    file->is_torn = false;
    while (done < size && !error) {
        /* A pipe may have other writers, and keeps only a short write in one piece. */
        size_t wanted = file->is_regular ? size : size_of_first(text + done, size - done);
        size_t written = write_fully(file->descriptor, text + done, wanted);
        error = written < wanted ? errno : 0;
        done += written;
    }
    for (; done > 0 && text[done - 1] != '\n'; done--)
        file->is_torn = true;
    if (file->is_torn)
        json_decref(file_cut_torn_line(file));
    if (file->is_regular && fdatasync(file->descriptor) != 0 && errno != EINVAL)
        return 0;
    errno = error;
    return done;
}

/* ---- The writer */

static void start_on_file(struct audit_log *log)
{
    json_t *text = file_cut_torn_line(&log->file);
    if (!text)
        return;
    json_t *line = line_new("torn_line", CKR_DEVICE_ERROR);
    line_set(line, "text", text);
    audit_log_add(log, line);
}

/* Returns how many lines were lost. */
static size_t write_taken(struct audit_log *log)
{
    const struct lines *lines = &log->taken;
    struct file *file = &log->file;
    if (file->descriptor < 0 || !file_is_at_path(file)) {
        file_close(file);
        if (file_open(file))
            start_on_file(log);
    }
    size_t done = file->descriptor >= 0 ? file_write(file, lines->text, lines->size) : 0, lost = 0;
    for (int error = errno; done < lines->size; lost++) {
        size_t size = size_of_first(lines->text + done, lines->size - done);
        errno = error;
        dprintf(STDERR_FILENO, "gpuhsmd: cannot write to the audit log (%m): %.*s", (int)size,
                lines->text + done);
        done += size;
    }
    return lost;
}

/* Once lines get through again, the log itself says that it has a gap. */
static void report_losses(struct audit_log *log)
{
    uint64_t lost = audit_log_count_lost(log);
    if (lost == log->lost_reported)
        return;
    json_t *line = line_new("lost_lines", CKR_DEVICE_ERROR);
    line_set(line, "total", json_integer((json_int_t)(log->lost_reported = lost)));
    audit_log_add(log, line);
}

/* It can be cancelled only while it writes, when it holds no lock. */
static void *run_writer(void *argument)
{
    struct audit_log *log = argument;
    threads_disable_cancel();
    pthread_mutex_lock(&log->lock);
    for (;;) {
        bool has_new_file = log->next_file.descriptor >= 0;
        if (log->waiting.size == 0 && !has_new_file) {
            if (log->closing)
                break;
            pthread_cond_wait(&log->work, &log->lock);
            continue;
        }
        struct file former = log->file;
        if (has_new_file)
            log->file = log->next_file;
        uint64_t taken_up_to = log->added;
        log->next_file.descriptor = -1;
        log->taken = log->waiting;
        log->waiting = (struct lines){ 0 };
        log->writing_since = clock_now();
        pthread_cond_broadcast(&log->progress);
        pthread_mutex_unlock(&log->lock);

        if (has_new_file) {
            log->file.is_torn = former.is_torn && strcmp(former.path, log->file.path) == 0;
            file_close(&former);
            start_on_file(log);
        }
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
        size_t lost = log->taken.size > 0 ? write_taken(log) : 0;
        threads_disable_cancel();
        if (log->taken.size > 0 && lost == 0)
            report_losses(log);
        free(log->taken.text);
        log->taken = (struct lines){ 0 };

        pthread_mutex_lock(&log->lock);
        log->lost += lost;
        log->settled = taken_up_to;
        log->writing_since = 0;
        pthread_cond_broadcast(&log->progress);
    }
    pthread_mutex_unlock(&log->lock);
    return NULL;
}

/* ---- Other threads */

static bool append_inlock(struct lines *lines, const char *text)
{
    size_t size = strlen(text), needed = lines->size + size + 1;
    if (needed > LARGEST_BACKLOG)
        return false;
    if (needed > lines->room) {
        char *larger = realloc(lines->text, 2 * needed);
        if (!larger)
            return false;
        *lines = (struct lines){ larger, lines->size, 2 * needed };
    }
    *(char *)mempcpy(lines->text + lines->size, text, size) = '\n';
    lines->size = needed;
    return true;
}

uint64_t audit_log_add(struct audit_log *log, json_t *line)
{
    /* In ASCII, a label can neither steer a terminal nor look like the end of a line. */
    char *text = json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(line);
    pthread_mutex_lock(&log->lock);
    uint64_t mark = log->lost + 1;
    if (text && append_inlock(&log->waiting, text))
        log->added++;
    else
        log->lost++;
    pthread_cond_signal(&log->work);
    pthread_mutex_unlock(&log->lock);
    free(text);
    return mark;
}

/* False, at once, if the write in progress has had its time. */
static bool await_progress_inlock(struct audit_log *log)
{
    uint64_t now = clock_now(), until = (log->writing_since ? log->writing_since : now) + log->timeout;
    if (now >= until)
        return false;
    pthread_cond_clockwait(&log->progress, &log->lock, CLOCK_MONOTONIC,
                           &(struct timespec){ (time_t)(until / SECONDS), (long)(until % SECONDS) });
    return true;
}

void audit_log_wait_for_room(struct audit_log *log)
{
    pthread_mutex_lock(&log->lock);
    while (log->waiting.size > USUAL_BACKLOG && await_progress_inlock(log))
        continue;
    pthread_mutex_unlock(&log->lock);
}

static bool settle_inlock(struct audit_log *log)
{
    for (uint64_t added = log->added; log->settled < added;)
        if (!await_progress_inlock(log))
            return false;
    return true;
}

bool audit_log_confirm(struct audit_log *log, uint64_t mark)
{
    pthread_mutex_lock(&log->lock);
    bool written = settle_inlock(log) && log->lost < mark;
    pthread_mutex_unlock(&log->lock);
    return written;
}

uint64_t audit_log_count_lost(struct audit_log *log)
{
    pthread_mutex_lock(&log->lock);
    uint64_t lost = log->lost;
    pthread_mutex_unlock(&log->lock);
    return lost;
}

bool audit_log_reopen(struct audit_log *log, const struct config *config, char problem[CONFIG_PROBLEM_SIZE])
{
    struct file file = { 0 };
    memcpy(file.path, config->audit, sizeof file.path);
    if (!file_open(&file)) {
        snprintf(problem, CONFIG_PROBLEM_SIZE, "cannot write to the audit log %.300s: %m", file.path);
        return false;
    }
    pthread_mutex_lock(&log->lock);
    struct file unused = log->next_file;
    log->next_file = file;
    pthread_cond_signal(&log->work);
    pthread_mutex_unlock(&log->lock);
    file_close(&unused);
    return true;
}

static void log_free(struct audit_log *log)
{
    file_close(&log->file);
    file_close(&log->next_file);
    free(log->taken.text);
    free(log->waiting.text);
    pthread_cond_destroy(&log->work);
    pthread_cond_destroy(&log->progress);
    pthread_mutex_destroy(&log->lock);
    free(log);
}

struct audit_log *audit_log_open(const struct config *config, char problem[CONFIG_PROBLEM_SIZE])
{
    struct audit_log *log = malloc(sizeof *log);
    snprintf(problem, CONFIG_PROBLEM_SIZE, "no memory or no thread for the audit log");
    if (!log)
        return NULL;
    *log = (struct audit_log){ .timeout = config->timeout * SECONDS,
                               .file.descriptor = -1,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .work = PTHREAD_COND_INITIALIZER,
                               .progress = PTHREAD_COND_INITIALIZER,
                               .next_file.descriptor = -1 };
    if (audit_log_reopen(log, config, problem) && threads_create(&log->writer, run_writer, log))
        return log;
    log_free(log);
    return NULL;
}

void audit_log_close(struct audit_log *log)
{
    if (!log)
        return;
    pthread_mutex_lock(&log->lock);
    log->closing = true;
    pthread_cond_signal(&log->work);
    while ((log->settled < log->added || log->writing_since) && await_progress_inlock(log))
        continue;
    if (log->writing_since)
        pthread_cancel(log->writer);
    pthread_mutex_unlock(&log->lock);
    pthread_join(log->writer, NULL);
    log_free(log);
}
