noinst_LTLIBRARIES += libcommon.la
libcommon_la_SOURCES = \
	common/buffer.c \
	common/buffer.h \
	common/clock.h \
	common/config.c \
	common/config.h \
	common/cryptoki.h \
	common/cryptoki_3.h \
	common/errand.c \
	common/errand.h \
	common/escape.c \
	common/escape.h \
	common/log.c \
	common/log.h \
	common/quota.c \
	common/quota.h \
	common/secret.c \
	common/secret.h \
	common/text.c \
	common/text.h \
	common/utf8.c \
	common/utf8.h
