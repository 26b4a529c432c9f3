# The gpuhsm command. A program here sets its own _LDADD: the default one is for tests.
bin_PROGRAMS += gpuhsm
gpuhsm_SOURCES = \
	tools/backup.c \
	tools/blueprint.c \
	tools/blueprint.h \
	tools/check.c \
	tools/command.c \
	tools/command.h \
	tools/confirm.c \
	tools/confirm.h \
	tools/curve.c \
	tools/curve.h \
	tools/delete.c \
	tools/export.c \
	tools/figures.c \
	tools/figures.h \
	tools/generate.c \
	tools/import.c \
	tools/init.c \
	tools/keyfile.c \
	tools/keyfile.h \
	tools/keyfile_der.c \
	tools/keyfile_encrypted.c \
	tools/keyfile_parts.h \
	tools/keyfile_secret.c \
	tools/keyfile_text.c \
	tools/list.c \
	tools/main.c \
	tools/material.c \
	tools/material.h \
	tools/module.c \
	tools/module.h \
	tools/names.c \
	tools/names.h \
	tools/outfile.c \
	tools/outfile.h \
	tools/output.c \
	tools/output.h \
	tools/password.c \
	tools/password.h \
	tools/status.c \
	tools/target.c \
	tools/target.h \
	tools/uri.c \
	tools/uri.h \
	tools/uses.c \
	tools/uses.h
gpuhsm_LDADD = libgpuhsm.la libcommon.la

# sign, verify and bench
gpuhsm_SOURCES += \
	tools/bench/bench.c \
	tools/bench/curves.c \
	tools/bench/curves.h \
	tools/bench/histogram.c \
	tools/bench/histogram.h \
	tools/bench/keys.c \
	tools/bench/keys.h \
	tools/bench/measure.c \
	tools/bench/measure.h \
	tools/bench/options.c \
	tools/bench/options.h \
	tools/bench/plot.c \
	tools/bench/plot.h \
	tools/bench/result.c \
	tools/bench/result.h \
	tools/bench/subject.c \
	tools/bench/subject.h \
	tools/bench/worker.c \
	tools/bench/worker.h \
	tools/bench/workload.c \
	tools/bench/workload.h \
	tools/bulk/digests.c \
	tools/bulk/digests.h \
	tools/bulk/encoding.c \
	tools/bulk/encoding.h \
	tools/bulk/files.c \
	tools/bulk/files.h \
	tools/bulk/item.c \
	tools/bulk/item.h \
	tools/bulk/job.c \
	tools/bulk/job.h \
	tools/bulk/pipeline.c \
	tools/bulk/pipeline.h \
	tools/bulk/progress.c \
	tools/bulk/progress.h \
	tools/bulk/sign.c \
	tools/bulk/signature_file.c \
	tools/bulk/signature_file.h \
	tools/bulk/signer.c \
	tools/bulk/signer.h \
	tools/hash.c \
	tools/hash.h \
	tools/parallel.c \
	tools/parallel.h
gpuhsm_LDADD += $(SQLITE_LIBS) $(LIBCRYPTO_LIBS) -lm

test_scripts += tests/tools/bench.sh tests/tools/sign.sh
check_LTLIBRARIES += tests/tools/lying_module.la
tests_tools_lying_module_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath /nowhere
