"""Flax modules. A model is a module here that defines `Model`, a `base.SaliencyModel`."""
