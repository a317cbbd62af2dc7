"""Running a trained model on files."""
