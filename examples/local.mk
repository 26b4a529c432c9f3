# Not built here: tests/clients/examples.sh builds them against an installed copy, as a user would.
EXTRA_DIST += examples/ManyThreads.java examples/async.c examples/batch.c examples/example.h

# And tests/gpu/bigint/installed.sh these.
EXTRA_DIST += examples/bigint_batch.c examples/bigint_kernel.cu
