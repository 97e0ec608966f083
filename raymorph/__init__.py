"""Labelled face morphs at scale, for building and testing morphing-attack defences."""
