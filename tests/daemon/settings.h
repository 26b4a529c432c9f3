/* For the cases in which an operator changes the daemon's settings, and reads its audit log. */
#ifndef TESTS_DAEMON_SETTINGS_H
#define TESTS_DAEMON_SETTINGS_H

#include "tests/daemon/support.h"

#include <jansson.h>
#include <signal.h>
#include <stdio.h>

static struct daemon *server;
static const char *settings_path, *audit_path;

static inline void write_file(const char *path, const char *mode, const char *text)
{
    FILE *file = fopen(path, mode);
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* The audit log is audit_path, unless the settings say otherwise. */
static inline void write_settings(const char *settings)
{
    write_file(settings_path, "w", test_format("audit = %s\n%s\n", audit_path, settings));
}

/* The module is not yet initialised afterwards. */
static inline void serve_with(const char *store, const char *settings)
{
    const char *folder = test_scratch_dir();
    settings_path = test_format("%s/settings", folder);
    audit_path = test_format("%s/audit", folder);
    write_settings(settings);
    test_setenv("GPUHSM_CONF", settings_path);
    server = daemon_start(store);
    test_setenv("GPUHSM_CONF", NULL);
}

/* Returns what the daemon said. The case may have taken another user's id. */
static inline const char *reload(const char *settings)
{
    uid_t user = geteuid();
    CHECK_EQ(seteuid(getuid()), 0);
    size_t before = strlen(daemon_log(server));
    const char *said = NULL;
    write_settings(settings);
    CHECK_EQ(kill(server->pid, SIGHUP), 0);
    WAIT_UNTIL(strstr(said = daemon_log(server) + before, "rules and "));
    CHECK_EQ(seteuid(user), 0);
    return said;
}

static inline const char *audit_text(void)
{
    return daemon_log(&(struct daemon){ .log = audit_path });
}

static inline void free_json(void *json)
{
    json_decref(json);
}

/* The lines for this call. Every line of the log must be whole JSON. */
static inline json_t *audit_lines(const char *call)
{
    const char *text = audit_text();
    json_t *lines = json_array();
    test_defer(free_json, lines);
    for (const char *end = NULL; *text; text = end + 1) {
        CHECK(end = strchr(text, '\n'));
        json_t *line = json_loadb(text, (size_t)(end - text), JSON_ALLOW_NUL, NULL);
        CHECK_MSG(line, "not JSON: %.*s", (int)(end - text), text);
        if (strcmp(json_string_value(json_object_get(line, "call")), call) == 0)
            json_array_append(lines, line);
        json_decref(line);
    }
    return lines;
}

/* A member, by a path such as "object.label". A string comes bare, and one that is absent is empty. */
static inline const char *member(const json_t *json, const char *path)
{
    for (char *rest = test_format("%s", path); rest;)
        json = json_object_get(json, strsep(&rest, "."));
    char *dumped = json && !json_is_string(json) ? json_dumps(json, JSON_ENCODE_ANY | JSON_COMPACT) : NULL;
    const char *text = test_format("%s", dumped ? dumped : json ? json_string_value(json) : "");
    free(dumped);
    return text;
}

static inline const json_t *last_line(const char *call)
{
    const json_t *lines = audit_lines(call);
    CHECK_MSG(json_array_size(lines) > 0, "the audit log has no line for %s", call);
    return json_array_get(lines, json_array_size(lines) - 1);
}

#endif
