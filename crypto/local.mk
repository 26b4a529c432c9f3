# Not libcrypto.la, which libtool would take for OpenSSL's -lcrypto.
noinst_LTLIBRARIES += libhsmcrypto.la
libhsmcrypto_la_SOURCES = \
	crypto/library.h \
	crypto/random.h \
	crypto/rsa_key.h

# What the store needs: sealing and PIN stretching.
libhsmcrypto_la_SOURCES += crypto/pin.c crypto/pin.h crypto/seal.c crypto/seal.h
