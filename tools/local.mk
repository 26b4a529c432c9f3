# The gpuhsm command. A program here sets its own _LDADD: the default one is for tests.
bin_PROGRAMS += gpuhsm
keyfile_sources = \
	tools/keyfile/der.c \
	tools/keyfile/encrypted.c \
	tools/keyfile/fields.c \
	tools/keyfile/internal.h \
	tools/keyfile/jwk.c \
	tools/keyfile/keyfile.c \
	tools/keyfile/keyfile.h \
	tools/keyfile/numbers.c \
	tools/keyfile/openssh.c \
	tools/keyfile/pem.c \
	tools/keyfile/pkcs12.c
gpuhsm_SOURCES = \
	$(keyfile_sources) \
	tools/command.c \
	tools/command.h \
	tools/main.c \
	tools/bench/bench.c \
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
	tools/commands/backup.c \
	tools/commands/check.c \
	tools/commands/delete.c \
	tools/commands/export.c \
	tools/commands/generate.c \
	tools/commands/import.c \
	tools/commands/init.c \
	tools/commands/jwk.c \
	tools/commands/jwk.h \
	tools/commands/list.c \
	tools/commands/metrics.c \
	tools/commands/metrics.h \
	tools/commands/rename.c \
	tools/commands/show.c \
	tools/commands/status.c \
	tools/io/encoding.c \
	tools/io/encoding.h \
	tools/io/outfile.c \
	tools/io/outfile.h \
	tools/io/output.c \
	tools/io/output.h \
	tools/io/password.c \
	tools/io/password.h \
	tools/io/progress.c \
	tools/io/progress.h \
	tools/io/signals.c \
	tools/io/signals.h \
	tools/io/store_files.c \
	tools/io/store_files.h \
	tools/sign/digests.c \
	tools/sign/digests.h \
	tools/sign/files.c \
	tools/sign/files.h \
	tools/sign/pipeline.c \
	tools/sign/pipeline.h \
	tools/sign/sign.c \
	tools/sign/signer.c \
	tools/sign/signer.h \
	tools/sign/stream.c \
	tools/sign/stream.h \
	tools/token/curve.c \
	tools/token/curve.h \
	tools/token/description.c \
	tools/token/description.h \
	tools/token/hash.c \
	tools/token/hash.h \
	tools/token/key_attributes.c \
	tools/token/key_attributes.h \
	tools/token/labels.c \
	tools/token/labels.h \
	tools/token/mechanism_names.c \
	tools/token/mechanism_names.h \
	tools/token/module.c \
	tools/token/module.h \
	tools/token/parts.c \
	tools/token/parts.h \
	tools/token/target.c \
	tools/token/target.h \
	tools/token/template.c \
	tools/token/template.h \
	tools/token/uri.c \
	tools/token/uri.h \
	tools/x509/certify.c \
	tools/x509/names.c \
	tools/x509/names.h \
	tools/x509/signature.c \
	tools/x509/signature.h
# What the command needs beyond the libraries of the module.
command_libs = $(JANSSON_LIBS) $(P11_KIT_LIBS) -lm
# The module comes first, because p11-kit exports a C_GetFunctionList too.
gpuhsm_LDADD = libgpuhsm.la libcommon.la $(LIBCRYPTO_LIBS) $(command_libs)
