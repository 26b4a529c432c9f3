/* The settings: the file that GPUHSM_CONF names, and then the environment (docs/reference/settings.md). */
#ifndef COMMON_CONFIG_H
#define COMMON_CONFIG_H

#include "common/log.h"

#include <stdbool.h>

enum config_engine { CONFIG_ENGINE_AUTO, CONFIG_ENGINE_CPU, CONFIG_ENGINE_CUDA, CONFIG_ENGINE_OPENCL };
enum config_kernel {
    CONFIG_KERNEL_AUTO,
    CONFIG_KERNEL_LATENCY,
    CONFIG_KERNEL_NARROW,
    CONFIG_KERNEL_WIDE,
    CONFIG_KERNEL_SDPF
};

/* The settings that may be given many times. */
enum config_rule { CONFIG_ALLOW, CONFIG_ALLOW_USE, CONFIG_ALLOW_STATUS, CONFIG_AUDIT_EACH, CONFIG_RULES };

extern const char *const config_rule_names[CONFIG_RULES];

enum config_tls_file { TLS_CERT, TLS_KEY, TLS_CA, TLS_FILES };

extern const char *const config_tls_names[TLS_FILES];

enum {
    CONFIG_PATH_SIZE = 4096,
    CONFIG_LIST_SIZE = 8192,
    CONFIG_PROBLEM_SIZE = 512,
    CONFIG_MOST_GPUS = 16,
    CONFIG_RULES_SIZE = 32768,
};

struct config {
    char store[CONFIG_PATH_SIZE]; /* an absolute path */
    enum config_engine engine;
    enum config_kernel kernel;
    enum log_level log;
    unsigned long gpus; /* the most to use; 0 if not set, which stands for one, and in the daemon for all */
    char socket[CONFIG_PATH_SIZE];  /* likewise absolute; may be empty */
    char servers[CONFIG_LIST_SIZE]; /* HOST:PORT, ...; a client that has any ignores the socket */
    char tls[TLS_FILES][CONFIG_PATH_SIZE];
    unsigned long timeout; /* seconds of silence between a client and the daemon */

    /* Only the daemon heeds these. */
    char listen[CONFIG_LIST_SIZE], http[CONFIG_LIST_SIZE];
    char audit[CONFIG_PATH_SIZE];  /* empty for standard error */
    char rules[CONFIG_RULES_SIZE]; /* a line for each: its enum config_rule as a digit, and its value */
    unsigned long client_sessions, client_calls, client_mebibytes, client_wrong_pins;
};

/* On failure, problem names the setting and its fault, and config->log is still the best known level. */
bool config_read(struct config *config, char problem[CONFIG_PROBLEM_SIZE]);

/* Reads as above, then sets the log's level and logs any GPUHSM_ variable that is no setting. */
bool config_load(struct config *config, char problem[CONFIG_PROBLEM_SIZE]);

/* Where a client finds the daemon, which is empty for a token in process, and the setting that says so. */
const char *config_daemon(const struct config *config);
const char *config_daemon_setting(const struct config *config);

#endif
