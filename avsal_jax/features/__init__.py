"""What is computed from frames and sound and never trained.

A model names `inputs.Extractor`s in its `Needs`. The predictor runs them live, a dataset caches
them, and the model finds their results in `Inputs.features`.
"""
