"""What studies and fits start from: the questions, the model, and SAEs trained for it."""
