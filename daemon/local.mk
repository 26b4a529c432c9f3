noinst_LTLIBRARIES += libserver.la
libserver_la_SOURCES = \
	daemon/acceptor.c \
	daemon/acceptor.h \
	daemon/access.c \
	daemon/access.h \
	daemon/audit/calls.c \
	daemon/audit/calls.h \
	daemon/audit/keys.c \
	daemon/audit/keys.h \
	daemon/audit/line.c \
	daemon/audit/line.h \
	daemon/audit/log.c \
	daemon/audit/log.h \
	daemon/client.c \
	daemon/client.h \
	daemon/connection.c \
	daemon/connection.h \
	daemon/dispatch.c \
	daemon/dispatch.h \
	daemon/invoke.c \
	daemon/invoke.h \
	daemon/listener.c \
	daemon/listener.h \
	daemon/metrics.c \
	daemon/metrics.h \
	daemon/network/handshakes.c \
	daemon/network/handshakes.h \
	daemon/network/http.c \
	daemon/network/http.h \
	daemon/network/names.c \
	daemon/network/names.h \
	daemon/network/sockets.c \
	daemon/network/sockets.h \
	daemon/requests.c \
	daemon/requests.h \
	daemon/resumption/logins.c \
	daemon/resumption/logins.h \
	daemon/resumption/objects.c \
	daemon/resumption/objects.h \
	daemon/server.c \
	daemon/server.h \
	daemon/supervisor.c \
	daemon/supervisor.h \
	daemon/workers.c \
	daemon/workers.h
libserver_la_LIBADD = libprometheus.la $(JANSSON_LIBS) $(MICROHTTPD_LIBS)

# It has the layers linked in, and does not load the module.
bin_PROGRAMS += gpuhsmd
gpuhsmd_SOURCES = daemon/main.c
gpuhsmd_LDADD = libserver.la $(layers) $(system_libs)
