"""Keeping compiled programs between runs."""

import os

import jax
import platformdirs


def enable() -> None:
    """Uses the user's cache folder, unless JAX_COMPILATION_CACHE_DIR names another."""
    if not jax.config.jax_compilation_cache_dir:
        folder = platformdirs.user_cache_path("avsal_jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", os.fspath(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
