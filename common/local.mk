noinst_LTLIBRARIES += libcommon.la
libcommon_la_SOURCES = \
	common/config.h \
	common/cryptoki.h \
	common/log.h \
	common/secret.h
