# The wire format and the client, which are part of the module.
noinst_LTLIBRARIES += libremote.la
libremote_la_SOURCES = \
	daemon/backup_file.c \
	daemon/backup_file.h \
	daemon/channel.c \
	daemon/channel.h \
	daemon/client/connection.c \
	daemon/client/connection.h \
	daemon/client/pool.c \
	daemon/client/pool.h \
	daemon/client/remote.c \
	daemon/client/remote.h \
	daemon/client/request.c \
	daemon/client/request.h \
	daemon/client/session.c \
	daemon/client/session.h \
	daemon/wire/arena.c \
	daemon/wire/arena.h \
	daemon/wire/batch.c \
	daemon/wire/batch.h \
	daemon/wire/calls.c \
	daemon/wire/calls.h \
	daemon/wire/kinds.h \
	daemon/wire/layout.c \
	daemon/wire/layout.h \
	daemon/wire/mechanism.c \
	daemon/wire/message.c \
	daemon/wire/message.h \
	daemon/wire/records.c \
	daemon/wire/scalars.c \
	daemon/wire/strings.c \
	daemon/wire/templates.c

noinst_LTLIBRARIES += libserver.la
libserver_la_SOURCES = \
	daemon/server/access.c \
	daemon/server/access.h \
	daemon/server/adapters.c \
	daemon/server/adapters.h \
	daemon/server/audit.c \
	daemon/server/audit.h \
	daemon/server/client.c \
	daemon/server/client.h \
	daemon/server/dispatch.c \
	daemon/server/dispatch.h \
	daemon/server/invoke.c \
	daemon/server/invoke.h \
	daemon/server/listener.c \
	daemon/server/listener.h \
	daemon/server/metrics.c \
	daemon/server/metrics.h \
	daemon/server/server.c \
	daemon/server/server.h \
	daemon/server/visit.c \
	daemon/server/visit.h \
	daemon/server/workers.c \
	daemon/server/workers.h

# It has the layers linked in, and does not load the module.
bin_PROGRAMS += gpuhsmd
gpuhsmd_SOURCES = daemon/server/main.c
gpuhsmd_LDADD = libserver.la $(layers) $(system_libs)
