noinst_LTLIBRARIES += libqueue.la
libqueue_la_SOURCES = \
	queue/cpu_batch.c \
	queue/cpu_batch.h \
	queue/dispatcher.c \
	queue/dispatcher.h \
	queue/engines.c \
	queue/engines.h \
	queue/flight_pool.c \
	queue/flight_pool.h \
	queue/gpu_batch.c \
	queue/gpu_batch.h \
	queue/plan.c \
	queue/plan.h \
	queue/public_batch.c \
	queue/public_batch.h \
	queue/queue.c \
	queue/queue.h \
	queue/startup.c \
	queue/startup.h \
	queue/threads.c \
	queue/threads.h \
	queue/unit.c \
	queue/unit.h
