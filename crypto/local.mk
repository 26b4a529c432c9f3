# Not libcrypto.la, which libtool would take for OpenSSL's -lcrypto.
noinst_LTLIBRARIES += libhsmcrypto.la
libhsmcrypto_la_SOURCES = \
	crypto/library.h \
	crypto/random.h \
	crypto/rsa_key.h
