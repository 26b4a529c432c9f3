# Not libcrypto.la, which libtool would take for OpenSSL's -lcrypto.
noinst_LTLIBRARIES += libhsmcrypto.la
libhsmcrypto_la_SOURCES = \
	crypto/bignum.c \
	crypto/bignum.h \
	crypto/ct.h \
	crypto/der.c \
	crypto/der.h \
	crypto/digest.c \
	crypto/digest.h \
	crypto/ec_key.c \
	crypto/ec_key.h \
	crypto/ecdsa.c \
	crypto/ecdsa.h \
	crypto/ed25519.c \
	crypto/ed25519.h \
	crypto/hmac.c \
	crypto/hmac.h \
	crypto/kdf.c \
	crypto/kdf.h \
	crypto/library.c \
	crypto/library.h \
	crypto/mgf1.c \
	crypto/mgf1.h \
	crypto/oaep.c \
	crypto/oaep.h \
	crypto/pin.c \
	crypto/pin.h \
	crypto/pkcs1.c \
	crypto/pkcs1.h \
	crypto/provider.c \
	crypto/provider.h \
	crypto/pss.c \
	crypto/pss.h \
	crypto/random.c \
	crypto/random.h \
	crypto/rejection.c \
	crypto/rejection.h \
	crypto/rsa_generate.c \
	crypto/rsa_import.c \
	crypto/rsa_internal.h \
	crypto/rsa_key.c \
	crypto/rsa_key.h \
	crypto/rsa_private.c \
	crypto/seal.c \
	crypto/seal.h
