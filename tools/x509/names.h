/* Subjects and alternative names, as a command line gives them. Each is NULL after saying what is wrong. */
#ifndef TOOLS_X509_NAMES_H
#define TOOLS_X509_NAMES_H

#include <openssl/x509v3.h>

/* As openssl's -subj: /TYPE=VALUE..., where + joins values and a backslash escapes. The text is UTF-8. */
X509_NAME *names_parse_subject(const char *text);

/* From lists of KIND:VALUE with commas between, up to a NULL. The result may be empty. */
GENERAL_NAMES *names_parse_alternatives(const char *const *lists);

#endif
