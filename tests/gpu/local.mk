# Tests of the GPU engine.
