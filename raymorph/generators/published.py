from raymorph.families.stylegan2 import load_stylegan2  # noqa: F401
from raymorph.morphing.methods import published_networks

PUBLISHED = published_networks()
