"""Face recognition (FR) systems: frozen, differentiable, behind one interface."""
