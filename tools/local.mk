# The gpuhsm command. A program here sets its own _LDADD: the default one is for tests.
bin_PROGRAMS += gpuhsm
gpuhsm_SOURCES = \
	tools/command.h \
	tools/main.c \
	tools/module.c \
	tools/module.h \
	tools/output.c \
	tools/output.h \
	tools/status.c
gpuhsm_LDADD = libgpuhsm.la libcommon.la
