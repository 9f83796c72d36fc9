"""The two ways to train a law: `kernel` fits the teacher's inputs, and `network` descends its own closed loops."""
