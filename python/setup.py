"""The C extension. It keeps to the stable ABI, so one wheel serves every CPython from 3.10."""

from setuptools import Extension, setup  # type: ignore

setup(
    ext_modules=[Extension("gpuhsm._native", ["native/native.c"], py_limited_api=True)],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
