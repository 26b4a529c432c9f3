# Not built here: tests/clients/examples.sh builds them against an installed copy, as a user would.
EXTRA_DIST += examples/ManyThreads.java examples/async.c examples/batch.c examples/example.h
