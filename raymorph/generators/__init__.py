"""Networks that encode faces into latents and decode latents into faces."""
