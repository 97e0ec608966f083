"""The latent optimiser and the morphing methods built on it."""
