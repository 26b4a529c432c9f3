noinst_LTLIBRARIES += libqueue.la
libqueue_la_SOURCES = \
	queue/costs.c \
	queue/costs.h \
	queue/cpu_pool.c \
	queue/cpu_pool.h \
	queue/device.c \
	queue/device.h \
	queue/dispatcher.c \
	queue/dispatcher.h \
	queue/engines.c \
	queue/engines.h \
	queue/key.c \
	queue/key.h \
	queue/queue.c \
	queue/queue.h \
	queue/startup.c \
	queue/batch/batch.c \
	queue/batch/batch.h \
	queue/batch/cpu.c \
	queue/batch/flight_pool.c \
	queue/batch/flight_pool.h \
	queue/batch/gpu.c \
	queue/batch/plan.c \
	queue/batch/plan.h
