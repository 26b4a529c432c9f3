/* Clients on other machines, here over loopback: certificates, rules, several servers, and the HTTP listener.
 */
#include "daemon/client.h"
#include "tests/daemon/settings.h"
#include "tests/support/memory_search.h"
#include "tests/support/threads.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/provider.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define ALLOW(peers) "allow = " peers ": " TOKEN_LABEL

enum { GUEST = 61001 };

static const struct identity *authority, *host, *web;
static const char *store;
static CK_SESSION_HANDLE session;
static CK_OBJECT_HANDLE key;
static char reason[1024];

static const struct identity *client_named(const char *name)
{
    return IDENTITY(authority, name);
}

static struct daemon *serve_as(const struct identity *identity, const char *listen)
{
    test_setenv("GPUHSM_CONF", settings_path);
    struct daemon *daemon = daemon_start_tls(store, listen, identity, authority);
    test_setenv("GPUHSM_CONF", NULL);
    return daemon;
}

static void prepare(const char *settings)
{
    const char *folder = test_scratch_dir();
    test_setenv("GPUHSM_ENGINE", "cpu");
    test_setenv("GPUHSM_TIMEOUT", "100");
    store = prepare_token();
    settings_path = test_format("%s/settings", folder);
    audit_path = test_format("%s/audit", folder);
    write_settings(settings);
    authority = IDENTITY(NULL, "authority", .is_authority = true);
    host = IDENTITY(authority, "host", .hosts = LOOPBACK_NAMES);
    identity_use(web = client_named("web"), authority);
}

static void start(const char *settings)
{
    prepare(settings);
    server = serve_as(host, "127.0.0.1:0");
}

static void log_in(void)
{
    client_initialize();
    key = the_key(session = user_session());
}

static void check_signs(void)
{
    ref_check_signs(session, key, ref_usual_key());
}

static const char *ask_for_token(void)
{
    CHECK_OK(vendor->keep_reasons(reason, sizeof reason));
    return p11->C_GetTokenInfo(0, &(CK_TOKEN_INFO){ 0 }) == CKR_OK ? "served" : test_format("%s", reason);
}

/* Of a new client: "served", or why it is not. */
static const char *outcome(void)
{
    CHECK_OK(vendor->keep_reasons(reason, sizeof reason));
    if (p11->C_Initialize(NULL) != CKR_OK)
        return test_format("%s", reason);
    const char *result = ask_for_token();
    CHECK_OK(p11->C_Finalize(NULL));
    return result;
}

static const char *outcome_for(const struct identity *identity)
{
    identity_use(identity, authority);
    return outcome();
}

static const char *text_of(const char *path)
{
    return daemon_log(&(struct daemon){ .log = path });
}

static const char *file_with(const char *text)
{
    const char *path = test_format("%s/file", test_scratch_dir());
    write_file(path, "w", text);
    return path;
}

static void overwrite(const struct identity *old, const struct identity *new)
{
    write_file(old->certificate_path, "w", text_of(new->certificate_path));
    write_file(old->key_path, "w", text_of(new->key_path));
}

static const char *fingerprint(const struct identity *identity, const char *format)
{
    uint8_t digest[32];
    const char *text = "";
    CHECK(X509_digest(identity->certificate, EVP_sha256(), digest, NULL));
    for (size_t i = 0; i < sizeof digest; i++)
        text = test_format(format[0] == ':' ? "%s%s%02X" : "%s%s%02x", text, i ? format : "", digest[i]);
    return text;
}

static int connect_to(const char *address)
{
    struct sockaddr_in to = { AF_INET,
                              htons((uint16_t)strtoul(strrchr(address, ':') + 1, NULL, 10)),
                              { htonl(INADDR_LOOPBACK) },
                              { 0 } };
    int made = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(made >= 0 && connect(made, (struct sockaddr *)&to, sizeof to) == 0);
    return made;
}

/* ---- Calls */

static void sign_in_own_session(void)
{
    CK_SESSION_HANDLE own = client_open(READ_ONLY);
    ref_check_signs(own, key, ref_usual_key());
    CHECK_OK(p11->C_CloseSession(own));
}

TEST(calls_of_every_size_work_from_many_threads_and_the_audit_log_names_the_peer)
{
    start(ALLOW("cn=web"));
    log_in();
    struct thread_group *signers = thread_group_start(8, 8, sign_in_own_session);
    struct bytes large = bytes_random(12 << 20), value = bytes_random(16); /* more than the sockets hold */
    CK_OBJECT_HANDLE aes =
        client_create(session, ATTRS(A_ULONG(CKA_CLASS, CKO_SECRET_KEY), A_ULONG(CKA_KEY_TYPE, CKK_AES),
                                     A_BYTES(CKA_VALUE, value), A_TRUE(CKA_ENCRYPT), A_TRUE(CKA_DECRYPT)));
    CK_MECHANISM *cbc = mech_with(CKM_AES_CBC, value);
    CHECK_SAME(client_decrypt(session, cbc, aes, client_encrypt(session, cbc, aes, large)), large);
    thread_group_join(signers);
    for (int i = 0; i < 9000; i++) /* so each end updates its key */
        CHECK_EQ(client_state(session), CKS_RW_USER_FUNCTIONS);
    struct gpuhsm_request *requests = requests_alike(key, 3);
    CHECK_OK(vendor->sign_batch(session, requests, 3, sizeof *requests, 0));
    CHECK_SAME(request_output(&requests[2]), requests_usual_signature());

    const json_t *line = last_line("C_Login");
    CHECK_STR(member(line, "peer"), "cn=web");
    CHECK_STR(member(line, "sha256"), fingerprint(web, ""));
    CHECK_CONTAINS(member(line, "address"), "127.0.0.1:");
    CHECK_STR(member(line, "uid"), "");
    CHECK_EQ(daemon_metrics().dropped_connections, 0);
}

/* ---- Certificates */

TEST(each_end_checks_the_others_certificate)
{
    start(ALLOW("cn=web"));
    const struct identity *other = IDENTITY(NULL, "other", .is_authority = true);
    const struct identity *middle = IDENTITY(authority, "middle", .is_authority = true);
    CHECK_STR(outcome_for(IDENTITY(middle, "web", .usage = "clientAuth")), "served");
    CHECK_CONTAINS(outcome_for(IDENTITY(other, "web")), "refuses our certificate or our TLS: unknown CA");
    CHECK_CONTAINS(outcome_for(IDENTITY(client_named("no authority"), "web")), "refuses our certificate");
    CHECK_CONTAINS(outcome_for(IDENTITY(authority, "web", .usage = "serverAuth")), "unsupported certificate");
    CHECK_CONTAINS(outcome_for(IDENTITY(authority, "web", .days_ago = 3)), "certificate expired at 20");
    CHECK_CONTAINS(outcome_for(IDENTITY(authority, "web", .days_ago = -3)), "is not valid until 20");
    test_setenv("SSL_CERT_FILE", authority->certificate_path);
    identity_use(web, other);
    CHECK_CONTAINS(outcome(), "fails the check against GPUHSM_TLS_CA");

    identity_use(web, authority);
    const char *by_name = test_format("localhost%s", strchr(server->address, ':'));
    const struct {
        const struct identity *identity;
        const char *address, *want;
    } hosts[] = {
        { IDENTITY(middle, .hosts = "DNS:localhost"), by_name, "served" },
        { IDENTITY(middle, .hosts = "DNS:localhost"), server->address, "not have the name 127.0.0.1" },
        { IDENTITY(authority, "localhost"), by_name, "not have the name localhost in its subjectAltName" },
        { IDENTITY(authority, .hosts = "DNS:elsewhere,IP:127.0.0.1"), by_name,
          "not have the name localhost" },
        { IDENTITY(authority, .hosts = LOOPBACK_NAMES, .usage = "clientAuth"), by_name, "purpose" },
    };
    for (size_t i = 0; i < TEST_COUNT(hosts); i++) {
        overwrite(host, hosts[i].identity);
        CHECK_CONTAINS(reload(ALLOW("cn=web")), "reloaded the certificates");
        test_setenv("GPUHSM_SERVERS", hosts[i].address);
        CHECK_CONTAINS(outcome(), hosts[i].want);
    }
    const struct daemon *stale =
        serve_as(IDENTITY(authority, .hosts = LOOPBACK_NAMES, .days_ago = 3), "127.0.0.1:0");
    CHECK_CONTAINS(daemon_log(stale), "remote clients will refuse this daemon");
    CHECK_CONTAINS(outcome(), "certificate has expired");
}

TEST(addresses_of_ipv6_work_where_the_machine_has_one)
{
    int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in6 loopback = { .sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    bool has_it = bind(probe, (struct sockaddr *)&loopback, sizeof loopback) == 0;
    close(probe);
    prepare(ALLOW("cn=web"));
    test_setenv("GPUHSM_SERVERS", "[::1]:1");
    if (has_it)
        serve_as(host, "[::1]:0");
    CHECK_CONTAINS(outcome(), has_it ? "served" : "cannot use the daemon at [::1]:1");
}

/* Returns the daemon's alert, as an error's reason, or 0 if there is none. */
static int try_with_openssl(int version, const struct identity *identity)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    CHECK(SSL_CTX_set_max_proto_version(context, version));
    CHECK(!identity || SSL_CTX_use_cert_and_key(context, identity->certificate, identity->key, NULL, 1));
    SSL *ssl = SSL_new(context);
    int socket = connect_to(server->address);
    CHECK(SSL_set_fd(ssl, socket));
    if (SSL_connect(ssl) == 1 && shutdown(socket, SHUT_WR) == 0)
        CHECK(SSL_read(ssl, &(char){ 0 }, 1) <= 0);
    int alert = ERR_GET_REASON(ERR_peek_error());
    ERR_clear_error();
    SSL_free(ssl);
    SSL_CTX_free(context);
    close(socket);
    return alert > SSL_AD_REASON_OFFSET ? alert : 0;
}

TEST(nothing_but_tls_1_3_with_a_certificate_gets_in_whatever_openssl_is_configured_for)
{
    prepare(ALLOW("cn=web"));
    test_setenv("OPENSSL_CONF",
                file_with("openssl_conf = top\n[top]\nssl_conf = ssl\n[ssl]\nsystem_default = old\n"
                          "[old]\nMaxProtocol = TLSv1.2\nVerifyMode = Request\nGroups = "
                          "P-521\nSignatureAlgorithms = RSA+SHA256\n"
                          "Ciphersuites = TLS_AES_128_CCM_SHA256\n"));
    server = serve_as(host, "127.0.0.1:0");
    CHECK_STR(outcome(), "served");
    signal(SIGPIPE, SIG_IGN);
    CHECK_EQ(try_with_openssl(TLS1_3_VERSION, web), 0);
    CHECK_EQ(try_with_openssl(TLS1_2_VERSION, web), SSL_R_TLSV1_ALERT_PROTOCOL_VERSION);
    CHECK_EQ(try_with_openssl(TLS1_3_VERSION, NULL), SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED);
    signal(SIGPIPE, SIG_DFL);
}

static const char *as_on_windows(const char *path)
{
    const char *text = "\xef\xbb\xbf";
    for (char *rest = test_format("%s", text_of(path)); rest && *rest;)
        text = test_format("%s%s\r\n", text, strsep(&rest, "\n"));
    return text;
}

static const char *outcome_with(const char *setting, const char *value)
{
    const char *usual = test_format("%s", getenv(setting));
    test_setenv(setting, value);
    const char *result = outcome();
    test_setenv(setting, usual);
    return result;
}

static const char *encrypted_key(void)
{
    const char *path = file_with("");
    FILE *file = fopen(path, "w");
    CHECK(file &&
          PEM_write_PrivateKey(file, web->key, EVP_aes_128_cbc(), (const uint8_t *)"word", 4, NULL, NULL));
    CHECK_EQ(fclose(file), 0);
    return path;
}

TEST(files_and_addresses_work_as_users_write_them_or_the_message_names_the_cause)
{
    start(ALLOW("cn=web"));
    const char *all =
        file_with(test_format("Bag Attributes\n%s%s%s", as_on_windows(authority->certificate_path),
                              as_on_windows(web->key_path), as_on_windows(web->certificate_path)));
    const char *rows[][3] = {
        { "GPUHSM_TLS_CERT", all, "served" },
        { "GPUHSM_TLS_KEY", all, "served" },
        { "GPUHSM_TLS_CA", all, "served" },
        { "GPUHSM_TLS_CERT", web->key_path, "has no certificate" },
        { "GPUHSM_TLS_CERT", file_with(test_format("%.200s", text_of(web->certificate_path))), "cut short" },
        { "GPUHSM_TLS_CERT", test_module_path(), "is not PEM text" },
        { "GPUHSM_TLS_KEY", web->certificate_path, "has no private key" },
        { "GPUHSM_TLS_KEY", host->key_path, "is not the key of the certificate" },
        { "GPUHSM_TLS_KEY", encrypted_key(), "is encrypted" },
        { "GPUHSM_TLS_KEY", text_of(web->key_path), "must name a file" },
        { "GPUHSM_TLS_CA", NULL, "GPUHSM_TLS_CA is not set" },
        { "GPUHSM_TLS_CA", test_format("%s.absent", all), "cannot be opened: No such file" },
        { "GPUHSM_TLS_CA", test_scratch_dir(), "cannot be read: Is a directory" },
        { "GPUHSM_SERVERS", test_format(" %s , %s,", server->address, server->address), "served" },
        { "GPUHSM_SERVERS", "localhost", "has no port" },
        { "GPUHSM_SERVERS", "[::1]", "has no port" },
        { "GPUHSM_SERVERS", "localhost:65536", "has no port from 1 to 65535" },
        { "GPUHSM_SERVERS", "::1:7000", "in brackets" },
        { "GPUHSM_SERVERS", "tls://localhost:7000", "is a URL" },
        { "GPUHSM_SERVERS", ":7000", "has no host" },
        /* No name server is asked for a name with an empty label. */
        { "GPUHSM_SERVERS", "a..invalid:7000", "its name does not resolve" },
    };
    for (size_t i = 0; i < TEST_COUNT(rows); i++) {
        test_context("row %zu", i);
        CHECK_CONTAINS(outcome_with(rows[i][0], rows[i][1]), rows[i][2]);
    }
}

/* ---- Rules */

TEST(a_remote_peer_gets_only_what_a_rule_names)
{
    start(ALLOW("root, @0, 4294967294"));
    CHECK_CONTAINS(outcome(), "its settings allow cn=web no token");
    const struct identity *plain = IDENTITY(authority), *comma = client_named("web,x");
    const char *rules = test_format(ALLOW("CN = Web Server ,cn=web, cn=*") "\n" ALLOW(
                                        "sha256=%s root") "\n"
                                                          "allow_use = sha256 Fingerprint=%s:" TOKEN_LABEL
                                                          "\nallow_status = SHA256=%s, root",
                                    fingerprint(plain, ""), fingerprint(comma, ":"), fingerprint(host, ":"));
    CHECK_CONTAINS(reload(rules), "reloaded");
    const struct identity *allowed[] = { web, client_named("Web Server"), plain, comma };
    for (size_t i = 0; i < TEST_COUNT(allowed); i++)
        CHECK_STR(outcome_for(allowed[i]), "served");
    CHECK_CONTAINS(outcome_for(host), "slot");
    const struct identity *refused[] = {
        client_named("Web"),
        client_named("web "),
        client_named("WEB"),
        client_named("web,x"),
        client_named("web\n"),
        client_named("uid=0"),
        client_named("root"),
        IDENTITY(authority, .hosts = "DNS:web"),
        IDENTITY(authority, "web\0x", .name_size = 5),
        IDENTITY(authority, "web", "x"),
        IDENTITY(authority, "x", "web"),
    };
    for (size_t i = 0; i < TEST_COUNT(refused); i++) {
        test_context("identity %zu", i);
        CHECK_CONTAINS(outcome_for(refused[i]), " no token");
    }
    const char *mistakes[][2] = { { ALLOW("sha256=abcd"), "is no fingerprint" },
                                  { ALLOW("cn=a cn=b"), "put commas between peers" },
                                  { ALLOW("cn="), "is no common name" },
                                  { ALLOW("dns=web"), "write a remote peer as" },
                                  { "allow_status = cn=web: " TOKEN_LABEL, "must name no token" } };
    for (size_t i = 0; i < TEST_COUNT(mistakes); i++)
        CHECK_CONTAINS(reload(mistakes[i][0]), mistakes[i][1]);

    identity_use(web, authority);
    client_initialize();
    CK_ULONG slots = 0;
    CHECK_OK(p11->C_GetSlotList(CK_FALSE, NULL, &slots));
    CHECK_EQ(slots, 1); /* and not the blank one, which local root gets */
}

static void revoke_in_authoritys_file(const struct identity *revoked)
{
    X509_CRL *list = X509_CRL_new();
    X509_REVOKED *entry = X509_REVOKED_new();
    ASN1_TIME *since = X509_getm_notBefore(revoked->certificate);
    FILE *file = fopen(authority->certificate_path, "a");
    CHECK(X509_REVOKED_set_serialNumber(entry, X509_get_serialNumber(revoked->certificate)) &&
          X509_REVOKED_set_revocationDate(entry, since) && X509_CRL_add0_revoked(list, entry) &&
          X509_CRL_set_issuer_name(list, X509_get_subject_name(authority->certificate)) &&
          X509_CRL_set1_lastUpdate(list, since) && X509_CRL_sign(list, authority->key, EVP_sha256()) &&
          PEM_write_X509_CRL(file, list) && fclose(file) == 0);
    X509_CRL_free(list);
}

/* The connection may still answer a call or two. */
static const char *await_refusal(void)
{
    const char *result = NULL;
    WAIT_UNTIL(strcmp(result = ask_for_token(), "served") != 0);
    return result;
}

TEST(a_reload_keeps_good_peers_and_the_old_files_if_the_new_are_bad_and_cuts_off_the_others)
{
    start(ALLOW("cn=web"));
    log_in();
    CK_OBJECT_HANDLE passing = ref_import(session, ref_usual_key()).private_key;
    write_file(host->key_path, "w", text_of(web->key_path));
    CHECK_CONTAINS(reload(""), "keeping the old certificates, rules and audit log: GPUHSM_TLS_KEY");
    overwrite(host, IDENTITY(authority, .hosts = LOOPBACK_NAMES, .days_ago = 3));
    CHECK_CONTAINS(reload(""), "expired at");
    overwrite(host, IDENTITY(authority, .hosts = LOOPBACK_NAMES));
    CHECK_CONTAINS(reload(ALLOW("cn=web")), "reloaded");
    ref_check_signs(session, passing, ref_usual_key());

    revoke_in_authoritys_file(web);
    CHECK_CONTAINS(reload(ALLOW("cn=web")), "reloaded");
    CHECK_CONTAINS(await_refusal(), "certificate revoked");
    overwrite(web, client_named("web"));
    check_signs(); /* with the renewed certificate, and the same login */

    overwrite(web, client_named("mail"));
    CHECK_CONTAINS(reload(ALLOW("cn=mail")), "reloaded");
    WAIT_UNTIL(client_state(session) == CKS_RW_PUBLIC_SESSION); /* the login was another peer's */
    CHECK_CONTAINS(reload(""), "reloaded");
    CHECK_CONTAINS(await_refusal(), "its settings allow cn=mail no token");
}

/* As while its last calls are still running. */
TEST(a_client_that_has_lost_its_rule_cannot_add_a_connection)
{
    static struct config config;
    char problem[CONFIG_PROBLEM_SIZE], name[] = "cn=web";
    const struct peer peer = {
        .uid = (uid_t)-1, .is_remote = true, .names = name, .names_size = sizeof name
    };
    struct wire_greeting greeting = { .purpose = WIRE_CREATE };
    struct wire_welcome welcome;
    prepare(ALLOW("cn=web"));
    test_setenv("GPUHSM_CONF", settings_path);
    test_setenv("GPUHSM_STORE", store);
    CHECK(config_read(&config, problem));
    struct server *inside = server_new(&config, problem);
    CHECK_MSG(inside, "%s", problem);
    inside->cores = 8; /* for several connections */
    struct client *client = client_admit(inside, &peer, &greeting, &welcome);
    greeting.purpose = WIRE_JOIN;
    memcpy(greeting.ticket, welcome.ticket, sizeof greeting.ticket);
    CHECK(client && client_admit(inside, &peer, &greeting, &welcome) == client);
    access_replace(&inside->access, (struct access_rules){ 0 });
    CHECK(!client_admit(inside, &peer, &greeting, &welcome));
    client_leave(client);
    client_leave(client);
    server_free(inside);
}

/* Connects with a certificate that is about to expire, and waits until it has. */
static void outlast_certificate(void)
{
    time_t expiry = 0;
    for (time_t life = 2; !expiry || strcmp(ask_for_token(), "served") != 0; life *= 2)
        overwrite(web, IDENTITY(authority, "web", .expiry = expiry = time(NULL) + life));
    WAIT_UNTIL(time(NULL) > expiry);
}

TEST(a_connection_ends_with_its_certificate_and_a_renewed_client_loses_no_call)
{
    start(ALLOW("cn=web"));
    overwrite(web, IDENTITY(authority, "web", .days_ago = 3));
    client_initialize();
    outlast_certificate();
    CHECK_CONTAINS(ask_for_token(), "certificate expired");
    outlast_certificate();
    overwrite(web, client_named("web"));
    CHECK_OK(client_init_token(0, SO_PIN, TOKEN_LABEL)); /* which is never repeated if it is in doubt */
}

/* ---- The host */

static void sign_as_guest(void *unused)
{
    (void)unused;
    if (geteuid() == 0)
        CHECK_EQ(setuid(GUEST), 0);
    CK_C_INITIALIZE_ARGS no_threads = { .flags = CKF_LIBRARY_CANT_CREATE_OS_THREADS };
    CHECK_OK(p11->C_Initialize(&no_threads));
    key = the_key(session = user_session());
    check_signs();
}

TEST(a_worker_that_cannot_read_the_files_uses_its_parents)
{
    start(ALLOW("cn=web"));
    log_in();
    if (geteuid() != 0)
        CHECK_EQ(unlink(web->key_path), 0);
    test_wait(test_fork(sign_as_guest, NULL));
    write_file(web->certificate_path, "w", "half written");
    test_wait(test_fork(sign_as_guest, NULL));
    check_signs();
    CHECK_OK(p11->C_Finalize(NULL));
    CHECK_CONTAINS(outcome(), "GPUHSM_TLS_");
}

static void be_host(void *unused)
{
    (void)unused;
    const char *data = NULL;
    OSSL_LIB_CTX *barren = OSSL_LIB_CTX_new();
    CHECK(OSSL_PROVIDER_load(barren, "null") && OSSL_LIB_CTX_set0_default(barren));
    ERR_raise_data(ERR_LIB_USER, 7, "the host's");
    ERR_set_mark();
    log_in();
    client_sign(session, MECH(CKM_SHA256_RSA_PKCS), key, TEXT("message"));
    ERR_pop_to_mark();
    CHECK_EQ(ERR_get_error_all(NULL, NULL, NULL, &data, NULL), ERR_PACK(ERR_LIB_USER, 0, 7));
    CHECK_STR(data, "the host's");
    CHECK_EQ(ERR_get_error(), 0);
    OPENSSL_cleanup();
    _exit(p11->C_CloseSession(session) != CKR_OK || p11->C_Finalize(NULL) != CKR_OK);
}

TEST(the_hosts_errors_and_providers_are_left_alone_and_it_may_shut_openssl_down_first)
{
    start(ALLOW("cn=web"));
    test_wait(test_fork(be_host, NULL));
}

static int secret_pipe[2];

static void send_secret_and_stop(void *unused)
{
    (void)unused;
    uint8_t secret[32];
    log_in();
    CK_OBJECT_HANDLE object = client_create(session, ATTRS(A_ULONG(CKA_CLASS, CKO_DATA)));
    CK_ATTRIBUTE value = { CKA_VALUE, secret, sizeof secret };
    CHECK_EQ(read(secret_pipe[0], secret, sizeof secret), sizeof secret);
    CHECK_OK(p11->C_SetAttributeValue(session, object, &value, 1));
    CHECK_OK(p11->C_GetAttributeValue(session, object, &value, 1));
    explicit_bzero(secret, sizeof secret);
    CHECK_EQ(raise(SIGSTOP), 0);
}

TEST(no_plaintext_of_a_record_stays_in_memory)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    SKIP("a sanitizer's own memory is too large to search");
#endif
    start(ALLOW("cn=web"));
    CHECK_EQ(pipe(secret_pipe), 0);
    pid_t child = test_fork(send_secret_and_stop, NULL);
    struct bytes secret = bytes_random(32);
    struct memory_search *search = memory_search_new();
    memory_search_add(search, "the value", secret.data, secret.size);
    CHECK_EQ(write(secret_pipe[1], secret.data, secret.size), secret.size);
    CHECK(close(secret_pipe[0]) == 0 && close(secret_pipe[1]) == 0 &&
          waitpid(child, NULL, WUNTRACED) == child);
    const char *place = memory_search_run(search, child)->anywhere;
    CHECK_EQ(kill(child, SIGCONT), 0);
    test_wait(child);
    CHECK_MSG(!place, "it is in %s", place);
}

/* ---- Several servers */

static void list_both(const struct daemon *first, const struct daemon *second)
{
    test_setenv("GPUHSM_SERVERS", test_format("%s,%s", first->address, second->address));
}

/* This process's connection to that daemon, or -1. */
static int socket_to(const struct daemon *daemon)
{
    for (int each = 0; each < 256; each++) {
        struct sockaddr_in peer = { 0 };
        if (getpeername(each, (struct sockaddr *)&peer, &(socklen_t){ sizeof peer }) == 0 &&
            peer.sin_family == AF_INET &&
            strcmp(test_format("127.0.0.1:%u", ntohs(peer.sin_port)), daemon->address) == 0)
            return each;
    }
    return -1;
}

/* Leaves `server` as the one in use, and returns the other. */
static struct daemon *log_in_to_one_of_two(void)
{
    struct daemon *first = server, *second = serve_as(host, "127.0.0.1:0");
    list_both(first, second);
    client_initialize();
    WAIT_UNTIL(strcmp(ask_for_token(), "served") == 0);
    key = the_key(session = user_session());
    server = socket_to(first) >= 0 ? first : second;
    return server == first ? second : first;
}

TEST(clients_spread_over_the_servers_and_move_when_one_is_killed)
{
    start(ALLOW("cn=web"));
    struct daemon *other = log_in_to_one_of_two();
    struct thread_group *signers = thread_group_start(4, SIZE_MAX, sign_in_own_session);
    thread_group_await(signers, 8);
    daemon_stop(server, SIGKILL);
    thread_group_await(signers, 16);
    thread_group_stop(signers);
    check_signs();
    CHECK_OK(p11->C_Finalize(NULL));

    list_both(other, server = serve_as(host, "127.0.0.1:0"));
    for (bool used[2] = { false, false }; !used[0] || !used[1];) {
        client_initialize();
        used[socket_to(other) >= 0] = true;
        CHECK_OK(p11->C_Finalize(NULL));
    }
}

/* On a busy machine the other may seem silent too, for a time. */
static void await_signing(void)
{
    WAIT_UNTIL(p11->C_GetSessionInfo(session, &(CK_SESSION_INFO){ 0 }) == CKR_OK);
    check_signs();
}

TEST(a_client_moves_when_its_packets_are_dropped_or_its_server_is_frozen)
{
    start(ALLOW("cn=web"));
    test_setenv("GPUHSM_TIMEOUT", "5");
    struct daemon *other = log_in_to_one_of_two();
    struct sock_fprog drop_all = { 1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0) };
    CHECK_EQ(setsockopt(socket_to(server), SOL_SOCKET, SO_ATTACH_FILTER, &drop_all, sizeof drop_all), 0);
    await_signing();
    CHECK_EQ(kill((socket_to(other) >= 0 ? other : server)->pid, SIGSTOP), 0);
    await_signing();
}

static void expect_refusal(void *unused)
{
    (void)unused;
    CHECK_CONTAINS(outcome(), "holds a different token");
}

TEST(a_server_with_another_token_of_the_same_name_is_passed_over)
{
    start(ALLOW("cn=web"));
    store = test_scratch_dir();
    const struct daemon *wrong = serve_as(host, "127.0.0.1:0");
    test_setenv("GPUHSM_SERVERS", NULL);
    client_initialize(); /* on its socket */
    client_make_token(0, TOKEN_LABEL);
    CHECK_OK(p11->C_Finalize(NULL));

    list_both(server, wrong);
    for (client_initialize(); socket_to(server) < 0; client_initialize())
        CHECK_OK(p11->C_Finalize(NULL));
    key = the_key(session = user_session());
    CHECK_EQ(shutdown(socket_to(server), SHUT_RDWR), 0);
    check_signs();
    CHECK_EQ(json_array_size(audit_lines("resume_login")), 1);
    CHECK_CONTAINS(reload(""), "reloaded");
    CHECK_CONTAINS(await_refusal(), "holds a different token");
    test_wait(test_fork(expect_refusal, NULL));
}

static void initialise_second_token(void *unused)
{
    (void)unused;
    test_setenv("GPUHSM_SERVERS", NULL);
    client_initialize(); /* on the socket */
    client_make_token(1, "second");
    CHECK_OK(p11->C_Finalize(NULL));
}

TEST(a_token_that_is_initialised_again_gets_no_secret_and_costs_no_other_token)
{
    start(ALLOW("cn=web") "\nallow = cn=web: second");
    test_wait(test_fork(initialise_second_token, NULL));
    log_in();
    CK_SESSION_HANDLE second = CK_INVALID_HANDLE;
    CHECK_OK(p11->C_OpenSession(1, READ_WRITE, NULL, NULL, &second));
    client_login(second);
    test_wait(test_fork(initialise_second_token, NULL));
    CHECK_EQ(shutdown(socket_to(server), SHUT_RDWR), 0);

    check_signs();
    CHECK_EQ(p11->C_Login(second, CKU_USER, TEXT_ARGS(USER_PIN)), CKR_DEVICE_REMOVED);
    CHECK_EQ(p11->C_OpenSession(1, READ_WRITE, NULL, NULL, &second), CKR_DEVICE_REMOVED);
    CHECK_EQ(client_init_token(1, SO_PIN, "second"), CKR_DEVICE_REMOVED);
    CHECK_EQ(json_array_size(audit_lines("resume_login")), 1);
}

/* ---- Strangers */

TEST(strangers_that_take_every_place_for_a_handshake_keep_no_client_out)
{
    static int strangers[1100];
    struct rlimit files;
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0 &&
          setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max }) == 0);
    start(ALLOW("cn=web"));
    for (size_t i = 0; i < TEST_COUNT(strangers); i++)
        strangers[i] = connect_to(server->address);
    client_initialize();
    CHECK_STR(ask_for_token(), "served");
    CHECK(daemon_metrics().refused_connections > 0);
    for (size_t i = 0; i < TEST_COUNT(strangers); i++)
        close(strangers[i]);
}

TEST(a_handshake_that_drags_on_is_dropped)
{
    prepare("");
    test_setenv("GPUHSM_TIMEOUT", "1");
    int stranger = connect_to(serve_as(host, "127.0.0.1:0")->address);
    CHECK_EQ(send(stranger, "\x16\x03\x01\x3f\xff", 5, MSG_NOSIGNAL), 5); /* a record of 16 KiB begins */
    while (poll(&(struct pollfd){ stranger, POLLRDHUP, 0 }, 1, 200) == 0)
        send(stranger, "", 1, MSG_NOSIGNAL);
    close(stranger);
}

/* ---- HTTP */

static const char *fetch(const struct daemon *daemon, const char *request)
{
    enum { ROOM = 1 << 16 };
    char *page = test_alloc(ROOM), *text = test_format("%s HTTP/1.0\r\n\r\n", request);
    int socket = connect_to(daemon_address(daemon, "HTTP"));
    CHECK_EQ(send(socket, text, strlen(text), MSG_NOSIGNAL), strlen(text));
    CHECK(recv(socket, page, ROOM - 1, MSG_WAITALL) > 0);
    close(socket);
    return page;
}

TEST(http_serves_the_metrics_and_a_health_check_and_nothing_else)
{
    start(ALLOW("cn=web") "\nhttp = 127.0.0.1:0");
    log_in();
    check_signs();
    CHECK_CONTAINS(fetch(server, "GET /metrics"), "\ngpuhsm_clients 1\n");
    CHECK_CONTAINS(fetch(server, "GET /metrics"),
                   "\ngpuhsm_operations_total{algorithm=\"RSA\",function=\"C_Sign\"} ");
    CHECK_CONTAINS(fetch(server, "HEAD /health"), " 200 OK");
    CHECK_CONTAINS(fetch(server, "GET /"), " 404 ");
    CHECK_CONTAINS(fetch(server, "GET /metrics/../settings"), " 404 ");
    CHECK_CONTAINS(fetch(server, "POST /health"), " 405 ");
    const char *page = fetch(serve_as(IDENTITY(authority, .days_ago = 3), "127.0.0.1:0"), "GET /health");
    CHECK_CONTAINS(page, " 503 ");
    CHECK_CONTAINS(page, "the certificate is out of date");
}
