# The gpuhsm command. A program here sets its own _LDADD: the default one is for tests.
bin_PROGRAMS += gpuhsm
gpuhsm_SOURCES = \
	tools/command.c \
	tools/command.h \
	tools/main.c \
	tools/module.c \
	tools/module.h \
	tools/output.c \
	tools/output.h \
	tools/password.c \
	tools/password.h \
	tools/status.c \
	tools/target.c \
	tools/target.h \
	tools/uri.c \
	tools/uri.h
gpuhsm_LDADD = libgpuhsm.la libcommon.la
