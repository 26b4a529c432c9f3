# Tests of one layer each. `test_programs += tests/unit/NAME` builds tests/unit/NAME.c with the harness
# and every layer.
