"""Declares the C kernels; everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "snapstore.folder.kernels._native",
            sources=sorted(glob("store/snapstore/folder/kernels/native/*.c")),
            depends=["store/snapstore/folder/kernels/native/shared.h"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
            # Without a compiler the install goes on, and the pure twins serve.
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
