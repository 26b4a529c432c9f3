noinst_LTLIBRARIES += libcommon.la
libcommon_la_SOURCES = \
	common/buffer.c \
	common/buffer.h \
	common/clock.h \
	common/config.c \
	common/config.h \
	common/cryptoki.h \
	common/escape.c \
	common/escape.h \
	common/handles.c \
	common/handles.h \
	common/log.c \
	common/log.h \
	common/memory.h \
	common/network/address.c \
	common/network/address.h \
	common/quota.c \
	common/quota.h \
	common/secret.c \
	common/secret.h \
	common/text.c \
	common/text.h \
	common/threads.c \
	common/threads.h \
	common/utf8.c \
	common/utf8.h \
	common/watchdog.c \
	common/watchdog.h

# For the command and the daemon, and not the module.
noinst_LTLIBRARIES += libprometheus.la
libprometheus_la_SOURCES = common/network/prometheus.c common/network/prometheus.h
libprometheus_la_LIBADD = -lm
