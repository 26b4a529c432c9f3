/* Threads for a case. Those still at work when it ends are stopped and joined, before its clean-ups. */
#ifndef TESTS_SUPPORT_THREADS_H
#define TESTS_SUPPORT_THREADS_H

#include <stddef.h>

struct crew;

/* Each thread repeats round() this often, or until it is stopped. Only the case's own thread starts crews. */
struct crew *crew_start(size_t size, size_t rounds_each, void (*round)(void));

/* Both wait for the threads, and return the rounds that they finished. */
size_t crew_join(struct crew *crew);
size_t crew_stop(struct crew *crew);

/* Waits until the crew has finished this many more rounds. The case fails if that takes minutes. */
void crew_await(const struct crew *crew, size_t rounds);

#endif
