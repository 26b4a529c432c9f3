noinst_LTLIBRARIES += libqueue.la
libqueue_la_SOURCES = \
	queue/queue.c \
	queue/queue.h
