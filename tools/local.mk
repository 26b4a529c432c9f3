# The gpuhsm command. A program here sets its own _LDADD: the default one is for tests.
