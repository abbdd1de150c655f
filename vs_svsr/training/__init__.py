"""Network training: data, recipes, losses, optimizers and the training loop."""
