noinst_LTLIBRARIES += libpkcs11.la
libpkcs11_la_SOURCES =
