# The wire format, and the module's client of the daemon.
noinst_LTLIBRARIES += libremote.la
libremote_la_SOURCES = \
	remote/backup_file.c \
	remote/backup_file.h \
	remote/transport.c \
	remote/transport.h \
	remote/client/approvals.c \
	remote/client/approvals.h \
	remote/client/connection.c \
	remote/client/connection.h \
	remote/client/handshake.c \
	remote/client/handshake.h \
	remote/client/link.c \
	remote/client/link.h \
	remote/client/operations.c \
	remote/client/operations.h \
	remote/client/remote.c \
	remote/client/remote.h \
	remote/client/request.c \
	remote/client/request.h \
	remote/wire/arena.c \
	remote/wire/arena.h \
	remote/wire/batch.c \
	remote/wire/batch.h \
	remote/wire/calls.h \
	remote/wire/inbox.c \
	remote/wire/inbox.h \
	remote/wire/kinds.h \
	remote/wire/layout.c \
	remote/wire/layout.h \
	remote/wire/mechanism.c \
	remote/wire/message.c \
	remote/wire/message.h \
	remote/wire/records.c \
	remote/wire/scalars.c \
	remote/wire/strings.c \
	remote/wire/templates.c
