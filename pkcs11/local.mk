noinst_LTLIBRARIES += libpkcs11.la
libpkcs11_la_SOURCES = \
	pkcs11/call.c \
	pkcs11/call.h \
	pkcs11/forwarding.c \
	pkcs11/forwarding.h \
	pkcs11/interfaces.c \
	pkcs11/messages.c \
	pkcs11/objects.c \
	pkcs11/operations.c \
	pkcs11/sessions.c \
	pkcs11/slots.c \
	pkcs11/unsupported.c \
	pkcs11/vendor.c \
	pkcs11/vendor.h
include_HEADERS = include/gpuhsm.h
pkginclude_HEADERS = include/gpuhsm/cryptoki_3.h
dist_man_MANS += man/gpuhsm_batch.3

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = pkcs11/gpuhsm.pc
