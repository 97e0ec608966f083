"""Networks that other people trained: their weight files, their checkpoints' layouts, and users' plug-ins."""
