"""Builds the C++ extension, which needs pybind11 but not torch."""

import os
import sys
from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

# On Linux the extension shares torch's OpenMP pool. On macOS a second OpenMP runtime would abort
# the process. Without OpenMP, the kernels use one thread.
USES_OPENMP = sys.platform == "linux" and os.environ.get("FOLDEDTENSOR_OPENMP") != "0"
OPENMP = ["-fopenmp"] if USES_OPENMP else []

ParallelCompile().install()
setup(
    ext_modules=[
        Pybind11Extension(
            "foldedtensor._C",
            sorted(glob("csrc/**/*.cpp", recursive=True)),
            depends=sorted(glob("csrc/**/*.h", recursive=True)),
            include_dirs=["csrc"],
            cxx_std=17,
            extra_compile_args=[
                "-O3",
                "-fopenmp-simd",
                # Lets comparisons become vector blends; no result changes.
                "-fno-trapping-math",
                "-fno-math-errno",
                *OPENMP,
            ],
            extra_link_args=OPENMP,
        )
    ]
)
