noinst_LTLIBRARIES += libgpu.la
libgpu_la_SOURCES =
