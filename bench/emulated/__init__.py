"""Runs other compilers' AMD code objects in the emulator, for the tests and the benchmarks."""
