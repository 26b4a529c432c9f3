noinst_LTLIBRARIES += libtoken.la
libtoken_la_SOURCES =
