"""Compares toolchains for AMD targets."""
