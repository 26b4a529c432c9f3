/* Threads for a case. Those still at work when it ends are stopped and joined, before its clean-ups. */
#ifndef TESTS_SUPPORT_THREADS_H
#define TESTS_SUPPORT_THREADS_H

#include <stddef.h>

struct thread_group;

/* Each thread repeats round() this often, or until stopped. Only the case's own thread starts groups. */
struct thread_group *thread_group_start(size_t size, size_t rounds_each, void (*round)(void));

/* Both wait for the threads, and return the rounds that they finished. */
size_t thread_group_join(struct thread_group *group);
size_t thread_group_stop(struct thread_group *group);

/* Waits until the group has finished this many more rounds. The case fails if that takes minutes. */
void thread_group_await(const struct thread_group *group, size_t rounds);

/*
 * Runs body in a thread that has been cancelled already. Checks that the body finishes all the same, and that
 * the next cancellation point ends the thread.
 */
void thread_run_cancelled(void (*body)(void));

#endif
